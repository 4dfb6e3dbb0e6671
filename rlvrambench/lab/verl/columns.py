"""The one translation of VERL's keys to our configuration columns, for `import-runs` and `advise` alike.

Here `given` holds the typed values that a launch or a table states, and `values` the same with every default filled in.
"""

import math
from collections.abc import Mapping
from typing import Any

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import KEYS, TYPED_KEYS, Batching, has_critic
from rlvrambench.lab.verl.launch import Launch
from rlvrambench.suite.columns import FULL, LORA
from rlvrambench.suite.models import LORA_RANK

ASSUMED_STEPS = 100  # as long as the longest measured run
ASSUMED_MICRO_BATCH = 8  # the middle of the measured range

_LENGTHS = ((keys.PROMPT, keys.ROLLOUT_PROMPT), (keys.RESPONSE, keys.ROLLOUT_RESPONSE))
_COMBINED = {
    *(name for names in _LENGTHS for name in names),
    *(name for batching in keys.PASSES for name in vars(batching).values()),
    keys.GPUS,
    keys.ALGORITHM,
}
_COPIED = {name: key.column for name, key in TYPED_KEYS.items() if key.column and name not in _COMBINED}

# vLLM's own argument, which replaces VERL's key. It prevents approval, but the rough estimate is better for it.
_ENGINE_LENGTH = f"{keys.ROLLOUT}.engine_kwargs.vllm.max_model_len"


def columns_of(
    given: Mapping[str, Any], *, node_count: float | None = None, gpu_count: float | None = None
) -> dict[str, Any]:
    """The columns that some keys determine. The counts stand in for keys that a table lacks.

    A table may lack a key that its runs did set, so no default is assumed here. The ids of imported suites are hashes
    of these columns: what a given set of KEYS leads to must never change.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if node_count:
        given.setdefault(keys.NODES, node_count)
    columns = {column: given[name] for name, column in _COPIED.items() if name in given}
    if keys.ALGORITHM in given:
        columns["algorithm"] = _algorithm(given)
    if keys.GPUS in given:
        gpu_count = columns["gpu_count"] = given[keys.GPUS] * given.get(keys.NODES, 1)

    # The data's cap and the rollout's are one unless both are set. Then either can bound a tensor.
    for names in _LENGTHS:
        if caps := [given[name] for name in names if name in given]:
            columns[KEYS[names[0]].column] = max(caps)

    values = with_verl_defaults(given)
    for batching in keys.PASSES:
        if values[batching.dynamic]:  # VERL then ignores the micro-batch
            budget = KEYS[batching.tokens].column  # the two log-prob passes share a column, which has the larger
            columns[budget] = max(values[batching.tokens], columns.get(budget, 0))
        elif size := micro_batch(given, batching, gpu_count):
            columns[KEYS[batching.per_gpu].column] = size
    return columns


def _algorithm(given: Mapping[str, Any]) -> str:
    """To an estimate, PPO is any run with a critic."""
    if has_critic(given):
        return "PPO"
    return "gae without a critic" if given[keys.ALGORITHM] == "gae" else str(given[keys.ALGORITHM])


def micro_batch(given: Mapping[str, Any], batching: Batching, gpu_count: float | None) -> int | None:
    """A pass's sequences on one GPU. Releases differ on which spelling wins if both are set, so the larger counts."""
    per_gpu, overall = given.get(batching.per_gpu), given.get(batching.overall)
    share_of_overall = math.ceil(overall / gpu_count) if overall and gpu_count else 0
    return max(per_gpu or 0, share_of_overall) or None


