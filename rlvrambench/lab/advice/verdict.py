"""The answer for one run."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike
from rlvrambench.lab.advice.caveats import caveats_of
from rlvrambench.lab.advice.devices import choose_device
from rlvrambench.lab.advice.judge import APPROVED, AT_CAPS, CANNOT_VOUCH, Judge, Judgement, worst_of
from rlvrambench.lab.advice.limits import unrecordable
from rlvrambench.lab.advice.sources import nearest_run, stacked
from rlvrambench.lab.advice.suggestions import Change, is_approved, pins, seems_to_fit, suggestions, with_cures
from rlvrambench.lab.importing.suite import own_suite
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import assumed_values, length_cap
from rlvrambench.lab.verl.launch import Overrides, as_overrides, read_spec
from rlvrambench.lab.verl.start_rules import start_errors
from rlvrambench.predictors.builtin.stage_model_2 import STAGES
from rlvrambench.predictors.builtin.staged.runs import KNOWN_MEAN
from rlvrambench.states import DEFAULT_MARGIN_MIB, FAILURE, WITHIN, margin_limit
from rlvrambench.suite.columns import CAPACITY
from rlvrambench.suite.suite import SuiteLike
from rlvrambench.version import FORMAT_VERSION

WELL_UNDER, NEAR, OVER = "well_under", "near", "over"

NEAR_FROM = 0.85  # of the capacity
_SPREADS_IN_RANGE = 1.96

# The second step is the first with the optimizer's state in place. Nothing is saved, resumed or sent to a tracker.
_TRIAL = {
    keys.STEPS: 2,
    "trainer.val_before_train": False,
    "trainer.test_freq": -1,
    "trainer.save_freq": -1,
    "trainer.resume_mode": "disable",
    "trainer.logger": "[console]",
    "trainer.default_local_dir": "rlvrambench-trial",
}


@dataclass(frozen=True)
class Advice:
    """The result of `advise`, under its JSON names. Sizes are MiB on one GPU. Of a sweep, it is the worst launch's.

    Attributes:
        verdict: A label, or cannot_vouch.
        reasons: Why, as sentences.
        model: The model's id, or the path that it was found by.
        parameters: Its size.
        peak_mib: The estimated peak, at `mean_tokens` or else with sequences as short as the measured ones.
        peak_range_mib: Its 95% range.
        device_mib: The GPU's capacity.
        margin_limit_mib: The capacity less the margin.
        headroom_mib: How far the peak is below that limit.
        limiting_stage: The stage with the peak, or vllm_start if vLLM's share is too small to start in.
        nearest_run: The most similar measured run.
        suggestions: Changes that make it start and fit: their `overrides`, and the `peak_mib` and `verdict` they give.
        caveats: Lesser departures from the measured runs, as sentences; first one for each of `pins`.
        assumed: The value of each key that the answer rests on and that was not given.
        ignored: The given keys that are harmless or at a usual value.
        outlook: Whether the estimate is well_under, near or over the capacity, whatever the verdict.
        gpu: The GPU's name, or None if only its size was given.
        gpu_count: The GPUs on all nodes.
        model_found_by: What the model's shapes were found by: its id, the name in its path, or its config.
        model_source: That, as a sentence.
        stages: Each stage's peak.
        parts: What the limiting stage's peak is made of, largest first.
        least_share: The smallest share in which vLLM can start.
        pins: The overrides without which an earlier release's defaults would undo the approval.
        nearest_approved: For a cannot_vouch that needs no suggestion, the least change that would be approved.
        sweep: For each launch of a sweep, its `overrides`, `peak_mib` and `verdict`.
        start_errors: The rules of VERL's that it breaks. Each has a `message`, and the `overrides` that cure it.
        peak_at_caps_mib: The estimated peak if every sequence fills its caps.
        max_mean_tokens: The largest `mean_tokens` that would be approved, up to the caps; None if none would.
        trial: For cannot_vouch, the overrides of a short run to record; else None.
        mean_tokens: The mean length that was given, or None.
    """

    verdict: str
    reasons: list[str]
    model: str
    parameters: int
    peak_mib: float
    peak_range_mib: list[float]
    device_mib: float
    margin_limit_mib: float
    headroom_mib: float
    limiting_stage: str
    nearest_run: dict[str, Any]
    suggestions: list[dict[str, Any]]
    caveats: list[str]
    assumed: dict[str, Any]
    ignored: list[str]
    outlook: str
    gpu: str | None
    gpu_count: int
    model_found_by: str
    model_source: str
    stages: dict[str, float]
    parts: dict[str, float]
    least_share: float
    pins: list[str]
    nearest_approved: dict[str, Any] | None
    sweep: list[dict[str, Any]]
    start_errors: list[dict[str, Any]]
    peak_at_caps_mib: float
    max_mean_tokens: int | None
    trial: list[str] | None
    mean_tokens: float | None

    def to_dict(self) -> dict[str, Any]:
        """Put the advice as `--format json` prints it.

        Returns:
            Every attribute, and `format_version`.
        """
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
        mean_tokens: The mean of prompt plus response. Without it, an approval holds for sequences that fill their caps.

    Returns:
        The advice.

    Raises:
        RlvrambenchError: The launch, the device, the model, the mean or the lab's runs cannot be read.
    """
    device, mean = choose_device(gpu, device_mib), _checked_mean(mean_tokens)
    judge = Judge(read_spec(overrides), device, model_config, None if data is None else own_suite(data), mean)
    sweep = judge.answers(judge.launches)
    judged = worst_of(sweep)
    estimate, place = judged.estimate, judged.place

    limit = margin_limit(device.capacity_mib)
    reach = _SPREADS_IN_RANGE * float(estimate.spread[place])
    stage = STAGES[estimate.stage[place]]
    peak_at_caps = float(judged.estimate_with({KNOWN_MEAN: AT_CAPS}).peak[0])
    max_mean = judge.max_mean_tokens()
    pinned = pins(judge, judge.launches) if judged.verdict == APPROVED else {}
    changes, nearest_approved = _changes(judge, judged, limit)
    return Advice(
        verdict=judged.verdict,
        reasons=_reasons(judged, limit, peak_at_caps),
        model=judged.model.id,
        parameters=judged.model.shape["parameters"],
        peak_mib=judged.peak,
        peak_range_mib=[max(judged.peak - reach, 0.0), judged.peak + reach],
        device_mib=device.capacity_mib,
        margin_limit_mib=limit,
        headroom_mib=limit - judged.peak,
        limiting_stage=stage,
        nearest_run=nearest_run(stacked([judged.own.frame, judged.own.fitted.sources]), judged.row),
        suggestions=changes,
        caveats=[*_on_pins(pinned), *caveats_of(judge, judged)],
        assumed=assumed_values(judged.launch, judged.values),
        ignored=sorted([*judged.launch.harmless, *judged.launch.tolerated]),
        outlook=_outlook(judged, limit),
        gpu=device.name,
        gpu_count=judged.row["gpu_count"],
        model_found_by=judged.model.found_by,
        model_source=judged.model.source,
        stages=dict(zip(STAGES, estimate.stage_peaks[place].tolist(), strict=True)),
        parts=_parts(judged, stage),
        least_share=judged.least_share,
        pins=as_overrides(pinned),
        nearest_approved=nearest_approved,
        sweep=[
            {"overrides": as_overrides(one.launch.swept), "peak_mib": one.peak, "verdict": one.verdict}
            for one in sweep
            if one.launch.swept
        ],
        start_errors=_start_errors(judge),
        peak_at_caps_mib=peak_at_caps,
        max_mean_tokens=max_mean,
        trial=as_overrides((with_cures(judge, {}) or {}) | _TRIAL) if judged.verdict == CANNOT_VOUCH else None,
        mean_tokens=None if mean == AT_CAPS else mean,
    )


