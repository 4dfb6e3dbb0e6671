"""The standings as a reader sees them: one row for each entry, whatever the format."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.ranking.board import Board, Standing
from rlvrambench.ranking.entries import STRONGEST_CLAIM_FIRST
from rlvrambench.render.document import interval_text
from rlvrambench.scoring.metrics import METRICS, Count, Metric
from rlvrambench.scoring.resampling import ALPHA, MIN_DIFFERING
from rlvrambench.scoring.summary import Summary
from rlvrambench.suite.folder import ALL
from rlvrambench.text import unknown

MARK = "~"  # 'about the same as the leader', in a character that every terminal has
INTERVAL = "95% interval"
DEFAULT_METRICS = ("macro_f1", "net_benefit", "approved_memory_failure", "peak_mae_mib")

_HEADING_LETTERS = 9
_EACH_SETTING = "Overall, scores and mean errors count each setting once, and counts are of queries."
_EACH_QUERY = "A suite's own figures count each query."


@dataclass(frozen=True)
class Cell:
    """A figure as text, whether no ranked entry has a better one, and whether MARK follows it."""

    text: str = "-"
    is_best: bool = False
    is_marked: bool = False


@dataclass(frozen=True)
class Standings:
    """One table. Its three frames have a row for each entry, by name and best first."""

    entries: pd.DataFrame  # rank, label_use and has_code
    figures: pd.DataFrame  # of `Cell`, by heading
    suites: pd.DataFrame  # of `Cell`, by suite; it has no columns unless the table covers several
    first_metric: Metric  # which `suites` holds
    notes: list[str]
    signature: str


def mark_note(overall: bool) -> str:
    """What MARK stands for on the overall board, or on any other."""
    correction = "after Holm's correction for the number of entries" if overall else "uncorrected"
    return (
        f"{MARK} Not shown to differ from the leader in macro-F1: a paired permutation test by setting gives p of "
        f"{ALPHA} or more, {correction}, or under {MIN_DIFFERING} settings differ."
    )


def is_marked(row: Standing) -> bool:
    """Whether an entry is not shown to differ from the leader, and does not share first place."""
    return row.not_shown_to_differ and row.rank != 1


def shown_p_value(row: Standing, metric: str, overall: bool) -> float | None:
    """An entry's p against the leader. That of macro-F1 overall is corrected, since it decides the mark."""
    return row.p_value_holm if overall and metric == "macro_f1" else row.p_values.get(metric)


def p_heading(metric: str, overall: bool) -> tuple[str, str]:
    """The heading of those p-values, and whether they are corrected."""
    correction = "corrected" if overall and metric == "macro_f1" else "uncorrected"
    return f"p in {METRICS[metric].title.removesuffix(' (MiB)')}", correction


def p_text(p_value: float | None) -> str:
    """A p-value as a table prints it."""
    if p_value is None:
        return "-"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def out_of(metric: Metric, summary: Summary) -> str:
    """For a count, such as 'of 190': the most that it could be. For any other figure, nothing."""
    return f"of {summary.support(metric.compute.observed):,}" if isinstance(metric.compute, Count) else ""


def heading_lines(heading: str) -> list[str]:
    """A heading broken between its words, so that its column is narrow."""
    return textwrap.wrap(heading, _HEADING_LETTERS, break_long_words=False, break_on_hyphens=False)


def alignment(cells: pd.DataFrame) -> str:
    """An l or r for each column. One with a mark is set flush left, so that its digits stay under each other."""
    return "".join("l" if any(cell.is_marked for cell in column) else "r" for _, column in cells.items())


def check_metrics(names: str | Iterable[str] | None) -> list[str]:
    """The names of some metrics, each once. Any other name is refused."""
    listed = [names] if isinstance(names, str) else list(names or ())
    for name in listed:
        if not isinstance(name, str) or name not in METRICS:
            raise RlvrambenchError(unknown("metric", str(name), METRICS))
    return list(dict.fromkeys(listed))


