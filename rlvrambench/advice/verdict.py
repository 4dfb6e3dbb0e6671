"""The answer for one run, and the smallest changes that would be approved."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.advice.limits import Limits
from rlvrambench.advice.models import find_model
from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike
from rlvrambench.predictors.builtin import stage_model
from rlvrambench.predictors.builtin.stage_model import STAGES, StageModel
from rlvrambench.predictors.builtin.staged.budget import tokens_per_sequence
from rlvrambench.predictors.builtin.staged.estimate import Estimate
from rlvrambench.predictors.builtin.terms import Terms, column
from rlvrambench.states import DEFAULT_MARGIN_MIB, FAILURE, STATES, WITHIN
from rlvrambench.suite.architectures import LORA_RANK
from rlvrambench.suite.columns import KEY, MEASURED_PEAK
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.locations import BUNDLED
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.suite.tasks import configurations_of, known_models, with_outcomes
from rlvrambench.verl import old_keys as keys
from rlvrambench.verl.overrides import Launch, Overrides, read_overrides
from rlvrambench.version import FORMAT_VERSION

CANNOT_VOUCH = "cannot_vouch"
DEVICE_RANGE_MIB = (4096, 2**20)

_MEASURED_RECIPE: dict[str, Any] = {"algorithm": "grpo", "adaptation": "lora", "rollout_tp_size": 1}
_SHOWN_SETTINGS = (
    "model_id",
    "device_capacity_mib",
    "gpu_count",
    "vllm_gpu_memory_utilization",
    "actor_micro_batch",
    "parameter_offload",
    "free_cache_engine",
)


@dataclass(frozen=True)
class Advice:
    """The result of `advise`, under its JSON names. Sizes are MiB on one GPU."""

    verdict: str  # a label, or cannot_vouch
    reasons: list[str]
    model: str
    parameters: int
    peak_mib: float
    peak_range_mib: list[float]  # 95%
    device_mib: float
    margin_limit_mib: float
    headroom_mib: float  # below the margin limit
    limiting_stage: str
    nearest_run: dict[str, Any]
    suggestions: list[dict[str, Any]]  # each: overrides, peak_mib
    caveats: list[str]
    assumed: dict[str, Any]
    ignored: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def advise(
    overrides: Overrides,
    *,
    device_mib: float,
    model_config: PathLike | None = None,
    data: SuiteLike | None = None,
) -> Advice:
    """Say whether a VERL run fits on GPUs of `device_mib` each.

    `overrides` is a launch command, a list of 'key=value' or a mapping. `data` adds a lab's own measurements.
    """
    low, high = DEVICE_RANGE_MIB
    if not isinstance(device_mib, int | float | np.integer) or not low <= device_mib <= high:
        raise RlvrambenchError(f"the device size is in MiB, from {low:,} to {high:,}: a 40 GB A100 has 40960")
    launch, own = read_overrides(overrides), [] if data is None else [resolve(data)]
    name, shape, caveats = find_model(launch.given.get(keys.MODEL), model_config, known_models(*own))
    adviser = _Adviser(_fit(*own) if own else _fit_bundled(), shape, float(device_mib))
    values, frame = launch.values(), adviser.frame([launch])
    estimate = adviser.model.estimate(frame)
    peak, reach, limit = (
        float(estimate.peak[0]),
        1.96 * float(estimate.spread[0]),
        device_mib - DEFAULT_MARGIN_MIB,
    )

    unmeasured = adviser.limits.refusals(values, shape["parameters"])
    verdict = CANNOT_VOUCH if unmeasured else STATES[estimate.states[0]]
    if adviser.model.device_of(frame)[0] == len(adviser.model.devices):
        caveats.append(
            f"No run was measured on a device of {device_mib:,.0f} MiB, so the estimate is cautious: "
            "it assumes that training memory is still held when vLLM wakes."
        )
    caveats += adviser.limits.caveats(values, shape["parameters"])
    caveats += [f"{override} changes memory in a way that is not estimated." for override in launch.unmodelled]
    return Advice(
        verdict=verdict,
        reasons=unmeasured or [_reason(estimate, frame)],
        model=name,
        parameters=shape["parameters"],
        peak_mib=peak,
        peak_range_mib=[max(peak - reach, 0.0), peak + reach],
        device_mib=float(device_mib),
        margin_limit_mib=float(limit),
        headroom_mib=float(limit - peak),
        limiting_stage=STAGES[estimate.stage[0]],
        nearest_run=_nearest_run(adviser.model.sources, frame),
        suggestions=[] if unmeasured or verdict == STATES[WITHIN] else adviser.smallest_changes(launch),
        caveats=[*caveats, adviser.limits.horizon()],
        assumed=launch.assumed(),
        ignored=launch.ignored,
    )


def _fit(*own: Suite) -> StageModel:
    """stage_model on every bundled run, and on those of a lab's runs that follow the measured recipe."""
    frames = []
    for suite in (*map(resolve, BUNDLED), *own):
        frame = with_outcomes(suite, configurations_of(suite)).assign(suite=suite.name)
        for name, value in _MEASURED_RECIPE.items():
            if name in frame:
                text = frame[name].map(lambda cell: str(cell).casefold())
                frame = frame[text.isin([str(value), f"{value}.0", "", "nan"])]
        frames.append(frame.assign(**_MEASURED_RECIPE))
        try:
            stage_model.budget(frame)
        except SuiteError as error:
            raise SuiteError(f"cannot learn from {suite.name}: {error}") from None
    runs = pd.concat([frame for frame in frames if len(frame)], ignore_index=True)
    return StageModel(runs.drop_duplicates([KEY, "observed_state", MEASURED_PEAK]))  # the suites share runs


