"""An entry: predictions for some suites, and what their author says of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from rlvrambench.errors import SubmissionError
from rlvrambench.problems import Report
from rlvrambench.submission.reading import check, name_of
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.suite import Suite

UNDECLARED = "undeclared"  # the label use of a loose file


class LabelUse(StrEnum):
    """What an entry's author may declare, from the strongest claim to the weakest."""

    blind = "blind"
    post_hoc = "post_hoc"
    pooled = "pooled"


STRONGEST_CLAIM_FIRST = (LabelUse.blind, LabelUse.post_hoc, UNDECLARED, LabelUse.pooled)


@dataclass(frozen=True, eq=False)
class Entry:
    """A baseline, a submitted entry, or loose predictions.

    Attributes:
        name: Its name on a board.
        predictions: By suite name.
        origin: Where it came from, which tells apart entries of one name.
        description: The method, in a sentence.
        authors: Their names.
        link: A web address.
        label_use: By suite name.
        fingerprints: By suite name: the suite as it was when the entry was made.
        baseline: Whether it is built in.
    """

    name: str
    predictions: dict[str, Predictions]
    origin: str
    description: str = ""
    authors: Sequence[str] = ()
    link: str = ""
    label_use: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    baseline: bool = False

    def label_use_on(self, suites: Sequence[str]) -> str:
        """The weakest of its claims on these suites."""
        return max((self.label_use.get(name, UNDECLARED) for name in suites), key=STRONGEST_CLAIM_FIRST.index)


def read_predictions(entry: Entry, suites: Mapping[str, Suite], track: str | None = None) -> dict[str, Submission]:
    """The entry's submissions to those of the suites that it answers. Without `track`, each may leave out tracks."""
    results = {}
    for name, suite in suites.items():
        if name in entry.predictions:
            source = entry.predictions[name]
            in_memory = f"{entry.name} ({name})" if len(entry.predictions) > 1 else entry.name
            label = name_of(source) if isinstance(source, str | os.PathLike) else in_memory
            results[name] = check(source, suite.query_set, track, label)
    if faulty := [findings for submission, findings in results.values() if submission is None]:
        raise SubmissionError(Report(faulty))
    submissions = {name: submission for name, (submission, _) in results.items() if submission}
    # A baseline's peaks may be far too low, but they are in MiB.
    return {name: replace(found, notices=()) for name, found in submissions.items()} if entry.baseline else submissions
