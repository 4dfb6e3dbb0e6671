"""The 14 baselines that RLVRAMBench published as rules and formulas. A formula gives MiB on one GPU."""

from collections.abc import Callable

import numpy as np

from rlvrambench.errors import SuiteError
from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin.quantities import Quantities, column
from rlvrambench.states import FAILURE, STATES, WITHIN, Floats
from rlvrambench.suite.columns import KEY, MEASURED_PEAK, OBSERVED, SOURCE
from rlvrambench.suite.tasks import Predictor, Task

_OVERHEAD_MIB = 1024


def always_approve(task: Task) -> list[str]:
    """Approve every run."""
    return [STATES[WITHIN]] * len(task.targets)


def always_reject(task: Task) -> list[str]:
    """Expect every run to fail."""
    return [STATES[FAILURE]] * len(task.targets)


def source_label(task: Task) -> list[str]:
    """Copy the label of each query's matched source."""
    if (task.targets[SOURCE] == "").any():
        raise SuiteError(f"it needs a {SOURCE} for every query in queries.csv")
    labels = dict(zip(task.sources[KEY], task.sources[OBSERVED], strict=True))
    return [labels[source] for source in task.targets[SOURCE]]


def _zero2(t: Quantities) -> Floats:
    """DeepSpeed's ZeRO-2 estimate for full training."""
    return (2 * t.P + np.where(t.optimizer_offload, 0, np.floor(18 * t.P / t.G))) / MIB


def _zero3(t: Quantities, trained: Floats, largest_unit: Floats) -> Floats:
    """DeepSpeed's ZeRO-3 estimate, from the parameters that are trained and the most that are gathered at once."""
    bytes_per_parameter = np.select([t.parameter_offload, t.optimizer_offload], [0, 2], 18)
    return np.asarray((4 * largest_unit + np.floor(bytes_per_parameter * trained / t.G)) / MIB)


def _zero3_full(t: Quantities) -> Floats:
    return _zero3(t, t.P, t.U)


def _zero3_lora(t: Quantities) -> Floats:
    """The adapters, and the frozen bf16 weights: their shard or, if they are offloaded, their largest unit."""
    adapters = _zero3(t, t.A, np.floor(t.A / t.L))
    return adapters + np.where(t.parameter_offload, 2 * t.U, 2 * t.P / t.G) / MIB


def _share(t: Quantities) -> Floats:
    return t.reservation


def _batch(t: Quantities) -> Floats:
    """The activations and logits of a micro-batch whose sequences all fill their cap."""
    return t.activations(t.b * t.S) + t.logits(t.b * t.S)


def _sum_of(*formulas: Callable[[Quantities], Floats]) -> Predictor:
    return lambda task: sum(formula(Quantities(task.targets)) for formula in formulas)


ds2_full = _sum_of(_zero2)
ds2_full_share = _sum_of(_zero2, _share)
ds3_full = _sum_of(_zero3_full)
ds3_full_share = _sum_of(_zero3_full, _share)
ds3_full_batch = _sum_of(_zero3_full, _share, _batch)
ds3_lora = _sum_of(_zero3_lora)
ds3_lora_share = _sum_of(_zero3_lora, _share)
ds3_lora_batch = _sum_of(_zero3_lora, _share, _batch)


def _largest_stage(t: Quantities, weight_bytes: int) -> Floats:
    trainer = (weight_bytes * t.P + 8 * t.A) / t.G / MIB + t.adam
    gather = 4 * t.U / MIB
    kept = np.where(t.free_cache_engine, 0, t.reservation)
    generation = t.reservation + np.where(t.parameter_offload, t.adam, trainer)
    actor_update = trainer + gather + _batch(t) + kept
    logprob = trainer + gather + t.logits(t.c * t.S) + kept
    weight_sync = t.reservation + trainer + 2 * t.T / MIB
    return np.asarray(np.max([generation, actor_update, logprob, weight_sync], axis=0))


def analytic_bf16(task: Task) -> Floats:
    """The largest of four stage budgets at 2 bytes a weight, plus a fixed overhead."""
    return _largest_stage(Quantities(task.targets), weight_bytes=2) + _OVERHEAD_MIB


def analytic_fp32_master(task: Task) -> Floats:
    """The same at 4 bytes a weight."""
    return _largest_stage(Quantities(task.targets), weight_bytes=4) + _OVERHEAD_MIB


def calibrated_bf16(task: Task) -> Floats:
    """The 2-byte budget, with its mean error on the completed sources as the overhead."""
    completed = task.sources[task.sources[MEASURED_PEAK].notna()]
    errors = column(completed, MEASURED_PEAK) - _largest_stage(Quantities(completed), weight_bytes=2)
    overhead = errors.mean() if len(errors) else _OVERHEAD_MIB
    return np.maximum(_largest_stage(Quantities(task.targets), weight_bytes=2) + overhead, 0)
