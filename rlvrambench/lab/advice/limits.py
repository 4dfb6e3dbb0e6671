"""What prevents an approval, however well a launch seems to fit: a size or a way of running that was never measured."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.lab.recording.record import WITHHELD, shareable
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import length_cap
from rlvrambench.lab.verl.launch import NULL, Launch
from rlvrambench.lab.verl.unmodelled import (
    KeyClass,
    active_keys,
    classify,
    near_miss,
    plain_value,
    rule_for,
    unusual_keys,
)
from rlvrambench.predictors.builtin.staged.budget import typical_tokens
from rlvrambench.predictors.builtin.staged.runs import WITH_CRITIC, Runs
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import FAILURE, STATES
from rlvrambench.suite.columns import OBSERVED
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.models import Model
from rlvrambench.text import listing, printable, quote

# The keys, each with its value, by which a run or a launch departs from the bundled runs' recipe.
Variant = frozenset[tuple[str, Any]]

MAX_SIZE_RATIO = 1.5  # to the largest model that was measured with the same adaptation
MAX_RATIO = 2  # to the longest measured length cap, and to the largest measured batch
MAX_STEP_TOKENS = 2**24  # on one GPU; a step's ids, masks and log-probabilities then take about 1 GiB
LARGEST = {keys.LORA_RANK: 256, keys.SEQUENCES: 1024, keys.BATCHED_TOKENS: 32768}

# The keys of a variant that the estimate follows, each with its value in the bundled runs.
ESTIMATED = {keys.TENSOR_PARALLEL: 1, keys.NODES: 1, keys.MODEL_DTYPE: "fp32", keys.OPTIMIZER_OFFLOAD: False}
SAVINGS = {(keys.OPTIMIZER_OFFLOAD, True), (keys.MODEL_DTYPE, "bf16"), (keys.MODEL_DTYPE, "fp16")}
DUMMY_WEIGHTS = (keys.LOAD_FORMAT, "dummy")

_NEVER_MEASURED = {
    keys.ALGORITHM: "this algorithm",
    keys.TENSOR_PARALLEL: "tensor parallelism",
    keys.NODES: "several nodes",
    keys.MODEL_DTYPE: "this type of weights",
}
_MOST_UNKNOWN_KEYS_NAMED = 20
_SIZE_KEY = re.compile(r"(batch_size|_len|_length|max_num_\w+)(_per_gpu)?$")
_SHARD_GROUPS = tuple(f"{worker}.fsdp_config.fsdp_size" for worker in (keys.ACTOR, keys.REF))
_REFERENCE_ON_CPU = f"{keys.REF}.fsdp_config.forward_only"


def variant_of(row: Mapping[str, Any], values: Mapping[str, Any]) -> Variant:
    """The variant of a run or a launch, from its filled columns and the values of its other keys."""
    found = {name: row.get(keys.KEYS[name].column, usual) for name, usual in ESTIMATED.items()}
    found = {name: value for name, value in found.items() if value != ESTIMATED[name]}
    found |= {name: value for name, value in unusual_keys(values).items() if not _changes_nothing(name, value, row)}
    found |= {name: value for name, value in values.items() if classify(name) is KeyClass.UNKNOWN}
    found |= {name: None for name, value in values.items() if name in keys.TYPED_KEYS and value == NULL}
    if has_dummy_weights(row, values):
        found |= [DUMMY_WEIGHTS]

    algorithm, adaptation = (str(row.get(name, "")).casefold() for name in ("algorithm", "adaptation"))
    if _has_critic(row):
        found[keys.CRITIC] = True
    elif algorithm not in ("", "grpo"):
        found[keys.ALGORITHM] = algorithm
    if adaptation not in ("", "lora", "full"):  # a lab's own word, which no launch has
        found["adaptation"] = adaptation
    return frozenset((name, plain_value(value)) for name, value in found.items())


def has_dummy_weights(row: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    """Whether vLLM starts a LoRA run without the base model. A run that had layered_summon cannot have."""
    if_not_known = "" if row.get("layered_summon", True) else keys.TYPED_KEYS[keys.LOAD_FORMAT].default
    return _is_lora(row) and "dummy" in str(values.get(keys.LOAD_FORMAT, if_not_known))


def _has_critic(row: Mapping[str, Any]) -> bool:
    return str(row.get("algorithm")).casefold() in WITH_CRITIC


def _is_lora(row: Mapping[str, Any]) -> bool:
    return str(row.get("adaptation")).casefold() != "full" and row.get("lora_rank") != 0


def _changes_nothing(name: str, value: Any, row: Mapping[str, Any]) -> bool:
    if name in _SHARD_GROUPS:  # a group of all the GPUs or more is full sharding
        return isinstance(value, float) and (value < 0 or value >= row.get("gpu_count", np.inf))
    return name == _REFERENCE_ON_CPU and _is_lora(row)  # with LoRA the actor is its own reference


def active_values(row: Mapping[str, Any], values: Mapping[str, Any]) -> Variant:
    """How a run or a launch sets what its variant switches on, as far as a record tells. No estimate follows these."""
    active = active_keys(values, _has_critic(row))
    return frozenset(
        (name, plain_value(value))
        for name, value in shareable({name: value for name, value in active.items() if _is_dormant(name)}).items()
        if not isinstance(value, list)
    )


@lru_cache(maxsize=4096)
def _is_dormant(name: str) -> bool:
    """Whether a key is in no variant and no column, yet may bear on memory. The critic's are like the actor's."""
    rule, as_actors = rule_for(name), name.replace("critic.", f"{keys.ACTOR}.", 1)
    is_harmless = KeyClass.HARMLESS in (classify(name), classify(as_actors))
    return rule is not None and rule.usual is None and name not in keys.TYPED_KEYS and not is_harmless


def beyond(values: Variant, others: Variant) -> Variant:
    """Those of some active values that others do not stand for: a batch or a length stands for smaller ones."""
    sizes = {name: value for name, value in others if _SIZE_KEY.search(name) and isinstance(value, float)}
    return frozenset(
        (name, value)
        for name, value in values - others
        if not (isinstance(value, float) and 0 < value < sizes.get(name, 0))
    )


def listed(items: Iterable[tuple[str, Any]]) -> str:
    """The first few keys of a variant, as they would be typed."""
    return listing(sorted(_override(*item) for item in items), 3)


def _override(name: str, value: Any) -> str:
    text = NULL if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return printable(f"{name[:200]}={text[:80]}")


def unmeasured_keys(variant: Variant, launch: Launch, added: set[str]) -> list[str]:
    """A sentence on each key that no completed run vouches for. Those that bring in the same thing share one."""
    sentences: dict[str, str] = {}
    unknown = []
    for name, value in sorted(variant, key=lambda item: item[0]):
        override, rule = _override(name, value), rule_for(name)
        if name == _REFERENCE_ON_CPU and launch.tolerated.get("trainer.use_legacy_worker_impl") in ("auto", "enable"):
            continue  # the older worker never reads it
        if name == keys.CRITIC:
            cause = override if keys.CRITIC in launch.given else f"{keys.ALGORITHM}=gae"
            sentences[name] = f"PPO's critic is only roughly modelled ({cause})."
        elif name in _NEVER_MEASURED and value is not None:
            sentences[name] = f"Never measured: {_NEVER_MEASURED[name]} ({override})."
        elif name in launch.unknown:
            unknown.append(name)
        elif rule and rule.what:
            sentences.setdefault(rule.what, f"Never measured: {rule.what} ({override}).")
        else:
            sentences[name] = f"Not in the estimate, though it can change memory: {override}."
    return [*sentences.values(), *_on_unknown_keys(unknown, added)]


def unrecordable(variant: Variant, launch: Launch) -> Iterator[str]:
    """Why a trial would leave some of a variant unvouched for, which is better known before it is queued."""
    names, advice = {name for name, _ in variant}, "Go by the peak that a trial prints"
    as_recorded = shareable({name: value for name, value in launch.flat().items() if name in names})
    if withheld := sorted(printable(name[:200]) for name, value in as_recorded.items() if WITHHELD in str(value)):
        yield f"No record can vouch for {listing(withheld, 3)}, whose value it withholds. {advice}, or do without."
    if keys.NODES in names:
        yield f"No record can vouch for several nodes, since it sees only one. {advice} on each."


def _on_unknown_keys(names: list[str], added: set[str]) -> Iterator[str]:
    for name in names[:_MOST_UNKNOWN_KEYS_NAMED]:
        alike = None if name in added else near_miss(name)
        resemblance = f", though {alike} is" if alike else ""
        yield f"{quote(name, 200)} is not in VERL 0.4 to 0.9.1{resemblance}, so its effect is unknown."
    if len(names) > _MOST_UNKNOWN_KEYS_NAMED:
        yield f"Nor are {len(names) - _MOST_UNKNOWN_KEYS_NAMED:,} more keys."


def longest_sequence(values: Mapping[str, Any], model: Model) -> int | None:
    """The max_position_embeddings that a launch gives its model, if that is known."""
    return values[keys.MAX_POSITIONS] or model.max_position_embeddings


def model_length_obstacles(launch: Launch, values: dict[str, Any], row: dict[str, Any], model: Model) -> Iterator[str]:
    """A length that the model cannot take, or that cannot be told without the model's longest sequence."""
    longest = longest_sequence(values, model)
    if longest is None and keys.MODEL_LENGTH not in launch.given:
        yield (
            "An unset max_model_len is the model's max_position_embeddings, which is not known: "
            f"add {keys.MODEL_LENGTH}={length_cap(row)}."
        )
    if longest is not None and (length := max(row["max_model_len"], length_cap(row))) > longest:
        yield f"A length of {length:,} tokens is past the model's max_position_embeddings, {longest:,}."


