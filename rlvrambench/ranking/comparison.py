"""The paired comparison of two submissions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlvrambench.errors import RlvrambenchError, SubmissionError
from rlvrambench.files.reading import STDIO
from rlvrambench.predictors.baselines import baseline_predictions
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.problems import Report
from rlvrambench.scoring import resampling
from rlvrambench.scoring.block import Block, measure
from rlvrambench.scoring.evidence import Answered
from rlvrambench.scoring.resampling import MIN_DIFFERING, RESAMPLES, Interval
from rlvrambench.scoring.score import signature
from rlvrambench.submission.reading import check, name_of
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import plural, unknown
from rlvrambench.version import FORMAT_VERSION


@dataclass(frozen=True)
class Difference:
    """One metric of A and B. `difference` is A minus B, and `interval` is None under 10 settings."""

    a: float
    b: float
    difference: float
    interval: Interval | None
    p_value: float

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "interval": self.interval and list(self.interval)}


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`, for one scope. `only_a` lists the queries that only A gets right."""

    a: str
    b: str
    signature: str
    macro_f1: Difference
    accuracy: Difference
    approved_memory_failure: dict[str, int]
    approved_memory_failure_settings: dict[str, int]
    settings: int
    settings_differing: int
    shown_to_differ: bool
    only_a: list[str]
    only_b: list[str]
    per_track: dict[str, "Comparison"]

    @property
    def verdict(self) -> str:
        p_value, count = self.macro_f1.p_value, self.settings_differing
        evidence = f"p = {p_value:.2g}; they differ on {count} of {plural(self.settings, 'setting')}"
        if self.shown_to_differ:
            better, worse = (self.a, self.b) if self.macro_f1.difference > 0 else (self.b, self.a)
            return f"{better} has a higher macro-F1 than {worse} ({evidence})."
        if count < MIN_DIFFERING:
            evidence += f", and under {MIN_DIFFERING} can never be significant"
        return f"{self.a} and {self.b} are not shown to differ in macro-F1 ({evidence})."

    def to_dict(self) -> dict[str, Any]:
        tracks = {
            name: {key: value for key, value in part.to_dict().items() if key not in ("format_version", "per_track")}
            for name, part in self.per_track.items()
        }
        return {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "macro_f1": self.macro_f1.to_dict(),
            "accuracy": self.accuracy.to_dict(),
            "verdict": self.verdict,
            "per_track": tracks,
        }

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"


def compare(
    a: Predictions,
    b: Predictions,
    *,
    suite: SuiteLike = "core",
    track: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Comparison:
    """Compare two submissions on the same queries. A string that is no file may name a baseline."""
    resampling.check_options(resamples, seed, least=1)
    loaded = resolve(suite)
    scope = loaded.query_set.track(track)
    names = [name_of(a), name_of(b)]
    if not isinstance(a, str | Path) and names[0] == names[1]:
        names = ["A", "B"]
    (first, log_a), (second, log_b) = (
        check(_file_or_baseline(given, loaded), loaded.query_set, scope, name)
        for given, name in zip((a, b), names, strict=True)
    )
    if first is None or second is None:
        raise SubmissionError(Report([found for found in (log_a, log_b) if found.log.counts]))

    whole = _compare(loaded, first, second, scope, resamples, seed)
    per_track = {
        name: whole if name == scope else _compare(loaded, first, second, name, resamples, seed)
        for name in loaded.query_set.by_track
        if scope in (ALL, name)
    }
    return replace(whole, per_track=per_track)


def _file_or_baseline(given: Predictions, suite: Suite) -> Predictions:
    if not isinstance(given, str) or given == STDIO or (Path(given).exists() and not Path(given).is_dir()):
        return given
    if given in BUILT_INS:
        return baseline_predictions(given, suite)
    if Path(given).suffix or Path(given).name != given:
        return given
    raise RlvrambenchError(unknown("file or baseline", given, BUILT_INS))


def _compare(suite: Suite, a: Submission, b: Submission, track: str, resamples: int, seed: int) -> Comparison:
    rows = suite.query_set.rows(track)
    counts_a, counts_b = Answered(suite, a, rows).evidence().by_setting, Answered(suite, b, rows).evidence().by_setting
    blocks: dict[str, Block] = {
        "a": measure(Answered(suite, a, rows).evidence()),
        "b": measure(Answered(suite, b, rows).evidence()),
    }
    intervals = resampling.difference_intervals(counts_a, counts_b, resamples, seed) or {}
    p_values = resampling.p_values(counts_a, counts_b, resamples, seed)
    differing = int(resampling.differing(counts_a, counts_b).sum())
    right_a, right_b = (entry.states[rows] == suite.observed[rows] for entry in (a, b))

    def difference(metric: str) -> Difference:
        of_a, of_b = (getattr(block, metric) for block in blocks.values())
        return Difference(of_a, of_b, of_a - of_b, intervals.get(metric), p_values[metric])

    return Comparison(
        a=a.name,
        b=b.name,
        signature=signature(suite, track, resamples, seed),
        macro_f1=difference("macro_f1"),
        accuracy=difference("accuracy"),
        approved_memory_failure={key: block.approved_memory_failure for key, block in blocks.items()},
        approved_memory_failure_settings={k: block.approved_memory_failure_settings for k, block in blocks.items()},
        settings=len(counts_a),
        settings_differing=differing,
        shown_to_differ=resampling.shown_to_differ(p_values["macro_f1"], differing),
        only_a=[suite.query_set.ids[row] for row in rows[right_a & ~right_b]],
        only_b=[suite.query_set.ids[row] for row in rows[right_b & ~right_a]],
        per_track={},
    )
