"""The 14 baselines that RLVRAMBench published, from their formulas."""

from collections.abc import Callable

import numpy as np

from rlvrambench.errors import SuiteError
from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin.terms import Terms, column
from rlvrambench.states import Floats
from rlvrambench.suite.columns import KEY, MEASURED_PEAK, OBSERVED, SOURCE
from rlvrambench.suite.tasks import Predictor, Task

Term = Callable[[Terms], Floats]

OVERHEAD_MIB = 1024


def always(state: str) -> Predictor:
    """Make a predictor with one answer.

    Args:
        state: The label that it gives.

    Returns:
        The predictor.
    """
    return lambda task: [state] * len(task.targets)


def source_label(task: Task) -> list[str]:
    """Copy the label of each query's matched source.

    Args:
        task: The task.

    Returns:
        One label for each target.
    """
    if (task.targets[SOURCE] == "").any():
        raise SuiteError(f"it needs a {SOURCE} for every query in queries.csv")
    states = dict(zip(task.sources[KEY], task.sources[OBSERVED], strict=True))
    return [states[source] for source in task.targets[SOURCE]]


def total(*terms: Term) -> Predictor:
    """Make a predictor whose peak is a sum.

    Args:
        *terms: The functions to add up.

    Returns:
        The predictor.
    """
    return lambda task: sum(term(Terms(task.targets)) for term in terms)


def _zero3_bytes(t: Terms, trained: Floats, largest: Floats) -> Floats:
    per_parameter = np.select([t.parameter_offload, t.optimizer_offload], [0, 2], 18)
    return np.asarray(4 * largest + np.floor(per_parameter * trained / t.G))


def ds3_full(t: Terms) -> Floats:
    """Estimate full training as DeepSpeed does for ZeRO-3.

    Args:
        t: The runs.

    Returns:
        MiB on one GPU.
    """
    return _zero3_bytes(t, t.P, t.U) / MIB


def ds3_lora(t: Terms) -> Floats:
    """Estimate the adapters alone as DeepSpeed does for ZeRO-3.

    Args:
        t: The runs.

    Returns:
        MiB on one GPU.
    """
    return _zero3_bytes(t, t.A, np.floor(t.A / t.L)) / MIB


def frozen_base(t: Terms) -> Floats:
    """Size the frozen bf16 weights: their shard or, if they are offloaded, their largest unit.

    Args:
        t: The runs.

    Returns:
        MiB on one GPU.
    """
    return np.where(t.parameter_offload, 2 * t.U, 2 * t.P / t.G) / MIB


def ds2_full(t: Terms) -> Floats:
    """Estimate full training as DeepSpeed does for ZeRO-2.

    Args:
        t: The runs.

    Returns:
        MiB on one GPU.
    """
    return (2 * t.P + np.where(t.optimizer_offload, 0, np.floor(18 * t.P / t.G))) / MIB


def reservation(t: Terms) -> Floats:
    """Size vLLM's share of the device.

    Args:
        t: The runs.

    Returns:
        MiB on one GPU.
    """
    return t.reservation


def activations(t: Terms) -> Floats:
    """Size the activations and logits of a micro-batch whose sequences all fill their cap.

    Args:
        t: The runs.

    Returns:
        MiB on one GPU.
    """
    return t.activations(t.b * t.S) + t.logits(t.b * t.S)


def _largest_stage(t: Terms, weight_bytes: int) -> Floats:
    trainer = (weight_bytes * t.P + 8 * t.A) / t.G / MIB + t.adam
    gather = 4 * t.U / MIB
    kept = np.where(t.free_cache_engine, 0, t.reservation)
    generation = t.reservation + np.where(t.parameter_offload, t.adam, trainer)
    actor_update = trainer + gather + activations(t) + kept
    logprob = trainer + gather + t.logits(t.c * t.S) + kept
    weight_sync = t.reservation + trainer + 2 * t.T / MIB
    return np.asarray(np.max([generation, actor_update, logprob, weight_sync], axis=0))


def analytic(weight_bytes: int) -> Predictor:
    """Make a predictor whose peak is the largest of four stage budgets, plus a fixed overhead.

    Args:
        weight_bytes: The bytes of one of the trainer's weights.

    Returns:
        The predictor.
    """
    return total(lambda t: _largest_stage(t, weight_bytes) + OVERHEAD_MIB)


def calibrated_bf16(task: Task) -> Floats:
    """Take the 2-byte budget, with its mean error on the completed sources as the overhead.

    Args:
        task: The task.

    Returns:
        Each target's peak, in MiB.
    """
    completed = task.sources[task.sources[MEASURED_PEAK].notna()]
    errors = column(completed, MEASURED_PEAK) - _largest_stage(Terms(completed), 2)
    overhead = errors.mean() if len(errors) else OVERHEAD_MIB
    return np.maximum(_largest_stage(Terms(task.targets), 2) + overhead, 0)
