"""The score of one submission: overall, per track and per task."""

import html
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from rlvrambench.scoring import resampling
from rlvrambench.scoring.block import Block, measure
from rlvrambench.scoring.details import Mistake, details_of, main_mistakes
from rlvrambench.scoring.evidence import Answered
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.submission.reading import load_submission
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import plural
from rlvrambench.version import FORMAT_VERSION, __version__

FEW_SETTINGS = 3


def signature(suite: Suite, track: str, resamples: int, seed: int) -> str:
    return f"rlvrambench:{__version__}|{suite.name}/{track}@{suite.fingerprint}|n:{resamples}|seed:{seed}"


@dataclass(frozen=True)
class Reference:
    """How copying each query's matched source does, and whether the submission's macro-F1 differs."""

    accuracy: float
    macro_f1: float
    approved_memory_failure: int
    p_value: float | None
    shown_to_differ: bool | None


class Score:
    """The result of `score`. Parts are computed when they are first used."""

    def __init__(self, suite: Suite, submission: Submission, track: str, resamples: int, seed: int) -> None:
        self._suite, self._submission, self._resampling = suite, submission, (resamples, seed)
        self._rows = suite.query_set.rows(track)
        self.name, self.suite, self.track = submission.name, suite.name, track
        self.signature = signature(suite, track, resamples, seed)
        self.overall = measure(Answered(suite, submission, self._rows).evidence(), resamples, seed)
        self.per_track = {
            name: self.overall
            if len(rows) == len(self._rows)
            else measure(Answered(suite, submission, rows).evidence(), resamples, seed)
            for name, rows in suite.query_set.by_track.items()
            if track in (ALL, name)
        }

    @property
    def accuracy(self) -> float:
        return self.overall.accuracy

    @property
    def macro_f1(self) -> float:
        return self.overall.macro_f1

    @property
    def confusion(self) -> pd.DataFrame:
        """Rows are observed and columns predicted."""
        frame = pd.DataFrame.from_dict(self.overall.confusion, orient="index")
        return frame.rename_axis(index="observed", columns="predicted")

    @cached_property
    def per_task(self) -> dict[str, Block]:
        return {
            task: measure(Answered(self._suite, self._submission, rows).evidence())
            for task, rows in self._suite.by_task.items()
            if self._submission.states[rows[0]] >= 0
        }

    @cached_property
    def source_label(self) -> Reference | None:
        """None for a suite without matched sources."""
        suite, (resamples, seed) = self._suite, self._resampling
        if suite.source_labels is None:
            return None
        copied = Submission("source_label", suite.query_set, suite.source_labels)
        block, p_value, differs = measure(Answered(suite, copied, self._rows).evidence()), None, None
        if resamples:
            ours, theirs = (
                Answered(suite, entry, self._rows).evidence().by_setting for entry in (self._submission, copied)
            )
            p_value, differs = resampling.verdict(ours, theirs, resamples, seed)
        return Reference(block.accuracy, block.macro_f1, block.approved_memory_failure, p_value, differs)

    @property
    def warnings(self) -> list[str]:
        notes = []
        for scope, block in ({self.track: self.overall} | self.per_track).items():
            name = self.suite if scope == ALL else scope
            if block.settings < resampling.MIN_SETTINGS:
                notes.append(
                    f"{name}: no interval from {plural(block.settings, 'setting')}; it takes {resampling.MIN_SETTINGS}."
                )
            elif thin := [
                f"{state} rests on {plural(figures['settings'], 'setting')}"
                for state, figures in block.per_class.items()
                if 0 < figures["settings"] < FEW_SETTINGS
            ]:
                notes.append(f"{name}: {', '.join(thin)}.")
        return notes

    def details(self) -> pd.DataFrame:
        """Every query, right or wrong, with its target's configuration and peak and its matched source's outcome."""
        return details_of(Answered(self._suite, self._submission, self._rows))

    def mistakes(self) -> list[Mistake]:
        """The commonest mistakes, approved failures first."""
        return main_mistakes(Answered(self._suite, self._submission, self._rows))

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "signature": self.signature,
            "suite": self.suite,
            "track": self.track,
            "confusion_layout": "confusion[observed][predicted]",
            "warnings": self.warnings,
            "overall": self.overall.to_dict(),
            "source_label": self.source_label and asdict(self.source_label),
            "per_track": {name: block.to_dict() for name, block in self.per_track.items()},
            "per_task": {name: block.to_dict() for name, block in self.per_task.items()},
        }

    def _summary(self) -> pd.DataFrame:
        rows = {}
        for scope, block in ({self.track: self.overall} | self.per_track).items():
            row: dict[str, Any] = {"queries": block.queries}
            for name in resampling.LABEL_METRICS:
                ends = " ({:.2f}-{:.2f})".format(*block.intervals[name]) if block.intervals else ""
                row[name] = f"{getattr(block, name):.4f}{ends}"
            rows[scope] = row | {"approved_memory_failure": block.approved_memory_failure}
        return pd.DataFrame.from_dict(rows, orient="index")

    def __repr__(self) -> str:
        return f"{self._summary().to_string()}\n\n{self.confusion}\n\n{self.signature}"

    def _repr_html_(self) -> str:
        return f"{self._summary().to_html()}{self.confusion.to_html()}<code>{html.escape(self.signature)}</code>"


def score(
    predictions: Predictions,
    *,
    suite: SuiteLike = "core",
    track: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Score:
    """Score a file, a DataFrame or a mapping of query id to label. `resamples=0` skips the intervals.

    Raises SubmissionError, which carries the validation report, if the predictions are not valid.
    """
    resampling.check_options(resamples, seed)
    loaded = resolve(suite)
    scope = loaded.query_set.track(track)
    return Score(loaded, load_submission(predictions, loaded.query_set, scope), scope, resamples, seed)