def keys_not_in_columns(given: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """The given keys that may have counted in the run, but that `columns_of` could not show."""
    values = with_verl_defaults(given)
    # Of several keys with one column, only the largest shows.
    competing = [name for names in _LENGTHS for name in names]
    competing += [batching.tokens if values[batching.dynamic] else batching.per_gpu for batching in keys.PASSES]
    hidden = {name: given.get(name) for name in competing if given.get(name) != columns.get(KEYS[name].column)}

    for batching in keys.PASSES:
        if values[batching.dynamic]:
            continue
        if KEYS[batching.tokens].column in columns:  # the budget there is the other log-prob pass's
            hidden[batching.dynamic] = False
        if KEYS[batching.per_gpu].column not in columns or batching.per_gpu in given:
            hidden[batching.overall] = given.get(batching.overall)
        if batching.dynamic not in given and keys.UPDATE.dynamic not in given:  # the table may just lack the switch
            hidden[batching.tokens] = given.get(batching.tokens)
    return {name: value for name, value in hidden.items() if value is not None}


def with_verl_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each of TYPED_KEYS in VERL 0.9.1; None where it is not given and has no default."""
    values: dict[str, Any] = {}
    for name, key in TYPED_KEYS.items():  # a key comes after the one that it follows
        default = values[key.follows] if key.follows else key.default
        values[name] = default if given.get(name) is None else given[name]
    return values


def launch_values(launch: Launch, max_position_embeddings: int | None = None) -> dict[str, Any]:
    """Each typed key's value in a whole launch: as given, or else its release's default, or else what is assumed."""
    values = with_verl_defaults(
        {name: launch[name] for name in TYPED_KEYS} | {keys.MODEL: launch.given.get(keys.MODEL)}
    )
    gpu_count = values[keys.GPUS] * values[keys.NODES]
    update_size = micro_batch(values, keys.UPDATE, gpu_count) or ASSUMED_MICRO_BATCH
    for batching in keys.PASSES:
        values[batching.per_gpu] = micro_batch(values, batching, gpu_count) or update_size
    values[keys.STEPS] = values[keys.STEPS] or ASSUMED_STEPS

    # Earlier releases take an unset max_model_len to be the prompt plus the response.
    longest = (values[keys.MAX_POSITIONS] or max_position_embeddings) if launch.release >= "0.7.0" else None
    values[keys.MODEL_LENGTH] = values[keys.MODEL_LENGTH] or longest or length_cap(columns_of(values))
    if type(engine_length := launch.written.get(_ENGINE_LENGTH)) is int and 0 < engine_length < 2**31:
        values[keys.MODEL_LENGTH] = engine_length
    return values


def launch_columns(values: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of a whole launch, from `launch_values`, with none left for a predictor to assume."""
    columns = columns_of(values)
    columns["adaptation"] = LORA if values[keys.LORA_RANK] else FULL
    length = length_cap(columns)
    for batching in keys.PASSES:
        size, budget = KEYS[batching.per_gpu].column, KEYS[batching.tokens].column
        if values[batching.dynamic]:  # as in a suite, the full sequences that fill the budget stand for a micro-batch
            columns[size] = math.ceil(values[batching.tokens] / length)
        elif budget in columns:  # the other log-prob pass is dynamic, and its budget must cover this one's batch
            columns[budget] = max(columns[budget], columns[size] * length)
    return columns


def length_cap(columns: Mapping[str, Any]) -> int:
    """The cap on a prompt plus the cap on a response."""
    return int(columns["max_prompt_length"] + columns["max_response_length"])


def unused_keys(values: Mapping[str, Any]) -> set[str]:
    """Of the sizes in `launch_values`, those that play no part: each pass has a micro-batch or else a budget."""
    unused = {batching.per_gpu if values[batching.dynamic] else batching.tokens for batching in keys.PASSES}
    return unused | {batching.overall for batching in keys.PASSES}


def assumed_values(launch: Launch, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that an estimate rests on, and that the launch neither gives nor takes from another key."""
    passed_over = {keys.MODEL, *launch.given, *unused_keys(values)}
    passed_over |= {batching.per_gpu for batching in keys.PASSES if batching.overall in launch.given}
    passed_over |= set() if values[keys.UPDATE.dynamic] else {keys.MINI_BATCH}
    passed_over |= set() if has_critic(values) else {name for name in TYPED_KEYS if name.startswith("critic.")}
    return {
        name: values[name]
        for name, key in TYPED_KEYS.items()
        if name not in passed_over and not key.follows and values[name] is not None
    }


def keys_of(columns: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `columns_of`, for a run's filled columns. What they leave open is as in the measured runs."""
    columns = {"lora_rank": LORA_RANK, "layered_summon": True, "node_count": 1, **columns}
    given = {name: columns[column] for name, column in _COPIED.items() if column in columns}
    given |= {names[0]: columns[KEYS[names[0]].column] for names in _LENGTHS if KEYS[names[0]].column in columns}
    algorithm = str(columns.get("algorithm") or "grpo").casefold()
    given[keys.ALGORITHM] = "gae" if algorithm == "ppo" else algorithm
    given[keys.GPUS] = max(columns.get("gpu_count", 1) // columns["node_count"], 1)
    given[keys.LOAD_FORMAT] = "safetensors" if columns["layered_summon"] else "dummy"
    if str(columns.get("adaptation")).casefold() == FULL:
        given[keys.LORA_RANK] = 0
    for batching in keys.PASSES:
        given[batching.dynamic] = KEYS[batching.tokens].column in columns
        size = batching.tokens if given[batching.dynamic] else batching.per_gpu
        given[size] = columns.get(KEYS[size].column)
    return {name: value for name, value in given.items() if value is not None}
