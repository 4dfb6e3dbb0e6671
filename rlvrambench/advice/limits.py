"""What prevents an approval, however well a run seems to fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.advice.rows import Row, Values, has_critic, length_of
from rlvrambench.predictors.builtin.staged.budget import typical_tokens
from rlvrambench.predictors.builtin.staged.runs import Runs
from rlvrambench.states import FAILURE, STATES
from rlvrambench.suite.columns import OBSERVED
from rlvrambench.suite.models import Model
from rlvrambench.text import printable, quote
from rlvrambench.verl import keys
from rlvrambench.verl.launch import Launch
from rlvrambench.verl.unmodelled import is_usual, near_miss, plain_value, rule_for

MAX_SIZE_RATIO = 1.5  # to the largest model that was measured with the same adaptation
MAX_RATIO = 2  # to the longest measured length cap, and to the largest measured micro-batch
MAX_STEP_TOKENS = 2**24  # on one GPU; a step's ids, masks and log-probabilities then take about 1 GiB
LARGEST = {keys.LORA_RANK: 256, keys.SEQUENCES: 1024, keys.BATCHED_TOKENS: 32768}

_MOST_UNKNOWN_KEYS_NAMED = 20
_WEIGHT_TYPES = ("fp32", "bf16", "fp16")
_SHARD_GROUPS = tuple(f"{worker}.fsdp_config.fsdp_size" for worker in (keys.ACTOR, keys.REF))
_REFERENCE_ON_CPU = f"{keys.REF}.fsdp_config.forward_only"


class Limits:
    """The reach of some measured runs.

    Attributes:
        runs: Those that completed, without a critic, since no run with one is approved.
        unmeasured_savings: By column, the measured value of each option that saves memory and that no run used.
    """

    def __init__(self, sources: pd.DataFrame) -> None:
        completed = sources[sources[OBSERVED] != STATES[FAILURE]]
        self.runs = runs = Runs(completed[~Runs(completed).has_critic])
        self._largest_model = {full: runs.P[runs.full_training == full].max(initial=0) for full in (False, True)}
        self._tensor_parallel, self._nodes = set(runs.tensor_parallel), set(runs.nodes)
        self._length = runs.S.max()
        fixed = Runs(sources[~Runs(sources).dynamic_batching])
        self._micro_batch = fixed.b.max()
        self._batch_tokens = (fixed.b * typical_tokens(fixed.S)).max()
        self.unmeasured_savings: dict[str, Any] = {}
        if not runs.optimizer_offload.any():
            self.unmeasured_savings["optimizer_offload"] = False
        if np.all(runs.weight_bytes == 4):
            self.unmeasured_savings["model_dtype"] = "fp32"

    def obstacles(self, launch: Launch, values: Values, row: Row, model: Model) -> list[str]:
        """Find why a launch cannot be vouched for."""
        unmeasured = [*self._recipe(values), *self._sizes(values, row, model)]
        return [
            *_would_not_start(launch, values, row, model),
            *_critic(values),
            *(f"Never measured: {what}." for what in unmeasured),
            *_unusual_keys(launch, values, row),
        ]

    def _recipe(self, values: Values) -> Iterator[str]:
        if values[keys.ALGORITHM] != "grpo" and not has_critic(values):
            yield f"this algorithm ({_override(keys.ALGORITHM, values[keys.ALGORITHM])})"
        if values[keys.TENSOR_PARALLEL] not in self._tensor_parallel:
            yield f"tensor parallelism ({keys.TENSOR_PARALLEL}={values[keys.TENSOR_PARALLEL]})"
        if values[keys.NODES] not in self._nodes:
            yield f"several nodes ({keys.NODES}={values[keys.NODES]})"
        if values[keys.MODEL_DTYPE] not in _WEIGHT_TYPES:
            yield f"this type of weights ({_override(keys.MODEL_DTYPE, values[keys.MODEL_DTYPE])})"
        for name, largest in LARGEST.items():
            if values[name] > largest:
                yield f"a value so far past the measured ones ({name}={values[name]}; the limit is {largest:,})"

    def _sizes(self, values: Values, row: Row, model: Model) -> Iterator[str]:
        full = values[keys.LORA_RANK] == 0
        parameters, largest = model.shape["parameters"], self._largest_model[full]
        if parameters > MAX_SIZE_RATIO * largest:
            what = "full training of" if full else "LoRA on"
            yield f"{what} a model of {parameters / 1e9:.1f}B parameters (the largest had {largest / 1e9:.1f}B)"
        if length_of(row) > MAX_RATIO * self._length:
            yield f"a length of {length_of(row):,} tokens (the longest cap was {self._length:,.0f})"
        yield from self._batches(values)
        step_tokens = row["train_batch_size"] * row["rollout_n"] * length_of(row) / row["gpu_count"]
        if step_tokens > MAX_STEP_TOKENS:
            yield f"a step of {step_tokens:,.0f} tokens on each GPU ({keys.TRAIN_BATCH} times {keys.SAMPLES})"

    def _batches(self, values: Values) -> Iterator[str]:
        """Passes that follow the actor's size share its fault, so each size is named once."""
        found: dict[str, str] = {}
        for batching in keys.PASSES:
            tokens, sequences = values[batching.tokens], values[batching.per_gpu]
            if values[batching.dynamic] and tokens > MAX_RATIO * self._batch_tokens:
                largest = f"the largest had about {self._batch_tokens:,.0f}"
                found.setdefault(f"a batch of {tokens:,} tokens", f"{batching.tokens}; {largest}")
            elif not values[batching.dynamic] and sequences > MAX_RATIO * self._micro_batch:
                largest = f"the largest was {self._micro_batch:.0f}"
                found.setdefault(f"a micro-batch of {sequences}", f"{batching.per_gpu}; {largest}")
        yield from (f"{what} ({detail})" for what, detail in found.items())


