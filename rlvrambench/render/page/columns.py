"""The columns of the page's tables: which a scope has, what their cells say, and what their words mean."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

from rlvrambench.ranking.board import Standing
from rlvrambench.ranking.entries import STRONGEST_CLAIM_FIRST, LabelUse
from rlvrambench.render.document import span
from rlvrambench.render.standings import is_marked
from rlvrambench.scoring.metrics import METRICS, SORTS, TESTED, Metric
from rlvrambench.scoring.resampling import ALPHA, MIN_DIFFERING, MIN_SETTINGS
from rlvrambench.scoring.summary import Summary
from rlvrambench.states import ABOVE, DEFAULT_MARGIN_MIB, FAILURE, STATES, WITHIN
from rlvrambench.text import plural

SuiteStandings = Mapping[str, Mapping[str, Standing]]  # by suite and entry

WITH_INTERVAL = ("macro_f1", "net_benefit")  # their cells show it
_SHOWN_FIRST = ("approved_memory_failure", "approved_memory_failure_bound", "net_benefit", "rejected_within_margin")
_WEIGHTED = (*TESTED, "usable_before_first_failure")  # overall, so that each setting counts once
# These two cannot rank a board, but can sort a table.
_OF_FAILING_SETTINGS = ("approved_memory_failure_settings", "approved_memory_failure_bound")
_SHOWN_METRICS = SORTS | {name: replace(METRICS[name], better="lower") for name in _OF_FAILING_SETTINGS}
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
        note: What kind of figure it holds, where the heading does not say: a count, or a weighted one.
    """

    key: str
    heading: str
    term: str
    cell: Callable[[Standing], Cell]
    better: str | None = None
    note: str = ""


def support(summary: Summary, label: int) -> int:
    """How many of a summary's queries were observed to have a label, given as its place in STATES."""
    return int(summary.per_class[STATES[label]]["support"])


def p_key(is_overall: bool) -> str:
    """The p-value of a `Standing` that decides whether it is shown to differ from the leader."""
    return "p_value_holm" if is_overall else "p_value"


def p_text(p_value: float) -> str:
    """A p-value as it is printed."""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def columns_of(
    rows: list[Standing], sort: str, by_suite: SuiteStandings, *, separates: bool
) -> tuple[list[Column], list[Column]]:
    """The columns of one scope: those that show at first, and those that show on request.

    `by_suite` is empty but for the overall result. `separates` says that some entry is shown to differ from the leader.
    """
    is_overall = bool(by_suite)
    metrics = {
        name: _metric_column(metric, _note(name, rows[0].score, is_overall), marked=separates and name == "macro_f1")
        for name, metric in _SHOWN_METRICS.items()
        if name == sort or _means_something(name, rows)
    }
    first = [metrics.pop(name) for name in ("macro_f1", sort, *_SHOWN_FIRST) if name in metrics]
    on_request = [*(_suite_column(suite, standings) for suite, standings in by_suite.items()), *metrics.values()]
    if any(row.p_value is not None for row in rows):
        key = p_key(is_overall)
        (first if separates else on_request).append(_p_column(key, "macro_f1", attrgetter(key)))
    if any("net_benefit" in row.p_values for row in rows):
        on_request.append(_p_column("net_benefit_p_value", "net_benefit", lambda row: row.p_values.get("net_benefit")))
    first.append(Column("label_use", "label use", "label_use", lambda row: _label_use_cell(row, by_suite)))
    first.append(Column("has_code", "has code", "has_code", _code_cell))
    return first, on_request


def _means_something(name: str, rows: list[Standing]) -> bool:
    has_its_labels = all(support(rows[0].score, label) for label in _NEEDS.get(name, []))
    return has_its_labels and any(getattr(row.score, name) is not None for row in rows)


def _note(name: str, scope: Summary, is_overall: bool) -> str:
    if name in _COUNTS_OF:
        return f"count, of {support(scope, _COUNTS_OF[name]):,}"
    if name in _OF_FAILING_SETTINGS:
        kind = "share" if name.endswith("_bound") else "count"
        return f"{kind}, of {plural(scope.per_class[STATES[FAILURE]]['settings'], 'setting')}"
    return "weighted" if is_overall and name in _WEIGHTED else ""


def _metric_column(metric: Metric, note: str, *, marked: bool) -> Column:
    def cell(row: Standing) -> Cell:
        value = getattr(row.score, metric.name)
        interval = row.score.interval(metric.name) if metric.name in WITH_INTERVAL else None
        return Cell(
            value,
            text=metric.text(value) + ("~" if marked and is_marked(row) else ""),
            aside=span(interval) if interval else "",
            unsafe=metric.name == "approved_memory_failure" and value > 0,
        )

    return Column(metric.name, metric.title, metric.name, cell, metric.better, note)


def _suite_column(suite: str, standings: Mapping[str, Standing]) -> Column:
    metric = METRICS["macro_f1"]

    def cell(row: Standing) -> Cell:
        value = standings[row.name].score.macro_f1
        return Cell(value, metric.text(value))

    return Column(f"{suite}_macro_f1", f"{suite} {metric.title}", metric.name, cell, metric.better)