def _checked_mean(mean_tokens: float | None) -> float:
    if mean_tokens is None:
        return AT_CAPS
    if isinstance(mean_tokens, bool) or not isinstance(mean_tokens, Real) or not 1 <= float(mean_tokens) < math.inf:
        raise RlvrambenchError("the mean of prompt plus response is a number of tokens, 1 or more")
    return float(mean_tokens)


def _start_errors(judge: Judge) -> list[dict[str, Any]]:
    """Those of every launch of a sweep, each once."""
    each = (start_errors(launch, judge.model_of(launch).max_position_embeddings) for launch in judge.launches)
    return list({error.message: error.to_dict() for errors in each for error in errors}.values())


def _changes(judge: Judge, judged: Judgement, limit: float) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """The suggestions, and the nearest approved launch. A change that can be vouched for is always preferred."""
    if judged.verdict == APPROVED:
        cures = with_cures(judge, {})
        if not cures or all(map(is_approved, judge.judge(judge.spec.launches(cures)))):
            return [], None
    approved = suggestions(judge, judged.launch, is_approved)
    if judged.verdict != CANNOT_VOUCH:
        return approved, None
    if judged.share_too_small or judged.peak > limit:
        return approved or suggestions(judge, judged.launch, seems_to_fit), None
    return [], approved[0] if approved else None


