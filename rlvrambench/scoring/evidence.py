"""What is being scored, and a submission's answers beside what was measured there."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.scoring import counts
from rlvrambench.scoring.counts import Counts
from rlvrambench.states import Floats, Ints
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.folder import ALL, BUNDLED, check_no_track_of_all, is_all
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.queries import thresholds
from rlvrambench.suite.suite import Suite, SuiteLike, setting_ids
from rlvrambench.version import __version__


@dataclass(frozen=True, eq=False)
class Evidence:
    """One item per query of a scope.

    Attributes:
        setting: A number that queries of one setting share.
        observed: The measured label, as its place in STATES.
        predicted: The predicted label, likewise.
        measured_peak: MiB, or NaN where no run completed.
        capacity: The device's MiB, or NaN where the suite does not say.
        predicted_peak: MiB, if the submission has peaks.
        probabilities: Shaped (queries, 3), if it has those.
        settings_count_once: Whether each setting counts once, as in the overall result, in place of each query.
    """

    setting: Ints
    observed: Ints
    predicted: Ints
    measured_peak: Floats
    capacity: Floats
    predicted_peak: Floats | None
    probabilities: Floats | None
    settings_count_once: bool = False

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
class Answered:
    """Some queries of a suite, as `rows` of it, and the submission that answers them."""

    suite: Suite
    submission: Submission
    rows: Ints

    def evidence(self) -> Evidence:
        """Their evidence, in which each query counts once."""
        suite, submission, rows = self.suite, self.submission, self.rows
        return Evidence(
            setting=suite.setting[rows],
            observed=suite.observed[rows],
            predicted=submission.states[rows],
            measured_peak=suite.peaks[rows],
            capacity=_capacities(suite)[rows],
            predicted_peak=None if submission.peaks is None else submission.peaks[rows],
            probabilities=None if submission.probabilities is None else submission.probabilities[rows],
        )


def _pooled(parts: Sequence[Answered]) -> Evidence:
    """The evidence of several suites, in which each setting counts once, however many of them have it."""
    each = [part.evidence() for part in parts]
    ids = np.concatenate([_setting_ids(part.suite)[part.rows] for part in parts])

    def joined(name: str) -> Any:
        columns = [getattr(evidence, name) for evidence in each]
        return None if any(column is None for column in columns) else np.concatenate(columns)

    names = ("observed", "predicted", "measured_peak", "capacity", "predicted_peak", "probabilities")
    setting = pd.factorize(ids, sort=True)[0]
    return Evidence(setting=setting, settings_count_once=True, **{name: joined(name) for name in names})


@dataclass(frozen=True, eq=False)
class Scope:
    """The suites, by name, and the track. Several suites are pooled into the overall result."""

    suites: dict[str, Suite]
    track: str = ALL

    @property
    def is_overall(self) -> bool:
        """Whether it pools several suites."""
        return len(self.suites) > 1

    @property
    def name(self) -> str:
        """The suite's name, or 'all'."""
        return ALL if self.is_overall else next(iter(self.suites))

    def require_labels(self) -> None:
        """Refuse a scope that cannot be scored, since a suite's labels are withheld."""
        for suite in self.suites.values():
            suite.require_labels()

    def signature(self, resamples: int, seed: int) -> str:
        """All that a score depends on, beside the predictions."""
        fingerprint = "".join(suite.fingerprint for suite in self.suites.values())
        if self.is_overall:
            fingerprint = hashlib.sha256(fingerprint.encode()).hexdigest()[:12]
        return f"rlvrambench:{__version__}|{self.name}/{self.track}@{fingerprint}|n:{resamples}|seed:{seed}"

    def of_suite(self, name: str, track: str = ALL) -> "Scope":
        """One of its suites, or one track of that."""
        return Scope({name: self.suites[name]}, track)

    def tracks(self) -> dict[str, "Scope"]:
        """The scope of each of its tracks. No two bundled suites have a track of one name."""
        return {
            track: self.of_suite(name, track)
            for name, suite in self.suites.items()
            for track in suite.query_set.by_track
            if self.track in (ALL, track)
        }

    def lacking(self, submissions: Mapping[str, Submission]) -> list[str]:
        """The suites that these submissions, by suite, do not answer in full."""
        return [name for name in self.suites if name not in submissions or not submissions[name].covers(self.track)]

    def parts(self, submissions: Mapping[str, Submission]) -> list[Answered]:
        """The answers to each suite that is answered in full."""
        lacking = self.lacking(submissions)
        suites = {name: suite for name, suite in self.suites.items() if name not in lacking}
        return [Answered(suite, submissions[name], suite.query_set.rows(self.track)) for name, suite in suites.items()]

    def evidence_of(self, parts: Sequence[Answered]) -> Evidence:
        """The evidence of some of its queries, weighted as this scope weighs them."""
        return _pooled(parts) if self.is_overall else parts[0].evidence()

    def evidence(self, submissions: Mapping[str, Submission]) -> Evidence | None:
        """The evidence of the whole scope; None unless all of it is answered."""
        return None if self.lacking(submissions) else self.evidence_of(self.parts(submissions))


def load_scope(suite: SuiteLike, track: str | None = None) -> Scope:
    """The scope of a suite's name, a folder, a `Suite` or 'all', and of a track as the user typed it."""
    if not is_all(suite):
        loaded = resolve(suite)
        return Scope({loaded.name: loaded}, loaded.query_set.track(track))
    check_no_track_of_all(track)
    return Scope({name: resolve(name) for name in BUNDLED})