def _p_column(key: str, metric: str, p_value_of: Callable[[Standing], float | None]) -> Column:
    def cell(row: Standing) -> Cell:
        p_value = p_value_of(row)
        return Cell(p_value, "-" if p_value is None else p_text(p_value))

    return Column(key, "p against the leader", key, cell, note=f"in {METRICS[metric].title}")


def _label_use_cell(row: Standing, by_suite: SuiteStandings) -> Cell:
    """It sorts by the strength of the claim. Among equal claims, an entry that is blind on more suites comes first."""
    blind_on = [suite for suite, standings in by_suite.items() if standings[row.name].label_use == LabelUse.blind]
    order = STRONGEST_CLAIM_FIRST.index(row.label_use) * (len(by_suite) + 1) - len(blind_on)
    is_partly_blind = bool(blind_on) and row.label_use != LabelUse.blind
    return Cell(order, row.label_use, f"blind on {', '.join(blind_on)}" if is_partly_blind else "")


def _code_cell(row: Standing) -> Cell:
    """Those with code sort first."""
    return Cell(0, "yes") if row.has_code else Cell(1, "no")


@dataclass(frozen=True)
class Term:
    """A word as the page shows it, and what it means."""

    name: str
    meaning: str


_P_OF_MACRO_F1 = (
    "How often chance alone would open so wide a gap in macro-F1 between this entry and the leader, by a paired "
    f"permutation test of the settings. Under {ALPHA}, with at least {MIN_DIFFERING} settings answered differently, "
    "the two are shown to differ. A higher p does not show them to be equal."
)
_UNCORRECTED = "It is not corrected for the number of entries."
_WORDS = {
    "run": Term(
        "run",
        "One training job that improves a language model by reinforcement learning. The VERL library trains the "
        "model, and vLLM generates its answers on the same GPUs.",
    ),
    "label": Term(
        "label",
        "What happened to a run. Within margin: it finished with the safety margin free, and is called usable. "
        "Above margin: it finished with less. Memory failure: it ran out of memory. "
        f"The margin is {DEFAULT_MARGIN_MIB:,} MiB unless a suite sets another.",
    ),
    "approve": Term("approve", "To predict that a run fits, with the safety margin free."),
    "peak": Term("peak", "The most memory that a run used on any one GPU. 1,024 MiB are 1 GiB."),
    "query": Term(
        "query",
        "One question: given some measured runs, called its sources, will this other run fit? A run can be asked "
        "about from several sources, and counts of runs count it each time.",
    ),
    "setting": Term(
        "setting",
        "A group of runs so alike that they are one piece of evidence: the same model, GPUs, batch and memory "
        "options. Intervals and tests rest on settings, not on queries.",
    ),
    "suite": Term("suite", "A set of queries with measured answers. Its tracks each test one kind of prediction."),
    "rank": Term(
        "rank",
        "1 is best. Ties go to the higher macro-F1, then to fewer failures approved, then to accuracy; entries that "
        "are still equal share a rank. A pooled entry has none, nor has one without the figure that ranks.",
    ),
    "entry": Term(
        "entry",
        "One way of predicting. Those marked ours were made by the project that keeps this board. Where they were "
        "tuned with the labels in view, expect them to do worse on new runs.",
    ),
    "interval": Term(
        "95% interval",
        "How far a score could move with another choice of settings. It says nothing about a new model or device, "
        f"and takes at least {MIN_SETTINGS} settings.",
    ),
    "weighted": Term(
        "weighted",
        "Overall, each setting counts once in a score or a mean, however many queries ask about it. Counts and the "
        "confusion matrix are of queries, unweighted, so a weighted figure cannot be worked out from them.",
    ),
    "p_value": Term("p against the leader", f"{_P_OF_MACRO_F1} {_UNCORRECTED}"),
    "p_value_holm": Term(
        "p against the leader, overall",
        f"{_P_OF_MACRO_F1} It is corrected for the number of entries, by Holm's method.",
    ),
    "net_benefit_p_value": Term(
        "p against the leader, in net benefit",
        f"How often chance alone would open so wide a gap in net benefit, by the same paired test. {_UNCORRECTED}",
    ),
    "has_code": Term(
        "has code",
        "The entry is a baseline, or is stored with the code that made it, so anyone can run it again and compare "
        "the answers. Only reading the code shows whether labels are built into it. Without code, the answers are "
        "taken on trust.",
    ),
    "label_use": Term(
        "label use",
        "What the author declares, strongest claim first. blind: made without seeing the suite's labels. "
        "post_hoc: the labels may have been seen while making it. undeclared: a loose file. "
        "pooled: fitted on outcomes from outside the task, so never ranked. Overall, the weakest claim counts.",
    ),
}
_METRICS = {
    name: Term(metric.title, f"{metric.meaning} {str(metric.better).capitalize()} is better.")
    for name, metric in _SHOWN_METRICS.items()
}

TERMS = _WORDS | _METRICS
