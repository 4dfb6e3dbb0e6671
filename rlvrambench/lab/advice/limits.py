"""The limits of the bundled runs. Outside them the estimate approves nothing, however well a launch seems to fit."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from rlvrambench.lab.advice.estimate import bundled_runs
from rlvrambench.lab.advice.setup import Setup
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import length_cap
from rlvrambench.lab.verl.launch import NULL
from rlvrambench.lab.verl.privacy import WITHHELD, shareable
from rlvrambench.lab.verl.releases import NEWEST
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, is_usual, near_miss, plain_value, rule_for
from rlvrambench.predictors.builtin.staged.budget import typical_tokens
from rlvrambench.predictors.builtin.staged.runs import Runs
from rlvrambench.states import FAILURE, STATES
from rlvrambench.suite.columns import OBSERVED
from rlvrambench.text import printable, quote

MAX_SIZE_RATIO = 1.5  # to the largest model that was measured with the same adaptation
MAX_RATIO = 2  # to the longest measured length cap, and to the largest measured batch
MAX_STEP_TOKENS = 2**24  # on one GPU; a step's ids, masks and log-probabilities then take about 1 GiB
LARGEST = {keys.LORA_RANK: 256, keys.SEQUENCES: 1024, keys.BATCHED_TOKENS: 32768}
# These only save memory, but were never measured. A launch is inside the limits if it fits with these columns too.
WITHOUT_SAVINGS: dict[str, Any] = {"optimizer_offload": False, "model_dtype": "fp32"}

_MEASURED = {
    keys.ALGORITHM: (("grpo",), "this algorithm"),
    keys.TENSOR_PARALLEL: ((1,), "tensor parallelism"),
    keys.NODES: ((1,), "several nodes"),
    keys.MODEL_DTYPE: (("fp32", "bf16", "fp16"), "this type of weights"),
}
_MOST_UNKNOWN_KEYS_NAMED = 20


@cache
def completed_runs() -> Runs:
    """The bundled runs that completed, but for the few with a critic. A failure does not show that a model works."""
    runs = bundled_runs()
    return Runs(runs[(runs[OBSERVED] != STATES[FAILURE]) & ~Runs(runs).has_critic])


def limits_passed(setup: Setup, added: Collection[str] = ()) -> list[str]:
    """A sentence on each thing that puts a launch outside the limits. The user knows the keys of `added` to be new."""
    sentences: dict[str, str] = {}  # keys that bring in the same thing share one
    unknown = []
    for name, value in unmeasured_keys(setup).items():
        if classify(name) is KeyClass.UNKNOWN:
            unknown.append(name)
        elif what := _what_it_brings(setup, name, value):
            sentences.setdefault(what, f"Never measured: {what} ({as_typed(name, value)}).")
        else:
            sentences[name] = f"Not in the estimate, though it can change memory: {as_typed(name, value)}."
    sizes = (f"Never measured: {what}." for what in (*_large_sizes(setup), *_large_batches(setup.values)))
    return [
        *_release_and_device(setup),
        *_model_length(setup),
        *sentences.values(),
        *_on_unknown(unknown, added),
        *sizes,
    ]


def unmeasured_keys(setup: Setup) -> dict[str, Any]:
    """The keys by which a launch leaves the recipe of the bundled runs."""
    values = setup.values
    found = {name: values[name] for name, (measured, _) in _MEASURED.items() if values[name] not in measured}
    if setup.has_dummy_weights:
        found[keys.LOAD_FORMAT] = values[keys.LOAD_FORMAT]
    for name, value in setup.launch.departures.items():
        plain = plain_value(value)
        is_estimated = name == keys.MAX_POSITIONS or (name in keys.TYPED_KEYS and keys.TYPED_KEYS[name].column)
        shards_fully = name.endswith(".fsdp_size") and isinstance(plain, float) and plain >= setup.row["gpu_count"]
        if value is None if is_estimated else not (is_usual(name, value) or shards_fully):
            found[name] = value
    return found


def as_typed(name: str, value: Any) -> str:
    """A key with its value, for a sentence. It shows no secret."""
    text = NULL if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    is_secret = "env_vars" in name and shareable({name: value}).get(name) == WITHHELD
    return printable(f"{name[:200]}={WITHHELD if is_secret else text[:80]}")


def _what_it_brings(setup: Setup, name: str, value: Any) -> str:
    if name == keys.ALGORITHM and setup.launch.has_critic:
        return "a critic, which is only roughly modelled"
    if name == keys.LOAD_FORMAT and setup.has_dummy_weights:
        return "LoRA with VERL's default of dummy weights in vLLM, so that the first sync sends the whole base model"
    if name in _MEASURED and value is not None:
        return _MEASURED[name][1]
    rule = rule_for(name)
    return rule.what if rule else ""


def _on_unknown(names: list[str], added: Collection[str]) -> Iterator[str]:
    for name in names[:_MOST_UNKNOWN_KEYS_NAMED]:
        alike = None if name in added else near_miss(name)
        resemblance = f", though {alike} is" if alike else ""
        yield f"{quote(name, 200)} is not in VERL 0.4 to {NEWEST}{resemblance}, so its effect is unknown."
    if len(names) > _MOST_UNKNOWN_KEYS_NAMED:
        yield f"Nor are {len(names) - _MOST_UNKNOWN_KEYS_NAMED:,} more keys."


def _release_and_device(setup: Setup) -> Iterator[str]:
    if setup.launch.release != NEWEST:
        yield f"The estimate holds for VERL {NEWEST}, and this is taken to be a launch of {setup.launch.release}."
    if setup.device.is_unlisted:
        yield f"The GPU {quote(str(setup.device.name))} is not in the table, and may lack what VERL needs, as bfloat16."


def _model_length(setup: Setup) -> Iterator[str]:
    """A length that the model cannot take, or that cannot be told without the model's longest sequence."""
    longest, cap = setup.values[keys.MAX_POSITIONS] or setup.model.max_position_embeddings, length_cap(setup.row)
    if longest is None and keys.MODEL_LENGTH not in setup.launch.given:
        why = "An unset max_model_len is the model's max_position_embeddings, which is not known"
        yield f"{why}: add {keys.MODEL_LENGTH}={cap}."
    if longest is not None and (length := max(setup.row["max_model_len"], cap)) > longest:
        yield f"A length of {length:,} tokens is past the model's max_position_embeddings, {longest:,}."


