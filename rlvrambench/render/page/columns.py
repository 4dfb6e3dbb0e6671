"""The columns of the page's tables: which a scope has, which show at first, and what their cells say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from rlvrambench.ranking.board import Standing
from rlvrambench.ranking.entries import STRONGEST_CLAIM_FIRST, LabelUse
from rlvrambench.render.board import MARK
from rlvrambench.render.document import span
from rlvrambench.scoring.block import Block
from rlvrambench.scoring.metrics import METRICS, SORTS, Metric
from rlvrambench.states import ABOVE, FAILURE, STATES, WITHIN

SuiteStandings = Mapping[str, Mapping[str, Standing]]  # by suite and entry

_UNSAFE_SETTINGS = replace(METRICS["approved_memory_failure_settings"], better="lower")
SHOWN_METRICS = SORTS | {_UNSAFE_SETTINGS.name: _UNSAFE_SETTINGS}

_SHOWN_FIRST = ("macro_f1", "approved_memory_failure", "rejected_within_margin")
# The metrics that count some of the queries of one label.
_COUNTS_OF = {"approved_memory_failure": FAILURE, "approved_above_margin": ABOVE, "rejected_within_margin": WITHIN}
# The labels without which a metric means nothing, though it has a value.
_NEEDS = {name: [label] for name, label in _COUNTS_OF.items()} | {
    "approved_memory_failure_settings": [FAILURE],
    "usable_before_first_failure": [FAILURE, WITHIN],
}


@dataclass(frozen=True)
class Cell:
    """A cell's `text`, the smaller `aside` that follows it, the `value` that it sorts by, and whether it warns."""

    value: float | None
    text: str
    aside: str = ""
    unsafe: bool = False


@dataclass(frozen=True)
class Column:
    """A column after the rank and the entry's name.

    Attributes:
        key: Its name in the page's address, and in the download.
        heading: Its name for a reader.
        term: The key of its explanation.
        cell: An entry's cell.
        better: 'higher' or 'lower', if either is.
        out_of: The count that its figures are a part of, if any.
    """

    key: str
    heading: str
    term: str
    cell: Callable[[Standing], Cell]
    better: str | None = None
    out_of: int | None = None


def support(block: Block, label: int) -> int:
    """How many of a block's queries were observed to have a label, given as its place in STATES."""
    return int(block.per_class[STATES[label]]["support"])


def p_text(p_value: float) -> str:
    """A p-value as it is printed."""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def columns_of(
    rows: list[Standing], sort: str, by_suite: SuiteStandings, *, separates: bool
) -> tuple[list[Column], list[Column]]:
    """The columns of one scope.

    Args:
        rows: Its standings; at least one.
        sort: The metric that ranks them.
        by_suite: For the overall result, the standings on each suite; otherwise empty.
        separates: Whether any entry is shown to differ from the leader.

    Returns:
        The columns that show at first, starting with macro-F1, and those that show on request.
    """
    metrics = {
        name: _metric_column(metric, rows[0].score)
        for name, metric in SHOWN_METRICS.items()
        if name == sort or _means_something(name, rows)
    }
    metrics["macro_f1"] = replace(metrics["macro_f1"], cell=lambda row: _macro_f1_cell(row, marked=separates))
    first = [metrics.pop(name) for name in ("macro_f1", sort, *_SHOWN_FIRST) if name in metrics]
    on_request = [*(_suite_column(suite, standings) for suite, standings in by_suite.items()), *metrics.values()]
    if any(row.p_value is not None for row in rows):
        (first if separates else on_request).append(_p_column("p_value_holm" if by_suite else "p_value"))
    first.append(Column("label_use", "label use", "label_use", lambda row: _label_use_cell(row, by_suite)))
    return first, on_request


def _means_something(name: str, rows: list[Standing]) -> bool:
    has_its_labels = all(support(rows[0].score, label) for label in _NEEDS.get(name, []))
    return has_its_labels and any(getattr(row.score, name) is not None for row in rows)


def _metric_column(metric: Metric, scope: Block) -> Column:
    def cell(row: Standing) -> Cell:
        value = getattr(row.score, metric.name)
        return Cell(value, metric.text(value), unsafe=metric.name == "approved_memory_failure" and value > 0)

    out_of = support(scope, _COUNTS_OF[metric.name]) if metric.name in _COUNTS_OF else None
    return Column(metric.name, metric.title, metric.name, cell, metric.better, out_of)


def _macro_f1_cell(row: Standing, marked: bool) -> Cell:
    score = row.score
    mark = MARK if marked and row.not_shown_to_differ else ""
    interval = span(score.intervals["macro_f1"]) if score.intervals else ""
    return Cell(score.macro_f1, METRICS["macro_f1"].text(score.macro_f1) + mark, interval)


def _suite_column(suite: str, standings: Mapping[str, Standing]) -> Column:
    metric = METRICS["macro_f1"]

    def cell(row: Standing) -> Cell:
        value = standings[row.name].score.macro_f1
        return Cell(value, metric.text(value))

    return Column(f"{suite}_macro_f1", f"{suite} {metric.heading}", metric.name, cell, metric.better)


def _p_column(key: str) -> Column:
    def cell(row: Standing) -> Cell:
        p_value = getattr(row, key)
        return Cell(p_value, "-" if p_value is None else p_text(p_value))

    return Column(key, "p against the leader", key, cell)


def _label_use_cell(row: Standing, by_suite: SuiteStandings) -> Cell:
    """It sorts by the strength of the claim. Among equal claims, an entry that is blind on more suites comes first."""
    blind_on = [suite for suite, standings in by_suite.items() if standings[row.name].label_use == LabelUse.blind]
    order = STRONGEST_CLAIM_FIRST.index(row.label_use) * (len(by_suite) + 1) - len(blind_on)
    is_partly_blind = bool(blind_on) and row.label_use != LabelUse.blind
    return Cell(order, row.label_use, f"blind on {', '.join(blind_on)}" if is_partly_blind else "")
