"""What a score covers: a track, a suite, or all the bundled suites."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlvrambench.scoring.sample import Sample, Subset, pool
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.folder import ALL, BUNDLED, check_no_track_of_all, is_all
from rlvrambench.suite.loading import shared_suite
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.version import __version__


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

    @property
    def title(self) -> str:
        """Its name for a reader."""
        if self.is_overall:
            return "all suites"
        return self.name if self.track == ALL else f"{self.name} ({self.track})"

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

    def subsets(self, submissions: Mapping[str, Submission]) -> list[Subset]:
        """The answers to each suite that is answered in full."""
        lacking = self.lacking(submissions)
        suites = {name: suite for name, suite in self.suites.items() if name not in lacking}
        return [Subset(suite, submissions[name], suite.query_set.rows(self.track)) for name, suite in suites.items()]

    def sample_of(self, subsets: Sequence[Subset]) -> Sample:
        """The sample of some of its queries, weighted as this scope weighs them."""
        return pool(subsets) if self.is_overall else subsets[0].sample()

    def sample(self, submissions: Mapping[str, Submission]) -> Sample | None:
        """The sample of the whole scope; None unless all of it is answered."""
        return None if self.lacking(submissions) else self.sample_of(self.subsets(submissions))


def load_scope(suite: SuiteLike, track: str | None = None) -> Scope:
    """The scope of a suite's name, a folder, a `Suite` or 'all', and of a track as the user typed it."""
    if not is_all(suite):
        loaded = shared_suite(suite)
        return Scope({loaded.name: loaded}, loaded.query_set.track(track))
    check_no_track_of_all(track)
    return Scope({name: shared_suite(name) for name in BUNDLED})