def _large_sizes(setup: Setup) -> Iterator[str]:
    values, row, measured = setup.values, setup.row, completed_runs()
    for name, largest in LARGEST.items():
        if values[name] > largest:
            yield f"a value so far past the measured ones ({name}={values[name]}; the limit is {largest:,})"
    full = values[keys.LORA_RANK] == 0
    largest_model = measured.P[measured.full_training == full].max()
    if row["parameters"] > MAX_SIZE_RATIO * largest_model:
        what = "full training of" if full else "LoRA on"
        yield f"{what} a model of {row['parameters'] / 1e9:.1f}B parameters (the most was {largest_model / 1e9:.1f}B)"
    if length_cap(row) > MAX_RATIO * measured.S.max():
        yield f"a length of {length_cap(row):,} tokens (the longest cap was {measured.S.max():,.0f})"
    step_tokens = row["train_batch_size"] * row["rollout_n"] / row["gpu_count"] * length_cap(row)
    if step_tokens > MAX_STEP_TOKENS:
        yield f"a step of {step_tokens:,.0f} tokens on each GPU ({keys.TRAIN_BATCH} times {keys.SAMPLES})"


@cache
def _largest_batch() -> tuple[float, float]:
    """Of the bundled runs, in sequences and in tokens. A failure, too, shows what a batch costs."""
    runs = Runs(bundled_runs())
    return max(runs.b.max(), runs.c.max()), (runs.b * typical_tokens(runs.S)).max()


def _large_batches(values: dict[str, Any]) -> Iterator[str]:
    """Passes that follow the actor's size share its fault, so each size is named once."""
    (most_sequences, most_tokens), found = _largest_batch(), {}
    for batching in reversed(keys.PASSES):
        tokens, sequences = values[batching.tokens], values[batching.per_gpu]
        if values[batching.dynamic] and tokens > MAX_RATIO * most_tokens:
            found[f"a batch of {tokens:,} tokens"] = f"{batching.tokens}; the largest had about {most_tokens:,.0f}"
        elif not values[batching.dynamic] and sequences > MAX_RATIO * most_sequences:
            found[f"a micro-batch of {sequences}"] = f"{batching.per_gpu}; the largest was {most_sequences:.0f}"
    yield from (f"{what} ({detail})" for what, detail in found.items())
