"""The answer for one command: its verdict with the reasons, its figures, and what to do next."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike
from rlvrambench.lab.advice.caveats import caveats_of
from rlvrambench.lab.advice.devices import choose_device, device_of
from rlvrambench.lab.advice.estimate import CORRECTION, MEAN_LENGTH, nearest_run
from rlvrambench.lab.advice.judge import CANNOT_VOUCH, CEILING, ESTIMATE, FLOOR, Judge, Judgement, worst_of
from rlvrambench.lab.advice.own_runs import LabData, read_data
from rlvrambench.lab.advice.reasons import reasons_of
from rlvrambench.lab.advice.setup import TRIAL
from rlvrambench.lab.advice.suggestions import Change, is_approved, seems_to_fit, suggestions
from rlvrambench.lab.recording.record import Record
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import assumed_values, length_cap
from rlvrambench.lab.verl.launch import Overrides, as_overrides, read_spec
from rlvrambench.lab.verl.start_rules import cures, refused_overrides, start_errors
from rlvrambench.predictors.builtin.stage_model_2 import STAGES
from rlvrambench.states import FAILURE, STATES, margin_limit
from rlvrambench.suite.columns import KEY
from rlvrambench.suite.models import Model, read_config, require_model
from rlvrambench.suite.suite import SuiteLike
from rlvrambench.text import plural
from rlvrambench.version import FORMAT_VERSION

WELL_UNDER, NEAR, OVER = "well_under", "near", "over"

NEAR_FROM = 0.85  # of the capacity
_SPREADS_IN_RANGE = 1.96
_MEANS_TRIED_AT_ONCE = 128


@dataclass(frozen=True)
class Advice:
    """The result of `advise`, under its JSON names. Sizes are MiB on one GPU. Of a sweep, it is the worst launch's."""

    verdict: str  # a label, or cannot_vouch
    reasons: list[str]
    model: str
    parameters: int
    peak_mib: float  # at `mean_tokens`, or else with sequences as short as the measured ones
    peak_range_mib: list[float]
    device_mib: float
    margin_limit_mib: float
    headroom_mib: float
    limiting_stage: str  # the one with the peak, or vllm_start if vLLM's share is too small to start in
    nearest_run: dict[str, Any]
    suggestions: list[dict[str, Any]]  # each has `overrides`, and the `peak_mib` and `verdict` that they give
    caveats: list[str]
    assumed: dict[str, Any]  # the keys that the answer rests on, and that were not given
    ignored: list[str]  # the given keys that do not bear on it
    outlook: str  # whether the peak at the caps is well_under, near or over the capacity
    gpu: str | None
    gpu_count: int
    model_found_by: str
    model_source: str
    stages: dict[str, float]
    parts: dict[str, float]  # of the limiting stage, largest first
    least_share: float
    pins: list[str]  # always empty, since an approval names its release
    nearest_approved: dict[str, Any] | None  # for a cannot_vouch that seems to fit, a change that would be approved
    sweep: list[dict[str, Any]]
    start_errors: list[dict[str, Any]]  # each has a `message`, and the `overrides` that cure it
    peak_at_caps_mib: float
    max_mean_tokens: int | None  # the largest mean, up to the caps, at which the estimate is under the limit
    trial: list[str] | None  # for cannot_vouch, the overrides of a short run to record
    mean_tokens: float | None
    approved_by: str | None  # 'estimate', or the id of the run that is its ceiling
    release: str  # of VERL, for which the answer holds
    heaviest_approved: list[str] | None  # of a sweep, the overrides of the heaviest that starts and is approved

    def to_dict(self) -> dict[str, Any]:
        """Return what `advise --format json` prints."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def advise(
    overrides: Overrides,
    *,
    device_mib: float | None = None,
    gpu: str | None = None,
    model_config: PathLike | None = None,
    data: SuiteLike | None = None,
    mean_tokens: float | None = None,
) -> Advice:
    """Say whether a VERL run fits.

    Args:
        overrides: A launch command or a config file's path; a list of 'key=value' and such paths; or a mapping.
        device_mib: The memory of one GPU.
        gpu: The GPU's name, such as 'H100'. With `device_mib` too, it tells only the vendor.
        model_config: The config.json of a model that is not in the table, a local folder or the Hugging Face cache.
        data: A lab's suite or folder of records, whose runs and architectures are used beside the bundled ones.
        mean_tokens: The mean of prompt plus response. It moves the peak that is shown, and not the verdict.

    Returns:
        The advice.

    Raises:
        RlvrambenchError: The launch, the device, the model, the mean or the lab's runs cannot be read.
    """
    is_length = isinstance(mean_tokens, Real) and not isinstance(mean_tokens, bool) and 1 <= mean_tokens < math.inf
    if mean_tokens is not None and not is_length:
        raise RlvrambenchError("the mean of prompt plus response is a number of tokens, 1 or more")
    device, spec, lab = choose_device(gpu, device_mib), read_spec(overrides), read_data(data)
    judge = Judge(spec, device, partial(_model_of, config=model_config, lab=lab), lab)
    return _answer(judge, None if mean_tokens is None else float(mean_tokens))


def estimate_beforehand(record: Record) -> tuple[float, str]:
    """The peak and the verdict that `advise` would have given a recorded run, at the lengths that it logged."""
    lab, device = read_data(None), device_of(record.accelerator, float(record.device_capacity_mib or 0))
    judge = Judge(
        read_spec(record.config or {}),
        device,
        lambda name: record.known_model(str(name)) or _model_of(name, None, lab),
        lab,
    )
    judged = judge.judge(judge.launches)
    return _shown_peaks(judge, judged, record.mean_tokens or None)[0], judged[0].verdict


def _model_of(name: str | None, config: PathLike | None, lab: LabData) -> Model:
    if config is not None:
        return read_config(config, name)
    if not name:
        raise RlvrambenchError(f"name the model: pass {keys.MODEL}=..., or --model-config")
    return require_model(name, lab.architectures)


def _answer(judge: Judge, mean: float | None) -> Advice:
    sweep = judge.judge(judge.launches)
    judged = worst_of(sweep)
    setup, capacity = judged.setup, judge.device.capacity_mib
    errors = [_start_errors(judge, one) for one in sweep]
    figures = _figures(judge, judged, mean)
    changes = [_described(judge, change, mean) for change in _changes(judge, judged)]
    seems_fine = judged.verdict == CANNOT_VOUCH and seems_to_fit(judged)
    usable = [one for one, its_errors in zip(sweep, errors, strict=True) if is_approved(one) and not its_errors]
    heaviest = max(reversed(usable), key=lambda one: (round(one.peak_at_caps), one.stages_at_caps.sum()), default=None)
    trial = setup.launch.swept | cures(setup.launch, setup.model) | TRIAL
    return Advice(
        **figures,
        verdict=judged.verdict,
        reasons=list(reasons_of(judge, judged)),
        approved_by=_approved_by(judge, judged),
        release=setup.launch.release,
        start_errors=list({error["message"]: error for its_errors in errors for error in its_errors}.values()),
        model=setup.model.id,
        parameters=setup.model.shape["parameters"],
        model_found_by=setup.model.found_by,
        model_source=setup.model.source,
        gpu=judge.device.name,
        gpu_count=setup.row["gpu_count"],
        device_mib=capacity,
        margin_limit_mib=margin_limit(capacity),
        headroom_mib=margin_limit(capacity) - figures["peak_mib"],
        peak_at_caps_mib=judged.peak_at_caps,
        outlook=_outlook(judged),
        least_share=judged.least_share,
        mean_tokens=mean,
        max_mean_tokens=_max_mean_tokens(judge, sweep),
        nearest_run=nearest_run(judge.own.frame, setup.row),
        suggestions=[] if seems_fine else changes,
        nearest_approved=changes[0] if seems_fine and changes else None,
        trial=as_overrides(trial) if judged.verdict == CANNOT_VOUCH else None,
        caveats=list(_caveats(judge, judged, mean)),
        assumed=assumed_values(setup.launch, setup.values),
        ignored=sorted(setup.launch.written.keys() - setup.launch.departures.keys() - keys.TYPED_KEYS.keys()),
        pins=[],
        sweep=[
            {
                "overrides": as_overrides(one.setup.launch.swept),
                "peak_mib": peak,
                "verdict": one.verdict,
                "start_errors": its_errors,
                "peak_at_caps_mib": one.peak_at_caps,
            }
            for one, peak, its_errors in zip(sweep, _shown_peaks(judge, sweep, mean), errors, strict=True)
            if one.setup.launch.swept
        ],
        heaviest_approved=as_overrides(heaviest.setup.launch.swept) or None if heaviest else None,
    )


def _start_errors(judge: Judge, judged: Judgement) -> list[dict[str, Any]]:
    launch = judged.setup.launch
    broken_rules = [error.to_dict() for error in start_errors(launch, judged.setup.model)]
    return [*refused_overrides(judge.spec, launch.release), *broken_rules]


def _approved_by(judge: Judge, judged: Judgement) -> str | None:
    if not is_approved(judged):
        return None
    return str(judge.own.frame[KEY][judged.ceiling.run]) if judged.ceiling and judged.rule == CEILING else ESTIMATE


def _shown_peaks(judge: Judge, judged: list[Judgement], mean: float | None) -> list[float]:
    estimate = judge.estimate([one.setup for one in judged], **{MEAN_LENGTH: mean})
    return [one.peak_of(stages) for one, stages in zip(judged, estimate.stage_peaks, strict=True)]


def _figures(judge: Judge, judged: Judgement, mean: float | None) -> dict[str, Any]:
    """The peak that is shown, with its range, its stages and its parts. Where a ceiling decided, it is that bound."""
    estimate = judge.estimate([judged.setup], **{MEAN_LENGTH: mean})
    peak = judged.peak_of(estimate.stage_peaks[0])
    correction, reach = peak - float(estimate.peak[0]), _SPREADS_IN_RANGE * float(estimate.spread[0])
    peak_range, stage = [max(peak - reach, 0.0), peak + reach], STAGES[estimate.stage[0]]
    if judged.rule == CEILING:
        peak_range = [min(peak, max(float(estimate.peak[0]) - reach, 0.0)), peak]
        stage = STAGES[estimate.stage_peaks[0].argmax()]
    parts = {name: float(sizes[0]) for name, sizes in estimate.parts[stage].items()} | {CORRECTION: correction}
    return {
        "peak_mib": peak,
        "peak_range_mib": peak_range,
        "limiting_stage": stage,
        "stages": dict(zip(STAGES, np.maximum(estimate.stage_peaks[0] + correction, 0).tolist(), strict=True)),
        "parts": {name: parts[name] for name in sorted(parts, key=parts.__getitem__, reverse=True) if parts[name]},
    }


def _outlook(judged: Judgement) -> str:
    capacity = judged.setup.device.capacity_mib
    cannot_start = judged.spare_share < 0 and judged.rule != CEILING
    if cannot_start or judged.peak_at_caps > capacity or judged.verdict == STATES[FAILURE]:
        return OVER
    has_room = judged.peak_at_caps <= min(NEAR_FROM * capacity, margin_limit(capacity))
    return WELL_UNDER if has_room and (is_approved(judged) or not judged.floor) else NEAR


def _max_mean_tokens(judge: Judge, sweep: list[Judgement]) -> int | None:
    """The largest mean length at which the estimate of every launch is under the limit. A longer one is never safer."""
    if any(one.spare_share < 0 for one in sweep):
        return None
    setups, corrections = [one.setup for one in sweep], np.array([one.correction for one in sweep])
    under, past = 0, 1 + max(length_cap(setup.row) for setup in setups)
    while past - under > 1:
        means = np.unique(np.linspace(under + 1, past - 1, max(_MEANS_TRIED_AT_ONCE // len(sweep), 3)).astype(int))
        peaks = judge.estimate(setups * len(means), **{MEAN_LENGTH: means.repeat(len(sweep))}).peak
        fits = (peaks.reshape(len(means), -1) + corrections <= margin_limit(judge.device.capacity_mib)).all(axis=1)
        under, past = int(means[fits].max(initial=under)), int(means[~fits].min(initial=past))
    return under or None


def _changes(judge: Judge, judged: Judgement) -> list[Change]:
    """A change that is approved is always preferred. An approved launch needs one only if its cures undo that."""
    if is_approved(judged):
        needed = cures(judged.setup.launch, judged.setup.model)
        if not needed or all(map(is_approved, judge.judge(judge.spec.launches(needed)))):
            return []
    approved = [] if judge.spec.unseen else suggestions(judge, judged, is_approved)
    if approved or seems_to_fit(judged) or (judged.verdict != CANNOT_VOUCH and judged.rule != FLOOR):
        return approved
    return suggestions(judge, judged, seems_to_fit)


def _described(judge: Judge, change: Change, mean: float | None) -> dict[str, Any]:
    worst = worst_of(judge.judge(judge.spec.launches(change)))
    return {
        "overrides": as_overrides(change),
        "peak_mib": _shown_peaks(judge, [worst], mean)[0],
        "verdict": worst.verdict,
        "peak_at_caps_mib": worst.peak_at_caps,
    }


def _caveats(judge: Judge, judged: Judgement, mean: float | None) -> Iterator[str]:
    yield from (f"Left out: {plural(count, 'run')} of yours {why}." for why, count in judge.own.left_out.items())
    if mean and mean > (cap := length_cap(judged.setup.row)):
        yield f"The mean of {mean:,g} tokens is past the caps, so it was taken to be their sum, {cap:,}."
    if judged.rule != CEILING:
        yield from caveats_of(judged.setup, judge.estimator)
