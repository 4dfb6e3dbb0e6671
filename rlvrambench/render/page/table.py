"""Which columns each of the page's tables has."""

from dataclasses import replace

from rlvrambench.ranking.board import Board, Standing
from rlvrambench.ranking.entries import STRONGEST_CLAIM_FIRST, LabelUse
from rlvrambench.render.standings import Cell, Column, metric_column, p_column
from rlvrambench.scoring.metrics import METRICS, SORTS, TESTED, Metric

# Where no run failed, the figures on failures are left out, and so peak error stands beside macro-F1.
_SHOWN_FIRST = (
    *("approved_memory_failure", "approved_memory_failure_bound", "peak_mae_mib"),
    *("net_benefit", "rejected_within_margin"),
)


def columns_of(board: Board, rows: list[Standing], *, overall: bool, marks: bool) -> tuple[list[Column], list[Column]]:
    """The columns of one scope: those that show at first, and those that show on request."""
    metrics = {}
    for name, metric in SORTS.items():
        if name == board.sort or _says_something(metric, rows):
            column = metric_column(metric, rows, marks=marks)
            metrics[name] = replace(column, note="weighted") if overall and metric.is_weighted else column
    first = [metrics.pop(name) for name in ("macro_f1", board.sort, *_SHOWN_FIRST) if name in metrics]

    label_use = {row.name: _label_use(row, blind_suites(board, row.name) if overall else []) for row in rows}
    has_code = {row.name: Cell(0, "yes") if row.has_code else Cell(1, "no") for row in rows}
    first += [Column("label_use", "label use", label_use, note="declared"), Column("has_code", "has code", has_code)]

    tested = [name for name in TESTED if any(name in row.p_values for row in rows)]
    tests = {name: p_column(name, rows, overall=overall) for name in tested}
    if tests:
        first.append(tests.pop(board.sort if board.sort in tests else "macro_f1"))
    suites = [_suite_column(board, suite) for suite in board.boards if overall]
    return first, [*tests.values(), *suites, *metrics.values()]


def blind_suites(board: Board, entry: str) -> list[str]:
    """The suites on which an entry is declared blind."""
    its_rows = {suite: row for suite in board.boards for row in board.rows(suite) if row.name == entry}
    return [suite for suite, row in its_rows.items() if row.label_use == LabelUse.blind]


def _says_something(metric: Metric, rows: list[Standing]) -> bool:
    has_its_label = metric.needs is None or rows[0].score.support(metric.needs) > 0
    return has_its_label and any(getattr(row.score, metric.name) is not None for row in rows)


def _suite_column(board: Board, suite: str) -> Column:
    column = metric_column(METRICS["macro_f1"], board.rows(suite), marks=False)
    return replace(column, key=f"{suite}_macro_f1", heading=f"{suite} {column.heading}", note="by query")


def _label_use(row: Standing, blind_on: list[str]) -> Cell:
    aside = f"blind on {', '.join(blind_on)}" if blind_on and row.label_use != LabelUse.blind else ""
    return Cell(STRONGEST_CLAIM_FIRST.index(row.label_use), row.label_use, aside)
