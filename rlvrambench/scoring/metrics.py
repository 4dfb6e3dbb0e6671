"""Every metric, declared once. JSON keys, intervals, paired tests, and the board's columns and sorts follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlvrambench.scoring import counts
from rlvrambench.scoring.counts import Counts, LabelPair
from rlvrambench.scoring.sample import Sample
from rlvrambench.states import ABOVE, FAILURE, WITHIN, Bools, Floats


@dataclass(frozen=True)
class LabelScore:
    """A function of confusion counts and of which labels the scope has; NaN where it is undefined.

    Its interval allows for an imaginary setting that is all wrong, or all right. Where some mistakes cost far more
    than others, `extremes` are the worst and the best cell for that setting to fill, each as (observed, predicted).
    """

    of_counts: Callable[[Counts, Bools], Floats]
    extremes: tuple[LabelPair, LabelPair] | None = None

    def among(self, labels: Bools) -> Callable[[Counts], Floats]:
        """Its formula for a scope that has these labels."""
        return lambda confusion: self.of_counts(confusion, labels)

    def __call__(self, sample: Sample) -> float | None:
        """Its value on a scope."""
        value = float(self.of_counts(sample.weighted_confusion, counts.observed_labels(sample.confusion)))
        return None if np.isnan(value) else value


@dataclass(frozen=True)
class Mean:
    """The mean of a value for each query, over those where it is not NaN."""

    by_query: Callable[[Sample], Floats | None]

    def __call__(self, sample: Sample) -> float | None:
        """Its value on a scope."""
        return sample.mean(self.by_query(sample))


@dataclass(frozen=True)
class Loss(Mean):
    """The mean of an error of 0 or more, and the most that one can be."""

    most: float | None = None


@dataclass(frozen=True)
class Count:
    """How many of the queries with one observed label were given one of some predicted labels."""

    observed: int
    predicted: list[int]

    def __call__(self, sample: Sample) -> int:
        """Its value on a scope."""
        return int(sample.confusion[self.observed, self.predicted].sum())


@dataclass(frozen=True)
class Metric:
    """One figure of a score. If it is computed by a `LabelScore` or a `Loss`, it gets an interval and a paired test."""

    name: str  # its JSON key, and its attribute on a `Summary`
    title: str
    meaning: str  # one sentence for a reader who is new to it
    compute: Callable[[Sample], float | None]  # None where it is undefined, or its input was not submitted
    format: str = "d"
    better: Literal["higher", "lower"] | None = None  # without this it cannot rank a board
    needs: int | None = None  # the label without which it says nothing, though it has a value

    @property
    def is_weighted(self) -> bool:
        """Whether, in the overall result, it counts each setting once."""
        return isinstance(self.compute, LabelScore | Mean)

    def text(self, value: float | None) -> str:
        """A value as it is printed."""
        return "-" if value is None else format(value, self.format)


def _unsafe_settings(sample: Sample) -> int:
    return int(np.count_nonzero(sample.by_setting[:, FAILURE, WITHIN]))


def _unsafe_bound(sample: Sample) -> float | None:
    failing = int(sample.settings_by_label[FAILURE])
    return counts.rate_bound(_unsafe_settings(sample), failing) if failing else None


def _peak_queries(sample: Sample) -> int | None:
    return None if sample.peak_errors is None else int(np.count_nonzero(~np.isnan(sample.peak_errors)))


def _absolute_errors(sample: Sample) -> Floats | None:
    return None if sample.peak_errors is None else np.abs(sample.peak_errors)


def _worst_under(sample: Sample) -> float | None:
    if sample.peak_errors is None or np.isnan(sample.peak_errors).all():
        return None
    return max(0.0, float(-np.nanmin(sample.peak_errors)))


def _failure_shortfall(sample: Sample) -> float | None:
    """A run that failed needed more than its capacity, so its peak was predicted at least this much too low."""
    failed = (sample.observed == FAILURE) & ~np.isnan(sample.capacity)
    if sample.predicted_peak is None or not failed.any():
        return None
    return max(0.0, float((sample.capacity - sample.predicted_peak)[failed].max()))


def _squared_errors(sample: Sample) -> Floats | None:
    if sample.probabilities is None:
        return None
    certainty = np.eye(3)[sample.observed]
    return np.asarray(((sample.probabilities - certainty) ** 2).sum(axis=1))


def _trusted_more_than_every_failure(sample: Sample) -> Floats | None:
    if sample.probabilities is None:
        return None
    confidence = sample.probabilities[:, WITHIN]
    most_trusted_failure = confidence[sample.observed == FAILURE].max(initial=-1)
    return np.where(sample.observed == WITHIN, confidence > most_trusted_failure, np.nan)


_DECLARED = (
    Metric(
        "correct",
        "right",
        "Queries whose label is right.",
        lambda sample: int(sample.confusion.trace()),
    ),
    Metric(
        "macro_f1",
        "macro-F1",
        "From 0 to 1: how well each label is found without false alarms, averaged so that a rare label counts "
        "as much as a common one.",
        LabelScore(counts.macro_f1),
        ".3f",
        "higher",
    ),
    Metric(
        "accuracy",
        "accuracy",
        "The share of queries whose label is right.",
        LabelScore(lambda confusion, _: counts.accuracy(confusion)),
        ".3f",
        "higher",
    ),
    Metric(
        "approved",
        "approved",
        "Runs that were predicted to stay within the margin.",
        lambda sample: int(sample.confusion[:, WITHIN].sum()),
    ),
    Metric(
        "approved_memory_failure",
        "failures approved",
        "Runs that were predicted to fit and ran out of memory. Each burns a GPU allocation.",
        Count(FAILURE, [WITHIN]),
        better="lower",
        needs=FAILURE,
    ),
    Metric(
        "approved_above_margin",
        "above-margin approved",
        "Runs that were predicted to fit, and finished with less than the safety margin free.",
        Count(ABOVE, [WITHIN]),
        better="lower",
        needs=ABOVE,
    ),
    Metric(
        "rejected_within_margin",
        "usable rejected",
        "Runs that stayed within the margin but were not approved: the price of caution.",
        Count(WITHIN, [ABOVE, FAILURE]),
        better="lower",
        needs=WITHIN,
    ),
    Metric(
        "approved_memory_failure_settings",
        "settings with a failure approved",
        "Independent settings in which a failing run was approved.",
        _unsafe_settings,
        better="lower",
        needs=FAILURE,
    ),
    Metric(
        "approved_memory_failure_bound",
        "bound on failures approved",
        "With 95% confidence, the share of failing settings that it approves is at most this.",
        _unsafe_bound,
        ".0%",
        "lower",
    ),
    Metric(
        "peak_queries",
        "peaks scored",
        "Queries with both a predicted and a measured peak.",
        _peak_queries,
    ),
    Metric(
        "peak_mae_mib",
        "peak error (MiB)",
        "The mean distance between the predicted and the measured peak, over runs that completed.",
        Loss(_absolute_errors),
        ",.0f",
        "lower",
    ),
    Metric(
        "peak_bias_mib",
        "peak bias (MiB)",
        "The mean of the predicted less the measured peak; below zero is optimistic.",
        Mean(lambda sample: sample.peak_errors),
        "+z,.0f",
    ),
    Metric(
        "peak_worst_under_mib",
        "worst under (MiB)",
        "The furthest that a predicted peak fell below the measured one, over runs that completed.",
        _worst_under,
        ",.0f",
        "lower",
    ),
    Metric(
        "failure_worst_under_mib",
        "worst under on a failure (MiB)",
        "The furthest that a predicted peak fell below the device's capacity, over runs that ran out of memory.",
        _failure_shortfall,
        ",.0f",
        "lower",
    ),
    Metric(
        "brier",
        "Brier",
        "The squared error of the predicted probabilities, from 0 (sure and right) to 2 (sure and wrong).",
        Loss(_squared_errors, most=2),
        ".3f",
        "lower",
    ),
    Metric(
        "usable_before_first_failure",
        "usable before first failure",
        "Approving runs from the most to the least trusted: the share of usable runs approved before the first "
        "failure is.",
        Mean(_trusted_more_than_every_failure),
        ".0%",
        "higher",
        needs=FAILURE,
    ),
    Metric(
        "net_benefit",
        "net benefit",
        "The worth of the decision to approve, as a share of the usable runs: each usable run approved gains 1, "
        f"each above the margin costs 1, and each failure costs {counts.FAILURE_COST}. "
        "A perfect file has 1, and refusing everything has 0.",
        # Padded as macro-F1 is, one baseline's interval on core covered only 77%.
        LabelScore(lambda confusion, _: counts.net_benefit(confusion), extremes=((FAILURE, WITHIN), (WITHIN, WITHIN))),
        "z.3f",
        "higher",
    ),
)

METRICS = {metric.name: metric for metric in _DECLARED}
SORTS = {metric.name: metric for metric in _DECLARED if metric.better}  # those that can rank a board
LABEL_SCORES = {name: m.compute for name, m in sorted(METRICS.items()) if isinstance(m.compute, LabelScore)}
LOSSES = {name: m.compute for name, m in METRICS.items() if isinstance(m.compute, Loss)}
TESTED = tuple(name for name in METRICS if name in LABEL_SCORES or name in LOSSES)


def loss_totals(sample: Sample) -> dict[str, Floats]:
    """By loss that the sample has: each setting's summed error and its weight, as `resampling` takes them."""
    errors = {name: loss.by_query(sample) for name, loss in LOSSES.items()}
    return {name: sample.totals(its) for name, its in errors.items() if its is not None and not np.isnan(its).all()}
