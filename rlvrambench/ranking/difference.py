"""One metric of two entries: their gap, how sure it is, and what may be said of it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from rlvrambench.scoring import losses, resampling
from rlvrambench.scoring.evidence import Evidence
from rlvrambench.scoring.metrics import LOSSES, METRICS
from rlvrambench.scoring.resampling import Interval


class Outcome(StrEnum):
    """The p-value is about these settings, and the interval about unseen ones, so a lead comes in two strengths."""

    ahead = "ahead"
    ahead_here = "ahead_here"
    not_shown_to_differ = "not_shown_to_differ"
    identical = "identical"


@dataclass(frozen=True)
class Difference:
    """One metric of A and B.

    Attributes:
        a: A's value.
        b: B's value.
        difference: A minus B.
        interval: Its 95% interval, for settings like these; None under 10 settings.
        p_value: The paired test's, on these settings.
    """

    a: float
    b: float
    difference: float
    interval: Interval | None
    p_value: float

    def outcome(self, shown_to_differ: bool) -> Outcome:
        """How strong the lead is, given the paired test's result."""
        if not shown_to_differ:
            return Outcome.not_shown_to_differ
        could_reverse = self.interval is None or self.interval[0] <= 0 <= self.interval[1]
        return Outcome.ahead_here if could_reverse else Outcome.ahead

    def to_dict(self) -> dict[str, Any]:
        """The difference as JSON."""
        return {**vars(self), "interval": self.interval and list(self.interval)}


def differences(a: Evidence, b: Evidence, resamples: int, seed: int) -> dict[str, Difference]:
    """By metric: accuracy, macro-F1, and each mean error that both entries have."""
    counts = a.weighted_by_setting, b.weighted_by_setting
    intervals: dict[str, Interval | None] = dict(resampling.difference_intervals(*counts, resamples, seed) or {})
    p_values = resampling.p_values(*counts, resamples, seed)
    for name, loss in LOSSES.items():
        errors_a, errors_b = loss.by_query(a), loss.by_query(b)
        if errors_a is not None and errors_b is not None and a.mean(errors_a) is not None:
            totals = a.totals(errors_a), b.totals(errors_b)
            intervals[name] = losses.difference_interval(*totals, loss.most, resamples, seed)
            p_values[name] = losses.p_value(*totals, resamples, seed)

    found = {}
    for name, p_value in p_values.items():
        of_a, of_b = (METRICS[name].compute(evidence) or 0.0 for evidence in (a, b))
        found[name] = Difference(of_a, of_b, of_a - of_b, intervals.get(name), p_value)
    return found
