"""A submission's answers beside what was measured, as the arrays that every metric is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.scoring import counts
from rlvrambench.scoring.counts import Counts
from rlvrambench.states import Floats, Ints
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.queries import thresholds
from rlvrambench.suite.suite import Suite, setting_ids


@dataclass(frozen=True, eq=False)
class Sample:
    """One item for each query that is scored. A label is its place in STATES, and memory is in MiB."""

    setting: Ints  # a number that the queries of one setting share
    observed: Ints
    predicted: Ints
    measured_peak: Floats  # NaN where no run completed
    capacity: Floats  # NaN where the suite does not say
    predicted_peak: Floats | None
    probabilities: Floats | None  # shaped (queries, 3)
    settings_count_once: bool = False  # as in the overall result; otherwise each query does

    @cached_property
    def by_setting(self) -> Ints:
        """(settings, 3 observed, 3 predicted): counts of queries."""
        return counts.confusion_by(self.setting, self.observed, self.predicted)

    @cached_property
    def confusion(self) -> Ints:
        """(3 observed, 3 predicted): counts of queries."""
        return np.asarray(self.by_setting.sum(axis=0))

    @cached_property
    def weighted_by_setting(self) -> Counts:
        """`by_setting` as accuracy and F1 take it: if each setting counts once, its cells sum to 1."""
        if not self.settings_count_once:
            return self.by_setting
        return np.asarray(self.by_setting / self.by_setting.sum(axis=(1, 2), keepdims=True))

    @cached_property
    def weighted_confusion(self) -> Counts:
        """(3 observed, 3 predicted): the sum of `weighted_by_setting`."""
        return np.asarray(self.weighted_by_setting.sum(axis=0))

    @cached_property
    def settings_by_label(self) -> Ints:
        """(3,): how many settings have a query of each observed label."""
        return np.asarray(np.count_nonzero(self.by_setting.sum(axis=2), axis=0))

    @cached_property
    def peak_errors(self) -> Floats | None:
        """Predicted less measured; NaN where no run completed."""
        return None if self.predicted_peak is None else self.predicted_peak - self.measured_peak

    def totals(self, values: Floats) -> Floats:
        """(settings, 2): the sum of a value per query, and its weight, for each setting with one that is not NaN."""
        known = ~np.isnan(values)
        _, place = np.unique(self.setting[known], return_inverse=True)
        totals = np.column_stack([np.bincount(place, values[known]), np.bincount(place)]).astype(np.float64)
        return totals / totals[:, [1]] if self.settings_count_once else totals

    def mean(self, values: Floats | None) -> float | None:
        """The mean of a value per query, over those that are not NaN. None if there are none."""
        if values is None or np.isnan(values).all():
            return None
        total, weight = self.totals(values).sum(axis=0)
        return float(total / weight)


# Worked out once for a suite, however many tasks and entries are scored on it.
_setting_ids = lru_cache(maxsize=8)(setting_ids)


@lru_cache(maxsize=8)
def _capacities(suite: Suite) -> Floats:
    _, capacity = thresholds(suite.configurations)
    return capacity[suite.target]


@dataclass(frozen=True, eq=False)
class Subset:
    """Some queries of a suite, as `rows` of it, and the submission that answers them."""

    suite: Suite
    submission: Submission
    rows: Ints

    def sample(self) -> Sample:
        """Their sample, in which each query counts once."""
        suite, submission, rows = self.suite, self.submission, self.rows
        return Sample(
            setting=suite.setting[rows],
            observed=suite.observed[rows],
            predicted=submission.states[rows],
            measured_peak=suite.peaks[rows],
            capacity=_capacities(suite)[rows],
            predicted_peak=None if submission.peaks is None else submission.peaks[rows],
            probabilities=None if submission.probabilities is None else submission.probabilities[rows],
        )


def pool(subsets: Sequence[Subset]) -> Sample:
    """The sample of several suites, in which each setting counts once, however many of them have it."""
    each = [subset.sample() for subset in subsets]
    ids = np.concatenate([_setting_ids(subset.suite)[subset.rows] for subset in subsets])

    def joined(name: str) -> Any:
        columns = [getattr(sample, name) for sample in each]
        return None if any(column is None for column in columns) else np.concatenate(columns)

    names = ("observed", "predicted", "measured_peak", "capacity", "predicted_peak", "probabilities")
    setting = pd.factorize(ids, sort=True)[0]
    return Sample(setting=setting, settings_count_once=True, **{name: joined(name) for name in names})
