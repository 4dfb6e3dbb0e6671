"""A submission's answers beside what was measured: all that any metric is computed from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlvrambench.scoring import counts
from rlvrambench.states import Floats, Ints
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.suite import Suite


@dataclass(frozen=True, eq=False)
class Evidence:
    """One item per query of a scope.

    Attributes:
        setting: A number that queries of one setting share.
        observed: The measured label, as its place in STATES.
        predicted: The predicted label, likewise.
        measured_peak: MiB, or NaN where no run completed.
        predicted_peak: MiB, if the submission has peaks.
        probabilities: Shaped (queries, 3), if it has those.
    """

    setting: Ints
    observed: Ints
    predicted: Ints
    measured_peak: Floats
    predicted_peak: Floats | None
    probabilities: Floats | None

    @cached_property
    def by_setting(self) -> Ints:
        """(settings, 3 observed, 3 predicted): counts of queries."""
        return counts.confusion_by(self.setting, self.observed, self.predicted)

    @cached_property
    def confusion(self) -> Ints:
        """(3 observed, 3 predicted): counts of queries."""
        return np.asarray(self.by_setting.sum(axis=0))

    @cached_property
    def settings_by_label(self) -> Ints:
        """(3,): how many settings have a query of each observed label."""
        return np.asarray(np.count_nonzero(self.by_setting.sum(axis=2), axis=0))

    @cached_property
    def peak_errors(self) -> Floats | None:
        """Predicted less measured; NaN where no run completed."""
        return None if self.predicted_peak is None else self.predicted_peak - self.measured_peak

    @cached_property
    def squared_errors(self) -> Floats | None:
        """The probabilities' squared distance from the observed label, summed over the three labels."""
        if self.probabilities is None:
            return None
        certainty = np.eye(3)[self.observed]
        return np.asarray(((self.probabilities - certainty) ** 2).sum(axis=1))

    def mean(self, values: Floats | None) -> float | None:
        """The mean of a value per query, over those that are not NaN. None if there are none."""
        if values is None or np.isnan(values).all():
            return None
        return float(values[~np.isnan(values)].mean())


@dataclass(frozen=True, eq=False)
class Answered:
    """Some queries of a suite, as `rows` of it, and the submission that answers them."""

    suite: Suite
    submission: Submission
    rows: Ints

    def evidence(self) -> Evidence:
        suite, submission, rows = self.suite, self.submission, self.rows
        return Evidence(
            setting=suite.setting[rows],
            observed=suite.observed[rows],
            predicted=submission.states[rows],
            measured_peak=suite.peaks[rows],
            predicted_peak=None if submission.peaks is None else submission.peaks[rows],
            probabilities=None if submission.probabilities is None else submission.probabilities[rows],
        )


def answered(suite: Suite, submission: Submission, track: str) -> Answered:
    """The queries of one track, or of the whole suite."""
    return Answered(suite, submission, suite.query_set.rows(track))