def _outlook(judged: Judgement, limit: float) -> str:
    capacity = judged.row[CAPACITY]
    if judged.share_too_small or judged.peak > capacity:
        return OVER
    return WELL_UNDER if judged.peak <= min(NEAR_FROM * capacity, limit) else NEAR


def _reasons(judged: Judgement, limit: float, peak_at_caps: float) -> list[str]:
    at_start = [_why_vllm_cannot_start(judged)] if judged.share_too_small else []
    lighter_run = [judged.objection.reason] if judged.objection.best_state != WITHIN else []
    no_record = unrecordable(judged.unvouched, judged.launch) if judged.verdict == CANNOT_VOUCH else ()
    return [*at_start, *lighter_run, *no_record, *judged.obstacles] or [_on_peak(judged, limit, peak_at_caps)]


def _on_peak(judged: Judgement, limit: float, peak_at_caps: float) -> str:
    if judged.verdict == APPROVED:
        return f"The estimated peak leaves the margin of {DEFAULT_MARGIN_MIB:,} MiB free."
    if judged.state == WITHIN:
        how = "is past the limit" if peak_at_caps > limit else "is too uncertain to approve"
        return f"It fits only if sequences are shorter than their caps: at the caps, the estimated peak {how}."
    if (excess := judged.peak - judged.row[CAPACITY]) > 0:
        return f"The estimated peak is {excess:,.0f} MiB more than the device has."
    where = "cuts into the margin" if judged.peak > limit else "would fit, but is too uncertain to approve"
    risk = judged.estimate.probabilities[judged.place, FAILURE]
    return f"The estimated peak {where}; the chance of a memory failure is {risk:.0%}."


def _why_vllm_cannot_start(judged: Judgement) -> str:
    least, length = math.ceil(100 * judged.least_share) / 100, judged.values[keys.MODEL_LENGTH]
    is_unset = keys.MODEL_LENGTH not in judged.launch.given and length > length_cap(judged.row)
    return (
        f"vLLM cannot start: it needs a share of {least:.2f} for its weights, its own work and one sequence of "
        f"{length:,} tokens{', which is what an unset max_model_len means from VERL 0.7.1' if is_unset else ''}."
    )


def _on_pins(pins: Change) -> list[str]:
    sentences = []
    for name, override in zip(pins, as_overrides(pins), strict=True):
        release, default = keys.EARLIER_DEFAULTS[name]
        sentences.append(
            f"With the default of VERL up to {release} ({default}) it would not be approved: pin {override}"
        )
    return sentences


def _parts(judged: Judgement, stage: str) -> dict[str, float]:
    sizes = {name: float(of_each[judged.place]) for name, of_each in judged.estimate.parts[stage].items()}
    return {name: sizes[name] for name in sorted(sizes, key=sizes.__getitem__, reverse=True) if sizes[name]}