def of_scope(
    board: Board, suite: str | None, track: str = ALL, metrics: Sequence[str] = (), p_in: str = ""
) -> Standings:
    """The table of a suite or a track or, without a suite, the overall one. `p_in` adds each p in that metric."""
    rows, overall = _rows(board.standings(), suite or ALL, track), suite is None
    usual = [name for name in DEFAULT_METRICS if name == "macro_f1" or rows[name].notna().any()]
    chosen = [METRICS[name] for name in metrics or dict.fromkeys([*usual, board.sort])]
    figures = _figures(rows, chosen, p_in, overall=overall)
    notes = [_EACH_SETTING] if overall and board.overall else []
    notes += [mark_note(overall)] if _has_a_mark(figures) else []
    signature = board.overall_signature if suite is None else board.signatures[suite][track]
    return Standings(rows, figures, rows[[]], chosen[0], notes, signature or "")


def of_all(board: Board, metrics: Sequence[str] = (), p_in: str = "") -> Standings:
    """The table of several suites: the overall figures, if there are any, and the first of them on each suite."""
    overall, frame = of_scope(board, None, ALL, metrics, p_in), board.standings()
    by_entry = frame[frame["track"] == ALL].groupby("name", sort=False)
    weakest_claim = by_entry["label_use"].agg(lambda claims: max(claims, key=STRONGEST_CLAIM_FIRST.index))
    order = pd.Index(list(dict.fromkeys([*overall.entries.index, *weakest_claim.index])))
    facts = {"rank": overall.entries["rank"], "label_use": weakest_claim, "has_code": by_entry["has_code"].all()}
    suites = pd.DataFrame({suite: _cells(_rows(frame, suite), overall.first_metric) for suite in board.boards})
    suites = _filled(suites, order)

    notes = [_EACH_QUERY, *overall.notes]
    if _has_a_mark(suites):
        notes.append("On a suite, p is uncorrected." if _has_a_mark(overall.figures) else mark_note(overall=False))
    signature = overall.signature or " ".join(tracks[ALL] for tracks in board.signatures.values())
    figures = _filled(overall.figures, order)
    return Standings(pd.DataFrame(facts, index=order), figures, suites, overall.first_metric, notes, signature)


def _rows(frame: pd.DataFrame, suite: str, track: str = ALL) -> pd.DataFrame:
    return frame[(frame["suite"] == suite) & (frame["track"] == track)].set_index("name")


def _figures(rows: pd.DataFrame, metrics: list[Metric], p_in: str, *, overall: bool) -> pd.DataFrame:
    """A column for each metric. The first is followed by its interval, and `p_in` by its interval and its p."""
    columns = []
    for metric in metrics if len(rows) else ():
        heading = ", ".join(filter(None, [metric.title, out_of(metric, rows["standing"].iloc[0].score)]))
        columns.append(_cells(rows, metric).rename(heading))
        intervals = [interval_text(row.score, metric.name) for row in rows["standing"]]
        if any(intervals) and metric.name in (metrics[0].name, p_in):
            columns.append(pd.Series([Cell(text or "-") for text in intervals], rows.index, name=INTERVAL))
        p_values = [shown_p_value(row, metric.name, overall) for row in rows["standing"]]
        if metric.name == p_in and any(p_values):
            heading = ", ".join(p_heading(p_in, overall))
            columns.append(pd.Series([Cell(p_text(p_value)) for p_value in p_values], rows.index, name=heading))
    return pd.concat(columns, axis=1) if columns else rows[[]]


def _cells(rows: pd.DataFrame, metric: Metric) -> "pd.Series[Any]":
    values = pd.to_numeric(rows[metric.name]).astype(float)
    ranked = values.where(rows["rank"].notna())
    best = {"higher": ranked.max(), "lower": ranked.min(), None: float("nan")}[metric.better]
    cells = [
        Cell(metric.text(getattr(row.score, metric.name)), is_best, metric.name == "macro_f1" and is_marked(row))
        for row, is_best in zip(rows["standing"], (ranked - best).abs() < 1e-12, strict=True)
    ]
    return pd.Series(cells, rows.index, dtype=object)


def _filled(cells: pd.DataFrame, order: "pd.Index[str]") -> pd.DataFrame:
    """With a row for each entry, and a dash where it does not answer."""
    return cells.reindex(order).map(lambda cell: cell if isinstance(cell, Cell) else Cell())


def _has_a_mark(cells: pd.DataFrame) -> bool:
    return any(cell.is_marked for cell in cells.to_numpy().flat)
