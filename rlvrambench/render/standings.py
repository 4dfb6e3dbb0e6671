"""The standings as a reader sees them. The page takes their columns, and every other format their table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.ranking.board import Board, Standing
from rlvrambench.ranking.entries import STRONGEST_CLAIM_FIRST
from rlvrambench.render.document import interval_text
from rlvrambench.scoring.metrics import METRICS, Count, Metric
from rlvrambench.scoring.resampling import ALPHA, MIN_DIFFERING
from rlvrambench.suite.folder import ALL
from rlvrambench.text import unknown

MARK = "~"  # 'about the same as the leader', in a character that every terminal has
RANK, INTERVAL, LABEL_USE, HAS_CODE = "rank", "95% interval", "declared label use", "has code"

_USUAL_METRICS = ("macro_f1", "net_benefit", "approved_memory_failure", "peak_mae_mib")


@dataclass(frozen=True)
class Cell:
    """The `value` that a cell sorts by, its `text`, and the `aside` that follows that, such as an interval."""

    value: float | None
    text: str
    aside: str = ""


@dataclass(frozen=True)
class Column:
    """One figure of each entry of a scope."""

    key: str  # its name in the page's address, and in the page's download
    heading: str
    cells: dict[str, Cell]  # by entry
    better: str | None = None
    note: str = ""  # what kind of figure it holds, where the heading does not say
    tests: str = ""  # for a column of p-values, their metric


@dataclass(frozen=True)
class Table:
    """A row of text for each entry, by name and best first."""

    frame: pd.DataFrame  # its columns are RANK, the figures, those of `suites`, LABEL_USE and HAS_CODE
    suites: list[str]  # the headings of the columns that are each of one suite, if it covers several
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


def metric_column(metric: Metric, rows: Sequence[Standing], *, marks: bool = True) -> Column:
    """A count's note says how many it is out of."""
    cells = {}
    for row in rows:
        value = getattr(row.score, metric.name)
        mark = MARK if marks and metric.name == "macro_f1" and is_marked(row) else ""
        cells[row.name] = Cell(value, metric.text(value) + mark, interval_text(row.score, metric.name))
    counted = metric.compute
    note = f"of {rows[0].score.support(counted.observed):,}" if rows and isinstance(counted, Count) else ""
    return Column(metric.name, metric.title, cells, metric.better, note)


def p_column(metric: str, rows: Sequence[Standing], *, overall: bool) -> Column:
    """Each entry's p against the leader. That of macro-F1 overall is corrected, since it decides the mark."""
    is_corrected = overall and metric == "macro_f1"
    cells = {}
    for row in rows:
        p_value = row.p_value_holm if is_corrected else row.p_values.get(metric)
        cells[row.name] = Cell(p_value, "-" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}")
    key = "p_value_holm" if is_corrected else f"{metric}_p_value".removeprefix("macro_f1_")
    heading = f"p in {METRICS[metric].title.removesuffix(' (MiB)')}"
    return Column(key, heading, cells, note="corrected" if is_corrected else "uncorrected", tests=metric)


def check_metrics(names: str | Iterable[str] | None) -> list[str]:
    """The names of some metrics, each once. Any other name is refused."""
    listed = [names] if isinstance(names, str) else list(names or ())
    for name in listed:
        if not isinstance(name, str) or name not in METRICS:
            raise RlvrambenchError(unknown("metric", str(name), METRICS))
    return list(dict.fromkeys(listed))


def standings_table(
    board: Board,
    suite: str | None,
    track: str = ALL,
    metrics: Sequence[str] = (),
    *,
    p_in: str = "",
    each_suite: bool = True,
    best: str = "{}",
) -> Table:
    """The table of a suite or a track. Without a suite, the overall one, with its first metric on `each_suite`.

    The first metric has its interval, and `p_in` its interval and its p. `best` formats a column's best figure.
    """
    rows, overall = board.rows(suite, track), suite is None
    usual = [name for name in _USUAL_METRICS if any(getattr(row.score, name) is not None for row in rows)]
    chosen = [METRICS[name] for name in metrics or dict.fromkeys(["macro_f1", *usual, board.sort])]

    suites = {name: board.rows(name) for name in board.boards if overall and each_suite}
    figures = []
    for metric in chosen if rows else ():
        column = metric_column(metric, rows)
        figures.append(_texts(column, rows, best))
        if metric.name in (chosen[0].name, p_in) and any(cell.aside for cell in column.cells.values()):
            figures.append(pd.Series({name: cell.aside or "-" for name, cell in column.cells.items()}, name=INTERVAL))
        if metric.name == p_in and any(p_in in row.p_values for row in rows):
            figures.append(_texts(p_column(p_in, rows, overall=overall), rows, best))
    by_suite = [_texts(metric_column(chosen[0], its), its, best, f"{name} ") for name, its in suites.items()]

    every_row = [*rows, *(row for its in suites.values() for row in its)]
    weakest_claim_last = sorted(every_row, key=lambda row: STRONGEST_CLAIM_FIRST.index(row.label_use))
    ranks = pd.Series({row.name: str(row.rank or "-") for row in rows}, name=RANK, dtype=object)
    frame = pd.concat([ranks, *figures, *by_suite], axis=1, sort=False).fillna("-")
    frame[LABEL_USE] = pd.Series({row.name: row.label_use for row in weakest_claim_last}, dtype=object)
    frame[HAS_CODE] = pd.Series({row.name: "yes" if row.has_code else "no" for row in every_row}, dtype=object)

    notes = []
    if overall and rows:
        notes.append("A figure that names no suite is overall, where scores and mean errors count each setting once.")
    if suites:
        notes.append("A suite's own figures count each query.")
    if any(map(has_a_mark, figures + by_suite)):
        notes.append(mark_note(overall and bool(rows)) + (" On a suite, p is uncorrected." if rows and suites else ""))
    signature = board.signature(suite, track) or " ".join(map(board.signature, suites))
    return Table(frame, [str(column.name) for column in by_suite], notes, signature)


def has_a_mark(texts: Iterable[str]) -> bool:
    """Whether a column has one. It is then set flush left, so that its digits stay under each other."""
    return any(MARK in text for text in texts)


def _texts(column: Column, rows: Sequence[Standing], best: str, prefix: str = "") -> "pd.Series[str]":
    """An entry that is not ranked never has the best figure."""
    values = {row.name: column.cells[row.name].value for row in rows if row.rank and column.better}
    known = {name: value for name, value in values.items() if value is not None}
    top = (max if column.better == "higher" else min)(known.values(), default=0)
    the_best = [name for name, value in known.items() if abs(value - top) < 1e-12]
    texts = {name: best.format(cell.text) if name in the_best else cell.text for name, cell in column.cells.items()}
    return pd.Series(texts, name=prefix + ", ".join(filter(None, [column.heading, column.note])), dtype=object)
