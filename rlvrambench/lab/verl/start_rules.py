"""What VERL refuses at its start or in its first step, and the overrides that cure it.

The rules are restated from the wheels of VERL 0.4.1 to 0.9.1; tests/benchmarks/verl_rules.py checks them against one.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import ASSUMED_MICRO_BATCH, micro_batch, with_verl_defaults
from rlvrambench.lab.verl.config import leaves
from rlvrambench.lab.verl.keys import ACTOR, MODEL_SECTION, ROLLOUT, Batching
from rlvrambench.lab.verl.launch import Launch, LaunchSpec, as_overrides, keys_set_by
from rlvrambench.lab.verl.releases import NEWEST, OLDEST, release_named
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.suite.models import Model
from rlvrambench.text import printable, quote

_LARGEST_LORA_RANK = 512
_LOSS_MODES = ("token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm")
_NEVER_NULL = (
    *(keys.GPUS, keys.NODES, keys.PROMPT, keys.RESPONSE, keys.TRAIN_BATCH),
    *(keys.MINI_BATCH, keys.SAMPLES, keys.TENSOR_PARALLEL, keys.LORA_RANK),
)
_LARGEST_DIVISOR_TRIED = 4096


@dataclass(frozen=True)
class StartError:
    """One rule that a launch breaks."""

    rule: str  # with the launch's own figures
    changes: dict[str, Any]  # the values that cure it, by key; None is null
    since: str = OLDEST  # the first release that it holds for

    @property
    def message(self) -> str:
        """The rule as a sentence, with the releases that it holds for."""
        return f"{self.rule} (VERL {self.since} to {NEWEST})."

    @property
    def overrides(self) -> list[str]:
        """The cure, as it is typed."""
        return as_overrides(self.changes)

    def to_dict(self) -> dict[str, Any]:
        """The error as JSON has it."""
        return {"message": self.message, "overrides": self.overrides}


def start_errors(launch: Launch, model: Model | None = None) -> list[StartError]:
    """Each broken rule that needs a cure of its own. The cures agree, and together they leave no rule broken."""
    all_cures = cures(launch, model)
    broken = {error.rule: error for error in _broken_rules(_Config(launch, model))}
    errors = [
        replace(error, changes=cure)
        for error in broken.values()
        if (cure := {name: all_cures[name] for name in error.changes if name in all_cures})
    ]
    # A new batch size can call for new micro-batches. The rules on batches come last, so the last error takes those.
    for name, value in all_cures.items():
        if not any(name in error.changes for error in errors):
            errors[-1].changes[name] = value
    return errors


def cures(launch: Launch, model: Model | None = None) -> dict[str, Any]:
    """The changes after which a launch breaks no rule; none, if it breaks none."""
    changes: dict[str, Any] = {}
    while error := next(_broken_rules(_Config(launch, model)), None):
        changes |= error.changes
        launch = launch.changed(error.changes)
    return changes


def refused_overrides(spec: LaunchSpec, release: str) -> list[dict[str, Any]]:
    """Hydra takes a new key only with a `+`, and none that has a value with one. Each error is as JSON has it."""
    if spec.unseen or any(one.name == "model_engine" and one.values != ("dp",) for one in spec.overrides):
        return []  # the config has keys that are out of sight
    stock, config = release_named(release), Launch(dict(leaves(spec.config)), release)
    keys_and_sections = {
        part for name in (*stock.defaults, *stock.originals, *config.written) for part in _path_to(name)
    }
    errors = []
    for override in spec.overrides:
        name, names = override.name, keys_set_by([override])
        is_typed = override.pluses is not None and not re.match(r"hydra\b|.*[@/]", name)  # the rest choose configs
        fills_null = (name in stock or name in config.written) and config[name] is None
        is_one_value = not any(isinstance(value, dict | list) for value in override.values)
        typed = printable(f"{name}={','.join(map(_as_typed, override.values))}")
        if is_typed and not override.pluses and not (names <= keys_and_sections or fills_null):
            rule = f"VERL {release} lacks a key that {printable(name)} sets, so Hydra needs a + before it"
            errors.append({"message": f"{rule}. Type this in its place:", "overrides": [f"+{typed}"]})
        elif override.pluses == "+" and is_one_value and config[name] is not None:
            rule = f"{printable(name)} has a value in VERL {release} already, so Hydra refuses the + before it"
            errors.append({"message": f"{rule}. Type this in its place:", "overrides": [typed]})
        keys_and_sections |= {part for added in names for part in _path_to(added)}
        config = config.changed({name: override.values[0] if override.values else None})
    return errors


def _path_to(name: str) -> Iterator[str]:
    return accumulate(name.split("."), "{}.{}".format)


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_typed(item)}" for key, item in value.items()) + "}"
    is_bare = isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"[\w./-]+", value))
    return str(value) if is_bare else json.dumps(value, default=str)


class _Config:
    """A launch with its model, as VERL's checks read them."""

    def __init__(self, launch: Launch, model: Model | None) -> None:
        self.launch, self.written, self.model = launch, launch.written, model
        self.values = with_verl_defaults({name: launch[name] for name in keys.TYPED_KEYS})
        self.gpus: int = self.values[keys.GPUS] * self.values[keys.NODES]
        self.longest: int | None = self.values[keys.MAX_POSITIONS] or (model.max_position_embeddings if model else None)
        self.is_megatron = "megatron" in (self["model_engine"], self[f"{ACTOR}.strategy"])

    def __getitem__(self, name: str) -> Any:
        return self.values[name] if name in self.values else plain_value(self.launch[name])

    def size(self, name: str, default: int = 0) -> int:
        """A key's value as a whole number, or the default where it is unset or is no such number."""
        value = self[name]
        return int(value) if isinstance(value, int | float) and 1 <= value < math.inf else default

    def splits(self, section: str) -> dict[str, int]:
        """By key, the counts of GPUs that share each batch of a model, and so are not data parallel."""
        leaves = "tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size"
        names = keys.in_section(f"{section}.megatron", leaves) if self.is_megatron else [_sequence_parallel(section)]
        return {name: size for name in names if (size := self.size(name, 1)) > 1}

    def data_parallel(self, section: str) -> int:
        """The parts into which a model's batches are cut."""
        return max(self.gpus // math.prod(self.splits(section).values()), 1)


def _sequence_parallel(section: str) -> str:
    return f"{section}.ulysses_sequence_parallel_size"


def _broken_rules(config: _Config) -> Iterator[StartError]:
    return (error for error in _broken_in_any_release(config) if error.since <= config.launch.release)


def _broken_in_any_release(config: _Config) -> Iterator[StartError]:
    """A cure may break a later rule but never an earlier one, so curing the first again and again comes to an end."""
    trained = {ACTOR: keys.UPDATE} | ({"critic": keys.CRITIC_UPDATE} if config.launch.has_critic else {})
    yield from _single_values(config)
    yield from _engine(config)
    yield from _engine_gpus(config)
    for section in trained:
        yield from _trainer_gpus(config, section)
    for section, batching in trained.items():
        yield from _batches(config, section, batching)
    for section, batching in trained.items():
        yield from _update(config, section, batching)
    yield from _log_probs(config, keys.OLD_LOG_PROB, ACTOR)
    if config[f"{ACTOR}.use_kl_loss"] or config["algorithm.use_kl_in_reward"]:
        yield from _log_probs(config, keys.REF_LOG_PROB, keys.REF)


def _single_values(config: _Config) -> Iterator[StartError]:
    for name in _NEVER_NULL:
        if config.written.get(name, 1) is None:
            yield StartError(f"{name} must be a number, not null", {name: keys.TYPED_KEYS[name].default})
    name = f"{ACTOR}.loss_agg_mode"
    mode = str(config.written.get(name, _LOSS_MODES[0]))
    if mode not in _LOSS_MODES and "${" not in mode:
        yield StartError(f"{name} must be one of {', '.join(_LOSS_MODES)}, not {quote(mode)}", {name: _LOSS_MODES[0]})
    name, temperature = f"{ROLLOUT}.val_kwargs.do_sample", config[f"{ROLLOUT}.temperature"]
    if config[name] is True and isinstance(temperature, float) and temperature <= 0:
        yield StartError(f"{name} needs a {ROLLOUT}.temperature above 0", {name: False})


def _engine(config: _Config) -> Iterator[StartError]:
    engine, mode = keys.ENGINE, f"{ROLLOUT}.mode"
    if config[engine] is None:
        yield StartError(f"{engine} must be set", {engine: "vllm"}, since="0.6.0")
    if config[mode] == "sync":
        yield StartError(f"{mode} cannot be sync", {mode: "async"}, since="0.7.0")
    if config.longest and config.size(keys.MODEL_LENGTH) > config.longest:
        text = f"{keys.MODEL_LENGTH} must be at most the model's max_position_embeddings, {config.longest:,}"
        yield StartError(text, {keys.MODEL_LENGTH: config.longest}, since="0.7.1")
    if 0 < config.size(keys.MODEL_LENGTH) <= (prompt := config[keys.PROMPT]) < (config.longest or math.inf):
        text = f"{keys.MODEL_LENGTH} must leave room for a response after the longest prompt, of {prompt:,} tokens"
        yield StartError(text, {keys.MODEL_LENGTH: min(prompt + config[keys.RESPONSE], config.longest or math.inf)})
    if config[keys.LORA_RANK] and config[keys.LAYERED_SUMMON] and "dummy" in config[keys.LOAD_FORMAT]:
        text = "With layered_summon, vLLM must load the weights itself, so load_format cannot be dummy"
        yield StartError(text, {keys.LOAD_FORMAT: "safetensors"})
    if config[engine] not in (None, "vllm"):
        return
    if config[keys.SEQUENCES] > (tokens := config[keys.BATCHED_TOKENS]):
        text = f"vLLM needs max_num_batched_tokens, {tokens:,}, to be at least max_num_seqs, {config[keys.SEQUENCES]:,}"
        yield StartError(text, {keys.SEQUENCES: tokens})
    rank = f"{MODEL_SECTION}.lora.rank" if config.size(f"{MODEL_SECTION}.lora.rank") else keys.LORA_RANK
    if config.size(rank) > _LARGEST_LORA_RANK and not config[f"{MODEL_SECTION}.lora.merge"]:
        yield StartError(f"vLLM needs {rank} to be at most {_LARGEST_LORA_RANK}", {rank: _LARGEST_LORA_RANK})


def _engine_gpus(config: _Config) -> Iterator[StartError]:
    pipeline, data, experts = (f"{ROLLOUT}.{kind}_parallel_size" for kind in ("pipeline_model", "data", "expert"))
    if config.size(pipeline) > 1:
        yield StartError(f"{pipeline} must be 1", {pipeline: 1}, since="0.6.0")
    tensor_parallel = config[keys.TENSOR_PARALLEL]
    per_engine = tensor_parallel * config.size(data, 1)
    if config.gpus % per_engine:
        text = f"The GPU count, {config.gpus}, must divide by the rollout's parallel size, {per_engine}"
        cure = {data: 1} if config.size(data) > 1 else {keys.TENSOR_PARALLEL: math.gcd(config.gpus, tensor_parallel)}
        yield StartError(text, cure)
    if config.model and (heads := config.model.shape["attention_heads"]) % tensor_parallel:
        text = f"The model's {heads} attention heads must divide by {keys.TENSOR_PARALLEL}, {tensor_parallel}"
        yield StartError(text, {keys.TENSOR_PARALLEL: math.gcd(heads, tensor_parallel)})
    if config.size(experts, 1) not in (1, per_engine) and config[f"{ROLLOUT}.name"] != "trtllm":
        text = f"{experts} must be 1, or the rollout's tensor times data parallel size"
        yield StartError(text, {experts: per_engine}, since="0.6.0")


def _trainer_gpus(config: _Config, section: str) -> Iterator[StartError]:
    splits = config.splits(section)
    if config.gpus % math.prod(splits.values()):
        name, size = splits.copy().popitem()
        text = f"The GPU count, {config.gpus}, must divide by {' times '.join(splits)}"
        yield StartError(text, {name: math.gcd(config.gpus, size) if len(splits) == 1 else 1})
    if section != ACTOR or not (size := splits.get(name := _sequence_parallel(ACTOR), 0)):
        return
    heads, kv_heads = (config.model.shape[what] if config.model else size for what in ("attention_heads", "kv_heads"))
    if heads % size or (kv_heads % size and size % kv_heads):
        text = f"{name}, {size}, must divide the model's {heads} attention heads"
        text += f", and divide its {kv_heads} key-value heads or be a multiple of them"
        yield StartError(text, {name: math.gcd(size, heads, kv_heads)})
    if not config[keys.REMOVE_PADDING]:
        yield StartError("Sequence parallelism needs use_remove_padding", {keys.REMOVE_PADDING: True})


def _batches(config: _Config, section: str, batching: Batching) -> Iterator[StartError]:
    """The rules on the prompts of a step and of a mini-batch. Each prompt gives `rollout.n` sequences."""
    mini_key = f"{section}.ppo_mini_batch_size"
    train, mini, samples = config[keys.TRAIN_BATCH], config.size(mini_key, 1), config[keys.SAMPLES]
    parts = config.data_parallel(section)
    unit = _fewest_prompts(parts, samples)
    fitting_mini = unit * _largest_divisor(max(train // unit, 1), max(mini // unit, 1))

    if not config[batching.dynamic]:
        if train * samples % (gpus := parts if config.is_megatron else config.gpus):
            even_mini = _rounded_down(min(mini, train), _fewest_prompts(config.gpus, samples))
            text = f"{keys.TRAIN_BATCH} times rollout.n, {train * samples:,}, must divide among {gpus} GPUs"
            yield StartError(text, {keys.TRAIN_BATCH: _rounded_down(train, even_mini)})
        if train < mini:
            text = f"{keys.TRAIN_BATCH}, {train:,}, must be at least {mini_key}, {mini:,}"
            yield StartError(text, {mini_key: fitting_mini})
    if mini * samples % parts:
        text = f"{mini_key} times rollout.n, {mini * samples:,}, must divide among {parts} GPUs"
        yield StartError(text, {mini_key: fitting_mini}, since="0.8.0")
    if train % mini and not config["trainer.use_v1"]:  # only the V1 trainer pads the last mini-batch
        text = f"Without the V1 trainer, {keys.TRAIN_BATCH}, {train:,}, must divide by {mini_key}, {mini:,}"
        cure = {mini_key: fitting_mini} if train % unit == 0 else {keys.TRAIN_BATCH: _rounded_down(train, mini)}
        yield StartError(text, cure, since="0.8.0")


def _update(config: _Config, section: str, batching: Batching) -> Iterator[StartError]:
    if config[batching.dynamic]:
        yield from _token_budget(config, batching, section)
        return
    mini_key = f"{section}.ppo_mini_batch_size"
    mini, overall = config.size(mini_key, 1), config.size(batching.overall)
    yield from _one_micro_batch(config, batching, section, ASSUMED_MICRO_BATCH)
    if overall and mini % overall:
        text = f"{mini_key}, {mini:,}, must divide by {batching.overall}, {overall:,}"
        yield StartError(text, _per_gpu_only(config, batching, _micro_batch(config, batching, section)))
    yield from _whole_micro_batches(config, batching, section, mini, "a mini-batch", OLDEST)
    if config.is_megatron:
        yield from _whole_micro_batches(config, batching, section, config[keys.TRAIN_BATCH], "a step", OLDEST)


def _log_probs(config: _Config, batching: Batching, section: str) -> Iterator[StartError]:
    is_dynamic, update_is_dynamic = config[batching.dynamic], config[keys.UPDATE.dynamic]
    if batching is keys.OLD_LOG_PROB and is_dynamic != update_is_dynamic:
        text = f"{batching.dynamic} must equal the actor's use_dynamic_bsz"
        yield StartError(text, {batching.dynamic: update_is_dynamic}, since="0.8.0")
    if not (is_dynamic and update_is_dynamic):
        like_update = micro_batch(config.values, keys.UPDATE, config.gpus) or ASSUMED_MICRO_BATCH
        yield from _one_micro_batch(config, batching, section, like_update)
    if batching is keys.REF_LOG_PROB and config[keys.LORA_RANK]:
        return  # the actor is then its own reference, and uses the rollout's sizes
    if is_dynamic:
        yield from _token_budget(config, batching, section)
        return
    train, mini = config[keys.TRAIN_BATCH], config[keys.MINI_BATCH]
    yield from _whole_micro_batches(config, batching, section, train, "a step", "0.8.0")
    if train > mini and train % mini:
        padded = math.ceil(train / mini) * mini
        yield from _whole_micro_batches(config, batching, section, padded, "a step, padded to mini-batches", "0.9.0")


def _token_budget(config: _Config, batching: Batching, section: str) -> Iterator[StartError]:
    length = config[keys.PROMPT] + config[keys.ROLLOUT_RESPONSE]
    sharing = config.size(_sequence_parallel(section), 1) * config.size(f"{section}.megatron.context_parallel_size", 1)
    is_copy = batching in keys.PASSES[1:] and batching.tokens not in config.written and config[keys.UPDATE.dynamic]
    if not is_copy and (tokens := config.size(batching.tokens, length)) * sharing < length:
        text = f"{batching.tokens}, {tokens:,}, must hold one sequence of {length:,} tokens"
        yield StartError(text, {batching.tokens: math.ceil(length / sharing)})


def _one_micro_batch(config: _Config, batching: Batching, section: str, assumed: int) -> Iterator[StartError]:
    """A pass's micro-batch is given in one of its two spellings, and the older one leaves no GPU empty."""
    per_gpu, overall = config.size(batching.per_gpu), config.size(batching.overall)
    cure = _per_gpu_only(config, batching, _micro_batch(config, batching, section) or assumed)
    if not overall:
        if not per_gpu:
            yield StartError(f"{batching.per_gpu} must be set", cure)
    elif per_gpu:
        yield StartError(f"{batching.per_gpu} cannot have a value beside its older spelling, without _per_gpu", cure)
    elif overall < config.gpus:
        yield StartError(f"{batching.overall}, {overall}, must be at least the GPU count, {config.gpus}", cure)
    elif section == ACTOR:
        yield StartError(f"{batching.per_gpu} must be set in place of its older spelling", cure, since="0.8.0")


def _whole_micro_batches(
    config: _Config, batching: Batching, section: str, prompts: int, what: str, since: str
) -> Iterator[StartError]:
    size = _micro_batch(config, batching, section)
    part, rest = divmod(prompts * config[keys.SAMPLES], config.data_parallel(section))
    if size and not rest and part % size:
        text = f"A GPU has {part:,} sequences of {what}, which must divide by {batching.per_gpu}, {size:,}"
        yield StartError(text, _per_gpu_only(config, batching, _largest_divisor(part, size)), since)


def _micro_batch(config: _Config, batching: Batching, section: str) -> int:
    """A pass's sequences on one GPU, or 0 if neither spelling is set."""
    overall = config.size(batching.overall)
    from_overall = max(overall // config.data_parallel(section), 1) if overall else 0
    return config.size(batching.per_gpu, from_overall) if batching.per_gpu in config.written else from_overall


def _per_gpu_only(config: _Config, batching: Batching, size: int) -> dict[str, Any]:
    """The change to a micro-batch, in the spelling that every release takes."""
    return ({batching.overall: None} if config.size(batching.overall) else {}) | {batching.per_gpu: size}


def _fewest_prompts(gpus: int, samples: int) -> int:
    """The smallest batch whose sequences divide evenly among some GPUs."""
    return gpus // math.gcd(gpus, samples)


def _rounded_down(number: int, step: int) -> int:
    return max(number // step, 1) * step


def _largest_divisor(number: int, limit: int) -> int:
    return next(size for size in range(min(limit, _LARGEST_DIVISOR_TRIED), 0, -1) if number % size == 0)