_fit_bundled = cache(_fit)


class _Adviser:
    """Estimates for launches of one model on one device."""

    def __init__(self, model: StageModel, shape: dict[str, Any], device_mib: float) -> None:
        self.model, self.shape, self.device_mib = model, shape, device_mib
        self.limits = Limits(model.sources)

    def frame(self, launches: list[Launch]) -> pd.DataFrame:
        return pd.DataFrame([self._settings(launch.values()) for launch in launches])

    def _settings(self, values: dict[str, Any]) -> dict[str, Any]:
        row = {key.column: values[name] for name, key in keys.KEYS.items() if key.column} | self.shape
        rank = values[keys.LORA_RANK]
        row["gpu_count"] *= values[keys.NODES]
        row["adaptation"] = "lora" if rank else "full"
        row["lora_r64_parameters"] = row["lora_r64_parameters"] * rank / LORA_RANK if rank else row["parameters"]
        if values[keys.DYNAMIC_BATCH]:  # as many sequences as fill the token budget
            tokens = tokens_per_sequence(np.array([values[keys.PROMPT] + values[keys.RESPONSE]]))
            for name in (keys.MICRO_BATCH, *keys.SCORING_BATCHES):
                row[keys.KEYS[name].column] = values[keys.TOKEN_BUDGET] / tokens[0]
        return row | {"device_capacity_mib": self.device_mib}

    def smallest_changes(self, launch: Launch) -> list[dict[str, Any]]:
        """For each way that changes the fewest keys, its gentlest values that are approved."""
        levers = self._levers(launch)
        for size in range(1, len(levers) + 1):
            ways = (self._gentlest(launch, {n: levers[n] for n in names}) for names in combinations(levers, size))
            if found := [way for way in ways if way]:
                return found[:3]
        return []

    def _levers(self, launch: Launch) -> dict[str, list[Any]]:
        """The values to try for each key, gentlest first. More GPUs come last, since they cost most."""
        values = launch.values()
        # A share barely above the weights leaves vLLM next to no cache, so none such is suggested.
        floor = max(float(stage_model.least_share(self.frame([launch]))[0]) + 0.05, self.limits.shares.min())
        shares = [n / 100 for n in range(math.ceil(round(100 * floor, 6)), 91) if n / 100 != values[keys.SHARE]]
        batch = keys.TOKEN_BUDGET if values[keys.DYNAMIC_BATCH] else keys.MICRO_BATCH
        smallest = values[keys.PROMPT] + values[keys.RESPONSE] if values[keys.DYNAMIC_BATCH] else 1
        levers: dict[str, list[Any]] = {
            keys.SHARE: sorted(shares, key=lambda share: abs(share - values[keys.SHARE])),
            keys.OFFLOAD: [] if values[keys.OFFLOAD] else [True],
            keys.FREE_CACHE: [] if values[keys.FREE_CACHE] else [True],
            batch: [values[batch] >> n for n in range(1, 6) if values[batch] >> n >= smallest],
            keys.GPUS: [count for count in (2, 4, 8) if count > values[keys.GPUS]],
        }
        return {name: options for name, options in levers.items() if options}

    def _gentlest(self, launch: Launch, levers: dict[str, list[Any]]) -> dict[str, Any] | None:
        names = list(reversed(levers))  # so that the costliest lever varies slowest
        changes = [dict(zip(names, picks, strict=True)) for picks in product(*(levers[n] for n in names))]
        launches = [replace(launch, given=launch.given | change) for change in changes]
        estimate = self.model.estimate(self.frame(launches))
        for place in np.flatnonzero(estimate.states == WITHIN):
            if not self.limits.refusals(launches[place].values(), self.shape["parameters"]):
                overrides = [f"{name}={changes[place][name]}" for name in levers]
                return {"overrides": overrides, "peak_mib": float(estimate.peak[place])}
        return None


def _reason(estimate: Estimate, frame: pd.DataFrame) -> str:
    t, peak = Terms(frame), estimate.peak[0]
    if estimate.starved[0]:
        return f"vLLM cannot load the model: its share must be above {stage_model.least_share(frame)[0]:.2f}."
    if estimate.states[0] == WITHIN:
        return f"The estimated peak leaves the margin of {DEFAULT_MARGIN_MIB:,} MiB free."
    if peak > t.C[0]:
        return f"The estimated peak is {peak - t.C[0]:,.0f} MiB more than the device has."
    where = "cuts into the margin" if peak > t.M[0] else "would fit, but is too uncertain to approve"
    return f"The estimated peak {where}; the chance of a memory failure is {estimate.probabilities[0, FAILURE]:.0%}."


def _nearest_run(sources: pd.DataFrame, frame: pd.DataFrame) -> dict[str, Any]:
    def place(runs: pd.DataFrame) -> Any:
        t = Terms(runs)
        steps = column(runs, "total_training_steps")
        ratios = [8 * np.log(t.C), 6 * np.log(t.P), 2 * np.log(t.G), np.log(t.b) / 2, np.log(t.S) / 4]
        switches = [2 * t.parameter_offload, 2 * t.free_cache_engine]
        return np.column_stack([*ratios, *switches, 10 * t["vllm_gpu_memory_utilization"], np.log(steps) / 50])

    run = sources.iloc[[np.abs(place(sources) - place(frame)).sum(axis=1).argmin()]].to_dict("records")[0]
    names = ("suite", KEY, *_SHOWN_SETTINGS, "observed_state", MEASURED_PEAK)
    return {name: None if pd.isna(run[name]) else run[name] for name in names}
