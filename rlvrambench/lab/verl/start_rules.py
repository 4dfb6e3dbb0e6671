"""What VERL refuses at its start or in its first step, and the overrides that cure it.

The rules are restated from the wheels of VERL 0.4.1 to 0.9.1; tests/benchmarks/verl_rules.py checks them against one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import ASSUMED_MICRO_BATCH, has_critic, micro_batch, with_verl_defaults
from rlvrambench.lab.verl.keys import ACTOR, MODEL_SECTION, ROLLOUT, Batching
from rlvrambench.lab.verl.launch import NULL, Launch, as_overrides
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.text import quote

_OLDEST, _NEWEST = "0.4.1", "0.9.1"

_CRITIC_UPDATE = Batching(*(name.replace(ACTOR, "critic") for name in vars(keys.UPDATE).values()))
_CRITIC_TOKENS = 32768  # the default of its budget
_LARGEST_LORA_RANK = 512
_LOSS_MODES = ("token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm")
_NEVER_NULL = (
    *(keys.GPUS, keys.NODES, keys.PROMPT, keys.RESPONSE, keys.TRAIN_BATCH),
    *(keys.MINI_BATCH, keys.SAMPLES, keys.TENSOR_PARALLEL, keys.LORA_RANK),
)
_LARGEST_DIVISOR_TRIED = 4096

# A whole config shows its release: each of these keys is there from one release on, and the last one found counts.
_FIRST_KEY_OF_RELEASE = {
    "0.6.0": "reward_model.nnodes",
    "0.7.0": f"{ACTOR}.tau_neg",
    "0.7.1": "reward.num_workers",
    "0.8.0": "distillation.enabled",
    "0.9.0": "trainer.use_v1",
}
_FEWEST_KEYS_OF_WHOLE_CONFIG = 200  # that of 0.4.1 has 276


@dataclass(frozen=True)
class StartError:
    """One rule that a launch breaks.

    Attributes:
        rule: The rule, with the launch's own figures.
        changes: The values that cure it, by key; None is null.
        since: The first release that it holds for.
    """

    rule: str
    changes: dict[str, Any]
    since: str = _OLDEST

    @property
    def message(self) -> str:
        """The rule as a sentence, with the releases that it holds for."""
        return f"{self.rule} (VERL {self.since} to {_NEWEST})."

    @property
    def overrides(self) -> list[str]:
        """The cure, as it is typed."""
        return as_overrides(self.changes)

    def to_dict(self) -> dict[str, Any]:
        """The error as JSON has it."""
        return {"message": self.message, "overrides": self.overrides}


def start_errors(launch: Launch, max_position_embeddings: int | None = None) -> list[StartError]:
    """Each broken rule that needs a cure of its own. The cures agree, and together they leave no rule broken."""
    all_cures = cures(launch, max_position_embeddings)
    broken = {error.rule: error for error in _broken_rules(_Config(launch, max_position_embeddings))}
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


def cures(launch: Launch, max_position_embeddings: int | None = None) -> dict[str, Any]:
    """The changes after which a launch breaks no rule; none, if it breaks none."""
    changes: dict[str, Any] = {}
    while error := next(_broken_rules(_Config(launch, max_position_embeddings)), None):
        changes |= error.changes
        launch = launch.changed(error.changes)
    return changes


def start_caveats(launch: Launch) -> list[str]:
    """Sentences on what only the latest releases refuse, in overrides that seem to be written for an earlier one."""
    if launch.given.get(keys.UPDATE.dynamic) or _release_of(launch.flat()):
        return []
    return [
        f"VERL 0.8.0 and later accept {batching.overall} in their check, but then stop: they need {batching.per_gpu}."
        for batching in (keys.UPDATE, keys.OLD_LOG_PROB)
        if batching.overall in launch.given and batching.per_gpu not in launch.given
    ]


class _Config:
    """A launch as VERL sees it: VERL 0.9.1's defaults, and over them the launch's own values."""

    def __init__(self, launch: Launch, max_position_embeddings: int | None) -> None:
        self.written = launch.flat()
        self.release = _release_of(self.written)
        self.values = with_verl_defaults(launch.given)
        self.gpus: int = self.values[keys.GPUS] * self.values[keys.NODES]
        self.longest: int | None = self.values[keys.MAX_POSITIONS] or max_position_embeddings
        self.is_megatron = "megatron" in (self["model_engine"], self[f"{ACTOR}.strategy"])

    def __getitem__(self, name: str) -> Any:
        """A key's value. One that is not typed is None where it is unset, whatever its default."""
        if name in self.values:
            return self.values[name]
        if name not in self.written and name in keys.FOLLOWS:
            return self[keys.FOLLOWS[name]]
        return plain_value(self.written.get(name))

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


