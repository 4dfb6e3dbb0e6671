"""The paired comparison of two entries."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from rlvrambench.scoring import resampling
from rlvrambench.scoring.metrics import LOSSES, METRICS, TESTED, loss_totals
from rlvrambench.scoring.resampling import MIN_DIFFERING, Interval
from rlvrambench.scoring.sample import Sample
from rlvrambench.scoring.scope import Scope
from rlvrambench.scoring.summary import Summary, summarize
from rlvrambench.submission.submission import Submission
from rlvrambench.text import listing, plural
from rlvrambench.version import FORMAT_VERSION


class Outcome(StrEnum):
    """The p-value is about these settings, and the interval about unseen ones, so a lead comes in two strengths."""

    ahead = "ahead"
    ahead_here = "ahead_here"
    not_shown_to_differ = "not_shown_to_differ"
    identical = "identical"


@dataclass(frozen=True)
class Difference:
    """One metric of A and B."""

    a: float
    b: float
    difference: float  # A minus B
    interval: Interval | None  # for settings like these; None under 10 settings
    p_value: float | None  # on these settings; None without resamples

    def outcome(self, shown_to_differ: bool) -> Outcome:
        """How strong the lead is, given the paired test's result."""
        if not shown_to_differ:
            return Outcome.not_shown_to_differ
        could_reverse = self.interval is None or self.interval[0] <= 0 <= self.interval[1]
        return Outcome.ahead_here if could_reverse else Outcome.ahead

    def to_dict(self) -> dict[str, Any]:
        """The difference as JSON."""
        return {**vars(self), "interval": self.interval and list(self.interval)}


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`, for one scope. For the suite 'all', the figures are None if an entry lacks a suite.

    Attributes:
        a: The first entry's name.
        b: The second's.
        signature: The version, suite, track, fingerprint, resamples and seed.
        verdict: The result for macro-F1, as a sentence.
        outcome: The same as a word: ahead, ahead_here, not_shown_to_differ or identical. Without
            resamples, it is None unless identical.
        differences: By metric that has a paired test, such as 'macro_f1' or 'peak_mae_mib': both values, their
            difference, its interval and its p-value. Each is also an attribute, which is None unless both entries
            have that figure.
        approved_memory_failure: In queries, under 'a' and 'b'.
        approved_memory_failure_settings: Likewise, in settings.
        settings: How many the scope has.
        settings_differing: On how many the two entries' counts differ.
        shown_to_differ: Whether the paired test tells them apart in macro-F1.
        only_a: The queries that only A gets right.
        only_b: Those that only B does.
        per_track: The comparison on each track.
        per_suite: For the suite 'all', that on each suite that both answer.
        warnings: What may have been misread in the predictions.
    """

    a: str
    b: str
    signature: str
    verdict: str
    outcome: Outcome | None = None
    differences: dict[str, Difference] = field(default_factory=dict)
    approved_memory_failure: dict[str, int] | None = None
    approved_memory_failure_settings: dict[str, int] | None = None
    settings: int | None = None
    settings_differing: int | None = None
    shown_to_differ: bool | None = None
    only_a: list[str] = field(default_factory=list)
    only_b: list[str] = field(default_factory=list)
    per_track: dict[str, "Comparison"] = field(default_factory=dict)
    per_suite: dict[str, "Comparison"] | None = None
    warnings: list[str] = field(default_factory=list)
    summaries: tuple[Summary, ...] = ()  # A's and B's figures, for the report

    def __getattr__(self, metric: str) -> Difference | None:
        if metric not in TESTED:
            raise AttributeError(f"'Comparison' object has no attribute {metric!r}")
        return self.differences.get(metric)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *TESTED]

    def _own_keys(self) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        for key, value in vars(self).items():
            if key == "differences":
                keys |= {name: value[name].to_dict() if name in value else None for name in TESTED}
            elif key not in ("per_track", "per_suite", "warnings", "summaries"):
                keys[key] = value
        return keys

    def to_dict(self) -> dict[str, Any]:
        """Return what `compare --format json` prints."""
        parts = {"per_track": self.per_track} | ({} if self.per_suite is None else {"per_suite": self.per_suite})
        return {
            "format_version": FORMAT_VERSION,
            **self._own_keys(),
            "warnings": self.warnings,
            **{key: {name: part._own_keys() for name, part in group.items()} for key, group in parts.items()},
        }

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"


Side = tuple[str, Mapping[str, Submission]]  # an entry's name, and its submissions by suite


def compare_sides(side_a: Side, side_b: Side, scope: Scope, resamples: int, seed: int) -> Comparison:
    """The comparison on a scope, with that on each of its suites and tracks that both sides answer."""

    def on_each(scopes: Mapping[str, Scope]) -> dict[str, Comparison]:
        both = {name: part for name, part in scopes.items() if not part.lacking(side_a[1]) + part.lacking(side_b[1])}
        return {name: _compare(side_a, side_b, part, resamples, seed) for name, part in both.items()}

    return replace(
        _compare(side_a, side_b, scope, resamples, seed),
        per_track=on_each(scope.tracks()),
        per_suite=on_each({name: scope.of_suite(name) for name in scope.suites}) if scope.is_overall else None,
        warnings=[note for _, answers in (side_a, side_b) for each in answers.values() for note in each.notices],
    )


def _compare(side_a: Side, side_b: Side, scope: Scope, resamples: int, seed: int) -> Comparison:
    (name_a, answers_a), (name_b, answers_b) = side_a, side_b
    a, b = scope.sample(answers_a), scope.sample(answers_b)
    if a is None or b is None:
        name, answers = side_a if a is None else side_b
        why = f"There is no overall result, since {name} does not answer all of {listing(scope.lacking(answers))}."
        return Comparison(name_a, name_b, scope.signature(resamples, seed), why)

    of_a, of_b = summarize(a), summarize(b)
    differences = _differences(a, b, resamples, seed)
    macro_f1, differing = differences["macro_f1"], resampling.settings_differing(a.by_setting, b.by_setting)
    shown_to_differ, outcome = None, None
    if macro_f1.p_value is not None:
        shown_to_differ = resampling.shown_to_differ(macro_f1.p_value, a.by_setting, b.by_setting)
        outcome = macro_f1.outcome(shown_to_differ)
    if (a.predicted == b.predicted).all():
        outcome = Outcome.identical
    ids = np.concatenate([np.array(part.suite.query_set.ids)[part.rows] for part in scope.subsets(answers_a)])
    right_a, right_b = a.predicted == a.observed, b.predicted == b.observed
    return Comparison(
        a=name_a,
        b=name_b,
        signature=scope.signature(resamples, seed),
        verdict=_verdict(outcome, name_a, name_b, macro_f1, differing, len(a.by_setting)),
        outcome=outcome,
        differences=differences,
        approved_memory_failure={"a": of_a.approved_memory_failure, "b": of_b.approved_memory_failure},
        approved_memory_failure_settings={
            "a": of_a.approved_memory_failure_settings,
            "b": of_b.approved_memory_failure_settings,
        },
        settings=len(a.by_setting),
        settings_differing=differing,
        shown_to_differ=shown_to_differ,
        only_a=ids[right_a & ~right_b].tolist(),
        only_b=ids[right_b & ~right_a].tolist(),
        summaries=(of_a, of_b),
    )


def _differences(a: Sample, b: Sample, resamples: int, seed: int) -> dict[str, Difference]:
    counts, losses = (a.weighted_by_setting, b.weighted_by_setting), (loss_totals(a), loss_totals(b))
    label_intervals = resampling.difference_intervals(*counts, resamples, seed)
    p_values = resampling.p_values(*counts, resamples, seed) | resampling.loss_p_values(*losses, resamples, seed)
    differences = {}
    for name in TESTED:
        of_a, of_b = METRICS[name].compute(a), METRICS[name].compute(b)
        if of_a is None or of_b is None:
            continue
        interval = label_intervals.get(name)
        if loss := LOSSES.get(name):
            interval = resampling.loss_difference_interval(losses[0][name], losses[1][name], loss.most, resamples, seed)
        differences[name] = Difference(of_a, of_b, of_a - of_b, interval, p_values.get(name))
    return differences


def _verdict(outcome: Outcome | None, a: str, b: str, macro_f1: Difference, differing: int, settings: int) -> str:
    if outcome is None:
        return f"{a} and {b} were not tested, since there were no resamples."
    if outcome is Outcome.identical:
        return f"{a} and {b} give identical labels."
    test = f"p = {macro_f1.p_value:.2g}; they differ on {differing} of {plural(settings, 'setting')}"
    if outcome is Outcome.not_shown_to_differ:
        too_few = f", and under {MIN_DIFFERING} can never be significant" if differing < MIN_DIFFERING else ""
        return f"{a} and {b} are not shown to differ in macro-F1 ({test}{too_few})."
    better, worse = (a, b) if macro_f1.difference > 0 else (b, a)
    lead = f"{better} has a higher macro-F1 than {worse} ({test})"
    if outcome is Outcome.ahead:
        return f"{lead}. It is ahead, and should stay so on other settings like these."
    return f"{lead}. It is ahead here, but that could reverse on other settings."