class Limits:
    """The sizes that some measured runs reach. A failure shows what a batch costs, but not that a model works.

    Attributes:
        runs: Those that completed, but for the few bundled ones with a critic, which vouch for nothing.
    """

    def __init__(self, sources: pd.DataFrame) -> None:
        bundled_critic = Runs(sources).has_critic & sources["suite"].isin(BUNDLED)
        self.runs = runs = Runs(sources[(sources[OBSERVED] != STATES[FAILURE]) & ~bundled_critic])
        self._parameters = {full: runs.P[runs.full_training == full].max() for full in (False, True)}
        self._length = runs.S.max()
        self._step_tokens = max(MAX_STEP_TOKENS, (runs.step_sequences * runs.S).max())
        self._largest = {name: max(usual, _largest_of(runs.frame, name)) for name, usual in LARGEST.items()}

        self._micro_batch = max(_largest_of(sources, batching.per_gpu) for batching in keys.PASSES)
        fixed = Runs(sources[~Runs(sources).dynamic_batching])
        budgets = (_largest_of(sources, batching.tokens) for batching in keys.PASSES)
        self._batch_tokens = max((fixed.b * typical_tokens(fixed.S)).max(), *budgets)

    def obstacles(self, values: dict[str, Any], row: dict[str, Any]) -> list[str]:
        """A sentence on each size of a launch that is far past the measured ones."""
        return [f"Never measured: {what}." for what in (*self._sizes(values, row), *self._batches(values))]

    def _sizes(self, values: dict[str, Any], row: dict[str, Any]) -> Iterator[str]:
        for name, largest in self._largest.items():
            if values[name] > largest:
                yield f"a value so far past the measured ones ({name}={values[name]}; the limit is {largest:,.0f})"
        full = values[keys.LORA_RANK] == 0
        parameters, largest = row["parameters"], self._parameters[full]
        if parameters > MAX_SIZE_RATIO * largest:
            what = "full training of" if full else "LoRA on"
            yield f"{what} a model of {parameters / 1e9:.1f}B parameters (the largest had {largest / 1e9:.1f}B)"
        if length_cap(row) > MAX_RATIO * self._length:
            yield f"a length of {length_cap(row):,} tokens (the longest cap was {self._length:,.0f})"
        step_tokens = row["train_batch_size"] * row["rollout_n"] / row["gpu_count"] * length_cap(row)
        if step_tokens > self._step_tokens:
            yield f"a step of {step_tokens:,.0f} tokens on each GPU ({keys.TRAIN_BATCH} times {keys.SAMPLES})"

    def _batches(self, values: dict[str, Any]) -> Iterator[str]:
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


def _largest_of(runs: pd.DataFrame, key: str) -> float:
    return float(column(runs, keys.TYPED_KEYS[key].column, 0).max())
