"""The columns of the page's tables: which a scope has, and what their cells say."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlvrambench.ranking.board import Board, Standing
from rlvrambench.ranking.entries import STRONGEST_CLAIM_FIRST, LabelUse
from rlvrambench.render.document import interval_text
from rlvrambench.render.standings import MARK, is_marked, out_of, p_heading, p_text, shown_p_value
from rlvrambench.scoring.metrics import METRICS, SORTS, TESTED, Metric
from rlvrambench.suite.folder import ALL

# Where no run failed, the figures on failures are left out, and so peak error stands beside macro-F1.
_SHOWN_FIRST = (
    *("approved_memory_failure", "approved_memory_failure_bound", "peak_mae_mib"),
    *("net_benefit", "rejected_within_margin"),
)


@dataclass(frozen=True)
class Cell:
    """The `value` that a cell sorts by, its `text`, and the smaller `aside` that follows that."""

    value: float | None
    text: str
    aside: str = ""


@dataclass(frozen=True)
class Column:
    """A column after the rank and the entry's name."""

    key: str  # its name in the page's address, and in the download
    heading: str
    term: str  # the key of its explanation
    cells: list[Cell]
    better: str | None = None
    note: str = ""  # what kind of figure it holds, where the heading does not say
    tests: str = ""  # for a column of p-values, their metric


def columns_of(board: Board, rows: list[Standing], *, overall: bool, marked: bool) -> tuple[list[Column], list[Column]]:
    """The columns of one scope: those that show at first, and those that show on request."""
    metrics = {
        name: _metric_column(metric, rows, overall, marked)
        for name, metric in SORTS.items()
        if name == board.sort or _says_something(metric, rows)
    }
    tests = {name: _p_column(name, rows, overall) for name in TESTED if any(name in row.p_values for row in rows)}
    first = [metrics.pop(name) for name in ("macro_f1", board.sort, *_SHOWN_FIRST) if name in metrics]
    label_use = [_label_use_cell(row, blind_suites(board, row.name) if overall else []) for row in rows]
    has_code = [Cell(0, "yes") if row.has_code else Cell(1, "no") for row in rows]
    first += [
        Column("label_use", "label use", "label_use", label_use, note="declared"),
        Column("has_code", "has code", "has_code", has_code),
    ]
    if tests:
        first.append(tests.pop(board.sort if board.sort in tests else "macro_f1"))
    suites = [_suite_column(suite, tracks[ALL], rows) for suite, tracks in board.boards.items() if overall]
    return first, [*tests.values(), *suites, *metrics.values()]


def blind_suites(board: Board, entry: str) -> list[str]:
    """The suites on which an entry is declared blind."""
    claims = ((suite, row) for suite, tracks in board.boards.items() for row in tracks[ALL] if row.name == entry)
    return [suite for suite, row in claims if row.label_use == LabelUse.blind]


def _says_something(metric: Metric, rows: list[Standing]) -> bool:
    has_its_label = metric.needs is None or rows[0].score.support(metric.needs) > 0
    return has_its_label and any(getattr(row.score, metric.name) is not None for row in rows)


def _metric_column(metric: Metric, rows: list[Standing], overall: bool, marked: bool) -> Column:
    def cell(row: Standing) -> Cell:
        value = getattr(row.score, metric.name)
        mark = MARK if marked and metric.name == "macro_f1" and is_marked(row) else ""
        return Cell(value, metric.text(value) + mark, interval_text(row.score, metric.name))

    note = "weighted" if overall and metric.is_weighted else out_of(metric, rows[0].score)
    return Column(metric.name, metric.title, metric.name, list(map(cell, rows)), metric.better, note)


def _suite_column(suite: str, its_rows: list[Standing], rows: list[Standing]) -> Column:
    metric, values = METRICS["macro_f1"], {row.name: row.score.macro_f1 for row in its_rows}
    cells = [Cell(values[row.name], metric.text(values[row.name])) for row in rows]
    return Column(f"{suite}_macro_f1", f"{suite} {metric.title}", metric.name, cells, metric.better, "by query")


def _p_column(metric: str, rows: list[Standing], overall: bool) -> Column:
    key = f"{metric}_p_value" if metric != "macro_f1" else "p_value_holm" if overall else "p_value"
    cells = [Cell(p_value, p_text(p_value)) for p_value in (shown_p_value(row, metric, overall) for row in rows)]
    heading, correction = p_heading(metric, overall)
    return Column(key, heading, "p_value", cells, note=correction, tests=metric)


def _label_use_cell(row: Standing, blind_on: Sequence[str]) -> Cell:
    is_partly_blind = blind_on and row.label_use != LabelUse.blind
    aside = f"blind on {', '.join(blind_on)}" if is_partly_blind else ""
    return Cell(STRONGEST_CLAIM_FIRST.index(row.label_use), row.label_use, aside)
