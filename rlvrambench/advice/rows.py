"""A launch as one row of the columns that stage_model_2 reads, with what it leaves unset filled in."""

from typing import Any

from rlvrambench.suite.models import Model
from rlvrambench.verl import keys
from rlvrambench.verl.keys import ADVICE_KEYS, KEYS
from rlvrambench.verl.launch import Launch
from rlvrambench.verl.settings import columns_of, with_verl_defaults

ASSUMED_STEPS = 100  # as long as the longest measured run
ASSUMED_MICRO_BATCH = 8  # the middle of the measured range

Values = dict[str, Any]  # by VERL's key
Row = dict[str, Any]  # by our column

# vLLM's own argument, which replaces VERL's key. It prevents approval, but the rough estimate is better for it.
_ENGINE_LENGTH = f"{keys.ROLLOUT}.engine_kwargs.vllm.max_model_len"


def values_of(launch: Launch, model: Model) -> Values:
    """Give every typed key a value."""
    values = {name: key.default for name, key in ADVICE_KEYS.items()} | launch.given | with_verl_defaults(launch.given)
    columns = columns_of(values)
    micro_batch = columns.get("actor_micro_batch", ASSUMED_MICRO_BATCH)
    for batching in keys.PASSES:
        values[batching.per_gpu] = columns.get(KEYS[batching.per_gpu].column, micro_batch)
    values[keys.STEPS] = values[keys.STEPS] or ASSUMED_STEPS
    values[keys.MODEL_LENGTH] = values[keys.MODEL_LENGTH] or model.max_position_embeddings or length_of(columns)
    if type(engine_length := launch.unusual.get(_ENGINE_LENGTH)) is int and 0 < engine_length < 2**31:
        values[keys.MODEL_LENGTH] = engine_length
    return values


def row_of(values: Values) -> Row:
    """Turn VERL's keys into our columns."""
    row = columns_of(values)
    for name, key in ADVICE_KEYS.items():
        if key.column and values[name] is not None:
            row[key.column] = values[name]
    row["algorithm"] = "ppo" if has_critic(values) else "grpo"

    # The budget has one kind of batching for a run. Where the passes differ, each micro-batch counts as full.
    scoring = (keys.OLD_LOG_PROB, keys.REF_LOG_PROB)
    if any(values[batching.dynamic] for batching in keys.PASSES):
        fixed = [values[batching.per_gpu] * length_of(row) for batching in scoring if not values[batching.dynamic]]
        row["logprob_max_tokens_per_gpu"] = max([row.get("logprob_max_tokens_per_gpu", 0), *fixed])
    return row


def has_critic(values: Values) -> bool:
    """Decide as VERL does whether a run trains a critic."""
    return bool(values[keys.ALGORITHM] == "gae" if values[keys.CRITIC] is None else values[keys.CRITIC])


def length_of(row: Row) -> int:
    """Measure a run's longest sequence."""
    return int(row["max_prompt_length"] + row["max_response_length"])


def assumed_values(launch: Launch, values: Values) -> Values:
    """List what an answer took for granted."""
    unused = {keys.MODEL}
    for batching in keys.PASSES:
        unused.add(batching.overall)
        if values[batching.dynamic] or batching.overall in launch.given:
            unused.add(batching.per_gpu)
    if not values[keys.UPDATE.dynamic]:
        unused |= {keys.UPDATE.tokens, keys.MINI_BATCH}
    return {
        name: values[name]
        for name, key in keys.TYPED_KEYS.items()
        if name not in launch.given and name not in unused and not key.follows and values[name] is not None
    }
