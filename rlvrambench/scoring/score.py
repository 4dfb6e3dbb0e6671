"""The score of one entry: overall, and for each suite, track, task or group."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring import resampling
from rlvrambench.scoring.breakdown import details_of, find_columns, group_names, split_by
from rlvrambench.scoring.sample import Sample, Subset
from rlvrambench.scoring.scope import Scope
from rlvrambench.scoring.summary import Summary, summarize
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.folder import ALL
from rlvrambench.text import listing
from rlvrambench.version import FORMAT_VERSION


@dataclass(frozen=True)
class SourceLabel:
    """How copying each query's matched source does, and whether the submission differs from that.

    `p_value` and `shown_to_differ` are of macro-F1. `p_values` has the paired test of each score of the labels.
    """

    accuracy: float
    macro_f1: float
    approved_memory_failure: int
    p_value: float | None
    shown_to_differ: bool | None
    net_benefit: float | None
    p_values: dict[str, float]


class Score:
    """One entry's results on a scope. Each is computed when it is first used."""

    def __init__(
        self,
        name: str,
        scope: Scope,
        submissions: Mapping[str, Submission],
        resamples: int,
        seed: int,
        entry_name: str = "",
    ) -> None:
        self.name, self.entry_name = name, entry_name
        self.scope, self.suite, self.track = scope, scope.name, scope.track
        self._submissions, self._resampling = submissions, (resamples, seed)
        self.subsets, self._sample = scope.subsets(submissions), scope.sample(submissions)
        self.signature = scope.signature(resamples, seed)
        self.overall = summarize(self._sample, resamples, seed) if self._sample else None

    def files(self) -> list[str]:
        """What the predictions were read from."""
        return [submission.name for submission in self._submissions.values()]

    def whole(self) -> tuple[Sample, Summary]:
        """The whole scope's sample and figures. An entry that lacks a suite has none, which is an error."""
        if self._sample is None or self.overall is None:
            raise RlvrambenchError(self._why_no_overall())
        return self._sample, self.overall

    def _why_no_overall(self) -> str:
        lacking = listing(self.scope.lacking(self._submissions))
        return f"there is no overall result, since {self.name} does not answer all of {lacking}."

    def _summaries(self, scopes: Mapping[str, Scope]) -> dict[str, Summary]:
        sample = {name: scope.sample(self._submissions) for name, scope in scopes.items()}
        return {name: summarize(found, *self._resampling) for name, found in sample.items() if found}

    @property
    def accuracy(self) -> float:
        """The share that is right."""
        return self.whole()[1].accuracy

    @property
    def macro_f1(self) -> float:
        """The mean F1 over the observed labels."""
        return self.whole()[1].macro_f1

    @property
    def net_benefit(self) -> float | None:
        """The worth of its approvals: 1 at best, and 0 for refusing everything. None if no run is usable."""
        return self.whole()[1].net_benefit

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts of queries. Rows are observed and columns predicted."""
        frame = pd.DataFrame.from_dict(self.whole()[1].confusion, orient="index")
        return frame.rename_axis(index="observed", columns="predicted")

    @cached_property
    def per_suite(self) -> dict[str, Summary]:
        """The figures of each suite that is answered."""
        return self._summaries({name: self.scope.of_suite(name, self.track) for name in self.scope.suites})

    @cached_property
    def per_track(self) -> dict[str, Summary]:
        """The figures of each track."""
        return self._summaries(self.scope.tracks())

    @cached_property
    def per_task(self) -> dict[str, Summary]:
        """The figures of each task, without intervals."""
        return {
            task: summarize(Subset(subset.suite, subset.submission, rows).sample())
            for subset in self.subsets
            for task, rows in subset.suite.by_task.items()
            if subset.submission.states[rows[0]] >= 0
        }

    @cached_property
    def _columns_to_group_by(self) -> pd.DataFrame:
        self.whole()
        return details_of(self.subsets, name_suites=self.scope.is_overall, every_column=True)

    def per_group(self, column: str | Sequence[str]) -> dict[Any, Summary]:
        """As `by`, but with a whole summary for each value. With several columns, a key is a tuple of their values."""
        names = find_columns(self._columns_to_group_by, column)
        return {
            key if len(names) > 1 else key[0]: summarize(self.scope.sample_of(subsets), *self._resampling)
            for key, subsets in split_by(self.subsets, self._columns_to_group_by[names]).items()
        }

    def by(self, column: str | Sequence[str]) -> pd.DataFrame:
        """Score the queries apart by the value of a column, or by those of several.

        Args:
            column: A configuration column of the targets, such as 'gpu_count'; 'track'; a column of the submission's
                own, or any other of `details()`. Or a list of them.

        Returns:
            A row for each value, or combination of values, which is the index. The columns are `queries`,
            `settings`, each metric, and `<metric>_low` and `<metric>_high` for the ends of each 95% interval.
        """
        groups = self.per_group(column)
        index = pd.Index(list(groups)).set_names(find_columns(self._columns_to_group_by, column))
        return pd.DataFrame([summary.to_row() for summary in groups.values()], index=index)

    @cached_property
    def source_label(self) -> SourceLabel | None:
        """How copying each query's matched source does. None for a suite without matched sources."""
        copies = {
            name: Submission("source_label", suite.query_set, suite.source_labels)
            for name, suite in self.scope.suites.items()
            if suite.source_labels is not None
        }
        ours, copied = self._sample, self.scope.sample(copies)
        if ours is None or copied is None:
            return None
        summary, counts = summarize(copied), (ours.weighted_by_setting, copied.weighted_by_setting)
        p_values = resampling.p_values(*counts, *self._resampling)
        return SourceLabel(
            accuracy=summary.accuracy,
            macro_f1=summary.macro_f1,
            approved_memory_failure=summary.approved_memory_failure,
            p_value=p_values.get("macro_f1"),
            shown_to_differ=resampling.shown_to_differ(p_values["macro_f1"], *counts) if p_values else None,
            net_benefit=summary.net_benefit,
            p_values=p_values,
        )

    @property
    def notes(self) -> list[str]:
        """Where the scope is too small for its figures, or is not all answered."""
        notes = [] if self.overall else [self._why_no_overall()]
        whole = {self.track: self.overall} if self.overall else {}
        for scope, summary in (whole | (self.per_suite if self.scope.is_overall else self.per_track)).items():
            if why := summary.caveat():
                notes.append(f"{self.suite if scope == ALL else scope}: {why}.")
        return notes

    @property
    def warnings(self) -> list[str]:
        """What may have been misread in the predictions, and then the `notes`."""
        return [notice for submission in self._submissions.values() for notice in submission.notices] + self.notes

    def details(self) -> pd.DataFrame:
        """Every query, right or wrong.

        Returns:
            The submission's columns; `observed_state`, `correct`, the measured peak and `peak_residual_mib`
            (predicted less measured); the task, track, target and its configuration; the matched source and its
            outcome; `setting_id`; and the submission's other columns. For the suite 'all', `suite` too.
        """
        return details_of(self.subsets, name_suites=self.scope.is_overall)

    def to_dict(self, by: str | Sequence[str] | None = None) -> dict[str, Any]:
        """The score as JSON.

        Args:
            by: A column, or several, as for `by`. Their groups are added as `per_group`.

        Returns:
            What `score --format json` prints.
        """
        summaries = {"per_suite": self.per_suite} if self.scope.is_overall else {}
        summaries |= {"per_track": self.per_track, "per_task": self.per_task}
        if by is not None:
            groups = self.per_group(by)
            summaries["per_group"] = dict(zip(group_names(groups), groups.values(), strict=True))
        return {
            "format_version": FORMAT_VERSION,
            "signature": self.signature,
            "suite": self.suite,
            "track": self.track,
            "confusion_layout": "confusion[observed][predicted]",
            "warnings": self.warnings,
            "overall": self.overall and self.overall.to_dict(),
            "source_label": self.source_label and asdict(self.source_label),
            **{key: {name: summary.to_dict() for name, summary in group.items()} for key, group in summaries.items()},
        }
