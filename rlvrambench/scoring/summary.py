"""All the figures of one scope."""

import math
from types import SimpleNamespace
from typing import Any

from rlvrambench.scoring import counts, resampling
from rlvrambench.scoring.metrics import LOSSES, METRICS, TESTED, loss_totals
from rlvrambench.scoring.resampling import Interval
from rlvrambench.scoring.sample import Sample
from rlvrambench.states import FAILURE, STATES
from rlvrambench.text import plural

MIN_FAILING_SETTINGS = 20  # for net benefit's interval to be shown

_FEW_SETTINGS = 3
_HEADLINE = ("correct", "accuracy", "macro_f1")  # these lead the JSON

# Scripts and spreadsheets find a table's columns by their place. A metric that is not listed comes last.
COLUMNS = (
    *("queries", "settings", *_HEADLINE, "approved", "approved_memory_failure", "approved_above_margin"),
    *("rejected_within_margin", "approved_memory_failure_settings", "approved_memory_failure_bound", "peak_queries"),
    *("peak_mae_mib", "peak_bias_mib", "peak_worst_under_mib", "failure_worst_under_mib", "brier"),
    *("usable_before_first_failure", "accuracy_low", "accuracy_high", "macro_f1_low", "macro_f1_high"),
    *("peak_mae_mib_low", "peak_mae_mib_high", "brier_low", "brier_high"),
    *("net_benefit", "net_benefit_low", "net_benefit_high"),
)


class Summary(SimpleNamespace):
    """The figures of one scope, under their JSON names: those below, and one for each of `METRICS`."""

    queries: int
    settings: int
    accuracy: float
    macro_f1: float
    net_benefit: float | None
    intervals: dict[str, Interval] | None  # None without resamples, or with too few settings
    per_class: dict[str, dict[str, Any]]  # by label: precision, recall, f1, support and settings
    confusion: dict[str, dict[str, int]]  # as confusion[observed][predicted]

    @property
    def failing_settings(self) -> int:
        """How many settings have a run that ran out of memory."""
        return int(self.per_class[STATES[FAILURE]]["settings"])

    def support(self, label: int) -> int:
        """How many queries were observed to have a label, given as its place in STATES."""
        return int(self.per_class[STATES[label]]["support"])

    def interval(self, metric: str) -> Interval | None:
        """A metric's 95% interval, if it has one."""
        return (self.intervals or {}).get(metric)

    def shown_interval(self, metric: str) -> Interval | None:
        """As `interval`, unless it is hidden."""
        return None if self.hides_interval(metric) else self.interval(metric)

    def hides_interval(self, metric: str) -> bool:
        """Whether a metric's interval says nothing here, so that only JSON and CSV have it.

        Among few failing settings, the padding's one setting of approved failures sets the width of net benefit's.
        And the net benefit of a file that approves nothing is 0 on any settings.
        """
        return metric == "net_benefit" and (self.failing_settings < MIN_FAILING_SETTINGS or not self.approved)

    def caveat(self) -> str:
        """Why the scope is too small for some of its figures; or nothing."""
        if self.settings < resampling.MIN_SETTINGS:
            return f"no interval from {plural(self.settings, 'setting')}; it takes {resampling.MIN_SETTINGS}"
        return ", ".join(
            f"{state} rests on {plural(figures['settings'], 'setting')}"
            for state, figures in self.per_class.items()
            if 0 < figures["settings"] < _FEW_SETTINGS
        )

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON."""
        ends = {name: list(interval) for name, interval in (self.intervals or {}).items()}
        return {**vars(self), "intervals": ends or None}

    def to_row(self) -> dict[str, Any]:
        """The summary as one row of a table."""
        row = dict.fromkeys(COLUMNS) | {"queries": self.queries, "settings": self.settings}
        for name in METRICS:
            row[name] = getattr(self, name)
            if name in TESTED:
                row[f"{name}_low"], row[f"{name}_high"] = self.interval(name) or (None, None)
        return row


def summarize(sample: Sample, resamples: int = 0, seed: int = 0) -> Summary:
    """Every figure of a scope. Without resamples it has no intervals."""
    figures = {name: metric.compute(sample) for name, metric in METRICS.items()}
    headline = {name: figures.pop(name) for name in _HEADLINE}
    cells = sample.confusion.tolist()
    return Summary(
        queries=len(sample.observed),
        settings=len(sample.by_setting),
        **headline,
        intervals=_intervals(sample, resamples, seed),
        per_class=_per_class(sample),
        confusion={state: dict(zip(STATES, cells[code], strict=True)) for code, state in enumerate(STATES)},
        **figures,
    )


def _intervals(sample: Sample, resamples: int, seed: int) -> dict[str, Interval] | None:
    intervals = resampling.intervals(sample.weighted_by_setting, resamples, seed)
    if not intervals:
        return None
    for name, totals in loss_totals(sample).items():
        if interval := resampling.loss_interval(totals, LOSSES[name].most, resamples, seed):
            intervals[name] = interval
    return intervals


def _per_class(sample: Sample) -> dict[str, dict[str, Any]]:
    formulas = {"precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
    rates = {name: formula(sample.weighted_confusion).tolist() for name, formula in formulas.items()}
    return {
        state: {
            **{name: None if math.isnan(values[code]) else values[code] for name, values in rates.items()},
            "support": int(sample.confusion[code].sum()),
            "settings": int(sample.settings_by_label[code]),
        }
        for code, state in enumerate(STATES)
    }