def unknown_keys(launches: list[Launch], added: set[str]) -> list[str]:
    """A sentence on each key that no release of VERL has."""
    names = sorted({name for launch in launches for name in launch.unknown})
    sentences = []
    for name in names[:_MOST_UNKNOWN_KEYS_NAMED]:
        alike = None if name in added else near_miss(name)
        resemblance = f", though {alike} is" if alike else ""
        sentences.append(f"{quote(name, 200)} is not in VERL 0.4 to 0.9.1{resemblance}, so its effect is unknown.")
    if len(names) > _MOST_UNKNOWN_KEYS_NAMED:
        sentences.append(f"Nor are {len(names) - _MOST_UNKNOWN_KEYS_NAMED:,} more keys.")
    return sentences


def _would_not_start(launch: Launch, values: Values, row: Row, model: Model) -> Iterator[str]:
    """What VERL itself refuses, and what cannot be told without the model's longest sequence."""
    longest = model.max_position_embeddings
    if values[keys.LORA_RANK] and values[keys.LAYERED_SUMMON] and "dummy" in values[keys.LOAD_FORMAT]:
        yield f"VERL refuses layered_summon unless vLLM loads the weights itself: add {keys.LOAD_FORMAT}=safetensors."
    if longest is None and keys.MODEL_LENGTH not in launch.given:
        yield (
            "An unset max_model_len is the model's max_position_embeddings, which is not known: "
            f"add {keys.MODEL_LENGTH}={length_of(row)}."
        )
    if longest is not None and (length := max(row["max_model_len"], length_of(row))) > longest:
        yield f"A length of {length:,} tokens is past the model's max_position_embeddings, {longest:,}."


def _critic(values: Values) -> Iterator[str]:
    if has_critic(values):
        cause = f"{keys.ALGORITHM}=gae" if values[keys.CRITIC] is None else f"{keys.CRITIC}=True"
        yield f"PPO's critic is only roughly modelled ({cause})."


def _unusual_keys(launch: Launch, values: Values, row: Row) -> Iterator[str]:
    """Keys that the estimate does not follow. Those that bring in the same thing share a sentence."""
    checked = (keys.LOAD_FORMAT, keys.REMOVE_PADDING, keys.CHECKPOINTING)
    unusual = {name: values[name] for name in checked if not is_usual(name, values[name])} | launch.unusual
    first_of_each: dict[str, str] = {}
    others = []
    for name, value in unusual.items():
        if _changes_nothing(name, value, launch, row):
            continue
        if (rule := rule_for(name)) and rule.what:
            first_of_each.setdefault(rule.what, _override(name, value))
        else:
            others.append(_override(name, value))
    yield from (f"Never measured, and not in the estimate: {what} ({one})." for what, one in first_of_each.items())
    yield from (f"Not in the estimate, though it can change memory: {one}." for one in others)


def _changes_nothing(name: str, value: Any, launch: Launch, row: Row) -> bool:
    if name in _SHARD_GROUPS:  # a group of all the GPUs or more is full sharding
        group = plain_value(value)
        return isinstance(group, float) and (group < 0 or group >= row["gpu_count"])
    if name == _REFERENCE_ON_CPU:  # with LoRA the actor is its own reference, and the older worker never reads this
        return row["lora_rank"] > 0 or launch.tolerated.get("trainer.use_legacy_worker_impl") in ("auto", "enable")
    return False


def _override(name: str, value: Any) -> str:
    return printable(f"{name[:200]}={str(value)[:80]}")