def _release_of(config: Mapping[str, Any]) -> str | None:
    """The release that a whole config is from, as far as the rules differ; None for some overrides."""
    if len(config) < _FEWEST_KEYS_OF_WHOLE_CONFIG:
        return None
    return max((release for release, name in _FIRST_KEY_OF_RELEASE.items() if name in config), default=_OLDEST)


def _broken_rules(config: _Config) -> Iterator[StartError]:
    return (error for error in _broken_in_any_release(config) if error.since <= (config.release or _NEWEST))


def _broken_in_any_release(config: _Config) -> Iterator[StartError]:
    """A cure may break a later rule but never an earlier one, so curing the first again and again comes to an end."""
    trained = {ACTOR: keys.UPDATE} | ({"critic": _CRITIC_UPDATE} if has_critic(config.values) else {})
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
        if config.written.get(name) == NULL:
            yield StartError(f"{name} must be a number, not null", {name: keys.TYPED_KEYS[name].default})
    name = f"{ACTOR}.loss_agg_mode"
    mode = str(config.written.get(name, _LOSS_MODES[0]))
    if mode not in _LOSS_MODES and "${" not in mode:
        yield StartError(f"{name} must be one of {', '.join(_LOSS_MODES)}, not {quote(mode)}", {name: _LOSS_MODES[0]})
    name, temperature = f"{ROLLOUT}.val_kwargs.do_sample", config[f"{ROLLOUT}.temperature"]
    if config[name] is True and isinstance(temperature, float) and temperature <= 0:
        yield StartError(f"{name} needs a {ROLLOUT}.temperature above 0", {name: False})


def _engine(config: _Config) -> Iterator[StartError]:
    engine, mode = f"{ROLLOUT}.name", f"{ROLLOUT}.mode"
    if config[engine] is None:
        yield StartError(f"{engine} must be set", {engine: "vllm"}, since="0.6.0")
    if config[mode] == "sync":
        yield StartError(f"{mode} cannot be sync", {mode: "async"}, since="0.7.0")
    if config.longest and config.size(keys.MODEL_LENGTH) > config.longest:
        text = f"{keys.MODEL_LENGTH} must be at most the model's max_position_embeddings, {config.longest:,}"
        yield StartError(text, {keys.MODEL_LENGTH: config.longest}, since="0.7.1")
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
    if config.size(experts, 1) not in (1, per_engine) and config[f"{ROLLOUT}.name"] != "trtllm":
        text = f"{experts} must be 1, or the rollout's tensor times data parallel size"
        yield StartError(text, {experts: per_engine}, since="0.6.0")


def _trainer_gpus(config: _Config, section: str) -> Iterator[StartError]:
    splits = config.splits(section)
    if config.gpus % math.prod(splits.values()):
        name, size = splits.copy().popitem()
        text = f"The GPU count, {config.gpus}, must divide by {' times '.join(splits)}"
        yield StartError(text, {name: math.gcd(config.gpus, size) if len(splits) == 1 else 1})
    if section == ACTOR and _sequence_parallel(ACTOR) in splits and not config[keys.REMOVE_PADDING]:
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
    yield from _whole_micro_batches(config, batching, section, mini, "a mini-batch", _OLDEST)
    if config.is_megatron:
        yield from _whole_micro_batches(config, batching, section, config[keys.TRAIN_BATCH], "a step", _OLDEST)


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
    is_copy = batching.tokens in keys.FOLLOWS and batching.tokens not in config.written and config[keys.UPDATE.dynamic]
    if not is_copy and (tokens := config.size(batching.tokens, _CRITIC_TOKENS)) * sharing < length:
        text = f"{batching.tokens}, {tokens:,}, must hold one sequence of {length:,} tokens"
        yield StartError(text, {batching.tokens: math.ceil(length / sharing)})


def _one_micro_batch(config: _Config, batching: Batching, section: str, assumed: int) -> Iterator[StartError]:
    """A pass's micro-batch is given in one of its two spellings, and the older one leaves no GPU empty."""
    per_gpu, overall = config.size(batching.per_gpu), config.size(batching.overall)
    cure = _per_gpu_only(config, batching, _micro_batch(config, batching, section) or assumed)
    in_its_place = f"{batching.per_gpu} must be set in place of its older spelling"
    if not overall:
        if not per_gpu:
            yield StartError(f"{batching.per_gpu} must be set", cure)
    elif per_gpu:
        yield StartError(f"{batching.per_gpu} and its older spelling, without _per_gpu, cannot both be set", cure)
    elif overall < config.gpus:
        yield StartError(f"{batching.overall}, {overall}, must be at least the GPU count, {config.gpus}", cure)
    elif section == "critic" and batching.per_gpu not in config.written:  # its default is a copy of the older key
        yield StartError(in_its_place, cure, since="0.6.0")
    elif section == ACTOR and config.release:  # of an unknown release, `start_caveats` speaks
        yield StartError(in_its_place, cure, since="0.8.0")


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
    return config.size(batching.per_gpu, from_overall)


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
