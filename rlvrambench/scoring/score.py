"""The score of one submission: overall, per track and per task."""

import html
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.scoring import counts as metrics
from rlvrambench.scoring import resampling
from rlvrambench.scoring.resampling import RESAMPLES, Interval
from rlvrambench.states import ABOVE, FAILURE, STATES, WITHIN, Ints, decode
from rlvrambench.submission.reading import Predictions, Submission, load_submission
from rlvrambench.suite.columns import CONFIG_KINDS, MEASURED_PEAK, SOURCE
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import plural
from rlvrambench.version import FORMAT_VERSION, __version__

FEW_SETTINGS = 3


@dataclass(frozen=True)
class Block:
    """The figures of one scope, under their JSON names. None is undefined, or not submitted."""

    queries: int
    settings: int
    correct: int
    accuracy: float
    macro_f1: float
    intervals: dict[str, Interval] | None
    per_class: dict[str, dict[str, Any]]
    confusion: dict[str, dict[str, int]]  # [observed][predicted]
    approved: int
    approved_memory_failure: int
    approved_above_margin: int
    rejected_within_margin: int
    approved_memory_failure_settings: int
    approved_memory_failure_bound: float | None
    peak_queries: int | None = None
    peak_mae_mib: float | None = None
    peak_bias_mib: float | None = None
    peak_worst_under_mib: float | None = None
    brier: float | None = None
    usable_before_first_failure: float | None = None

    def to_dict(self) -> dict[str, Any]:
        ends = {name: list(interval) for name, interval in (self.intervals or {}).items()}
        return {**vars(self), "intervals": ends or None}


def setting_counts(suite: Suite, submission: Submission, rows: Ints) -> Ints:
    return metrics.confusion_by(suite.setting[rows], suite.observed[rows], submission.states[rows])


def measure(suite: Suite, submission: Submission, rows: Ints, resamples: int = 0, seed: int = 0) -> Block:
    by_setting = setting_counts(suite, submission, rows)
    counts = by_setting.sum(axis=0)
    cells = counts.tolist()
    settings = (by_setting.sum(axis=2) > 0).sum(axis=0).tolist()
    rates = np.array([metrics.precision(counts), metrics.recall(counts), metrics.f1(counts)]).T.tolist()
    unsafe = int(np.count_nonzero(by_setting[:, FAILURE, WITHIN]))
    return Block(
        queries=len(rows),
        settings=len(by_setting),
        correct=int(counts.trace()),
        accuracy=float(metrics.accuracy(counts)),
        macro_f1=float(metrics.macro_f1(counts, metrics.observed_labels(counts))),
        intervals=resampling.intervals(by_setting, resamples, seed),
        per_class={
            state: {
                **{
                    name: None if math.isnan(rate) else rate
                    for name, rate in zip(("precision", "recall", "f1"), rates[code], strict=True)
                },
                "support": sum(cells[code]),
                "settings": settings[code],
            }
            for code, state in enumerate(STATES)
        },
        confusion={state: dict(zip(STATES, cells[code], strict=True)) for code, state in enumerate(STATES)},
        approved=sum(row[WITHIN] for row in cells),
        approved_memory_failure=cells[FAILURE][WITHIN],
        approved_above_margin=cells[ABOVE][WITHIN],
        rejected_within_margin=cells[WITHIN][ABOVE] + cells[WITHIN][FAILURE],
        approved_memory_failure_settings=unsafe,
        approved_memory_failure_bound=metrics.rate_bound(unsafe, settings[FAILURE]) if settings[FAILURE] else None,
        **_optional_figures(suite, submission, rows),
    )


def _optional_figures(suite: Suite, submission: Submission, rows: Ints) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if submission.peaks is not None:
        errors = submission.peaks[rows] - suite.peaks[rows]
        errors = errors[~np.isnan(errors)]
        figures["peak_queries"] = len(errors)
        if len(errors):
            figures["peak_mae_mib"] = float(np.abs(errors).mean())
            figures["peak_bias_mib"] = float(errors.mean())
            figures["peak_worst_under_mib"] = max(0.0, float(-errors.min()))
    if submission.probabilities is not None:
        given = suite.observed[rows], submission.probabilities[rows]
        figures["brier"] = metrics.brier(*given)
        figures["usable_before_first_failure"] = metrics.usable_before_first_failure(*given)
    return figures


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
        self.overall = measure(suite, submission, self._rows, resamples, seed)
        self.per_track = {
            name: self.overall if len(rows) == len(self._rows) else measure(suite, submission, rows, resamples, seed)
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
            task: measure(self._suite, self._submission, rows)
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
        block, p_value, differs = measure(suite, copied, self._rows), None, None
        if resamples:
            ours, theirs = (setting_counts(suite, entry, self._rows) for entry in (self._submission, copied))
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
        """Every query, right or wrong, with its target's settings and peak and its matched source's outcome."""
        suite, rows = self._suite, self._rows
        frame = self._submission.to_frame()
        observed, matched = suite.observed[rows], suite.matched[rows]
        frame.insert(2, "observed_state", decode(observed))
        frame.insert(3, "correct", observed == self._submission.states[rows])
        frame[MEASURED_PEAK] = suite.peaks[rows]
        if self._submission.peaks is not None:
            frame["peak_residual_mib"] = self._submission.peaks[rows] - suite.peaks[rows]
        sources = suite.outcomes[["observed_state", MEASURED_PEAK]].reindex(matched).add_prefix("source_")
        settings = suite.configurations[[name for name in CONFIG_KINDS if name in suite.configurations]]
        parts = [
            suite.queries.drop(columns=["query_id", SOURCE]).iloc[rows],
            settings.iloc[suite.target[rows]],
            suite.queries[[SOURCE]].iloc[rows],
            sources,
        ]
        return pd.concat([frame, *(part.reset_index(drop=True) for part in parts)], axis=1)

    def worst_settings(self, limit: int = 3) -> list[tuple[dict[str, Any], str, str, int]]:
        """The commonest mistakes, approved failures first: (settings, observed, predicted, queries)."""
        suite = self._suite
        rows = self._rows[suite.observed[self._rows] != self._submission.states[self._rows]]
        cell = suite.observed[rows] * 3 + self._submission.states[rows]
        _, first, sizes = np.unique(suite.setting[rows] * 9 + cell, return_index=True, return_counts=True)
        order = np.lexsort((-sizes, cell[first] != FAILURE * 3 + WITHIN))[:limit]
        return [
            (
                dict(suite.configurations.iloc[suite.target[row]]),
                STATES[suite.observed[row]],
                STATES[self._submission.states[row]],
                size,
            )
            for row, size in zip(rows[first[order]].tolist(), sizes[order].tolist(), strict=True)
        ]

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
            for name in resampling.METRICS:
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
