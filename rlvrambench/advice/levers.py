"""What a user can change to make a launch fit, without changing what it trains.

A *change* is values by VERL's key. A *lever* is a list of changes to the same keys, gentlest first.
"""

import math
from typing import Any

from rlvrambench.advice.judge import Judgement
from rlvrambench.advice.rows import has_critic, length_of
from rlvrambench.verl import keys
from rlvrambench.verl.keys import Batching

Change = dict[str, Any]
Lever = list[Change]

CACHE_ROOM = 0.05  # of the capacity: a share barely above the least leaves vLLM next to no cache
HIGHEST_SHARE = 0.9
_LARGEST_MICRO_BATCH = 64


def repairs(judged: Judgement) -> Change:
    """Undo the departures from the measured runs that alter only how a launch is run.

    Args:
        judged: The launch.

    Returns:
        The change, which is empty if there are none.
    """
    values, change = judged.values, {}
    measured = {keys.TENSOR_PARALLEL: 1, keys.REMOVE_PADDING: True, keys.CHECKPOINTING: True}
    for name, value in measured.items():
        if values[name] != value:
            change[name] = value
    if values[keys.LORA_RANK] and values[keys.LAYERED_SUMMON]:
        change |= _loading_weights(judged)
    return change


def measured_levers(judged: Judgement) -> list[Lever]:
    """List the levers that can lead to an approval, but for the share.

    Args:
        judged: The launch.

    Returns:
        Those that it has left to pull, cheapest first.
    """
    values, length = judged.values, length_of(judged.row)
    is_lora = values[keys.LORA_RANK] > 0
    sequences = keys.KEYS[keys.SEQUENCES].default
    can_shorten = values[keys.MODEL_LENGTH] > length or keys.MODEL_LENGTH not in judged.launch.given
    levers = [
        [{keys.MODEL_LENGTH: length}] if can_shorten else [],
        [change | _loading_weights(judged) for change in _switching_on(judged, keys.LAYERED_SUMMON) if is_lora],
        [{keys.SEQUENCES: sequences}] if values[keys.SEQUENCES] > sequences else [],
        _switching_on(judged, keys.OFFLOAD),
        _switching_on(judged, keys.FREE_CACHE),
        _smaller_batches(judged),
        [{keys.GPUS: count} for count in (2, 4, 8) if count > values[keys.GPUS]],
    ]
    return [lever for lever in levers if lever]


def unmeasured_levers(judged: Judgement) -> list[Lever]:
    """List the levers that lower the estimate, but that no measured run has used.

    Args:
        judged: The launch.

    Returns:
        Those that it has left to pull, cheapest first.
    """
    values = judged.values
    trains_in_full, gpus = values[keys.LORA_RANK] == 0, values[keys.GPUS]
    heads = judged.row["attention_heads"]
    sizes = [size for size in (2, 4, 8) if size > values[keys.TENSOR_PARALLEL] and gpus % size == heads % size == 0]
    levers = [
        _switching_on(judged, keys.OPTIMIZER_OFFLOAD) if trains_in_full else [],
        _offloading_critic(judged) if has_critic(values) else [],
        [{keys.TENSOR_PARALLEL: size} for size in sizes],
        [{keys.NODES: values[keys.NODES] * factor} for factor in (2, 4, 8)],
    ]
    return [lever for lever in levers if lever]


def share_lever(judged: Judgement, least_share: float, lowest_measured: float) -> Lever:
    """List the shares to try.

    Args:
        judged: The launch.
        least_share: The smallest share in which vLLM can start, once the other levers are pulled.
        lowest_measured: The lowest share of a measured run.

    Returns:
        The shares that leave vLLM a cache, from the launch's own down to the lowest; or that one, if it is higher.
    """
    own = judged.values[keys.SHARE]
    floor = max(least_share + CACHE_ROOM, min(lowest_measured, own) if own < least_share else lowest_measured)
    lowest = math.ceil(round(100 * floor, 6))
    highest = min(max(math.ceil(round(100 * own, 6)) - 1, lowest), round(100 * HIGHEST_SHARE))
    return [{keys.SHARE: percent / 100} for percent in range(highest, lowest - 1, -1) if percent / 100 != own]


def _switching_on(judged: Judgement, name: str) -> Lever:
    return [] if judged.values[name] else [{name: True}]


def _loading_weights(judged: Judgement) -> Change:
    """layered_summon sends only the adapters, so vLLM must load the rest itself."""
    return {keys.LOAD_FORMAT: "safetensors"} if "dummy" in judged.values[keys.LOAD_FORMAT] else {}


def _offloading_critic(judged: Judgement) -> Lever:
    given = [*judged.launch.given, *judged.launch.tolerated]
    is_older = any(name.startswith(keys.OLDER_CRITIC_FSDP) for name in given)
    section = keys.OLDER_CRITIC_FSDP if is_older else keys.CRITIC_FSDP
    names = [f"{section}.{leaf}" for leaf in ("param_offload", "optimizer_offload")]
    change = {name: True for name in names if not judged.values[name]}
    return [change] if change else []


def _smaller_batches(judged: Judgement) -> Lever:
    """Halve a cap on the batches of every pass, again and again, so that the largest shrinks first."""
    length = length_of(judged.row)
    cap = max(_batch_tokens(judged, batching, length) for batching in keys.PASSES)
    lever: Lever = []
    while cap > length:
        cap = max(cap // 2, length)
        change: Change = {}
        for batching in keys.PASSES:
            if _batch_tokens(judged, batching, length) > cap:
                change |= _batch_within(judged, batching, cap, length)
        if change and change not in lever:
            lever.append(change)
    return lever


def _batch_tokens(judged: Judgement, batching: Batching, length: int) -> int:
    values = judged.values
    return int(values[batching.tokens] if values[batching.dynamic] else values[batching.per_gpu] * length)


def _batch_within(judged: Judgement, batching: Batching, cap: int, length: int) -> Change:
    """The change that brings one pass under a cap. A log-prob pass that follows the actor's size needs none."""
    values, given = judged.values, judged.launch.given
    is_update = batching is keys.UPDATE
    if values[batching.dynamic]:
        follows_update = not is_update and batching.tokens not in given and values[keys.UPDATE.dynamic]
        return {} if follows_update else {batching.tokens: cap}

    # A divisor of the old size still divides the mini-batch, as VERL requires.
    largest = min(cap // length, _LARGEST_MICRO_BATCH)
    size = next(size for size in range(largest, 0, -1) if values[batching.per_gpu] % size == 0)
    if batching.overall in given:  # VERL refuses the two spellings together
        return {batching.overall: None, batching.per_gpu: size}
    follows_update = not is_update and batching.per_gpu not in given and not values[keys.UPDATE.dynamic]
    return {} if follows_update else {batching.per_gpu: size}
