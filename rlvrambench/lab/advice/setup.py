"""A launch with its model and its GPU, as the estimate reads it and as it is compared with a run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rlvrambench.lab.advice import estimate
from rlvrambench.lab.advice.devices import Device
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import launch_columns, launch_values, unused_keys
from rlvrambench.lab.verl.launch import Launch
from rlvrambench.lab.verl.privacy import shareable
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.predictors.builtin.staged.runs import LIKE_DEVICE
from rlvrambench.suite.columns import CAPACITY
from rlvrambench.suite.models import SHAPES, Model

IGNORE_EOS = f"{keys.ROLLOUT}.ignore_eos"

# As near to a launch's worst case as overrides can make it. Nothing is saved, resumed or sent to a tracker.
TRIAL = {
    keys.STEPS: 2,  # the second is the first with the optimizer's state in place
    "trainer.val_before_train": False,
    "trainer.test_freq": -1,
    "trainer.save_freq": -1,
    "trainer.resume_mode": "disable",
    "trainer.logger": "[console]",
    "trainer.default_local_dir": "rlvrambench-trial",
    keys.WARMUP: 0,
    IGNORE_EOS: True,
    "++algorithm.filter_groups.enable": False,  # full responses earn equal rewards, so it would drop them all
}

_CRITIC_MINI_BATCH = "critic.ppo_mini_batch_size"
_CRITIC_BATCHES = (keys.CRITIC_UPDATE.per_gpu, "critic.forward_micro_batch_size_per_gpu")
_CRITIC_BUDGETS = (keys.CRITIC_UPDATE.tokens, "critic.forward_max_token_len_per_gpu")
# The keys in which a launch may be smaller than a run, and still be no heavier.
SIZES = (
    *(keys.TRAIN_BATCH, keys.MINI_BATCH, keys.PROMPT, keys.RESPONSE, keys.MODEL_LENGTH),
    *(keys.SEQUENCES, keys.BATCHED_TOKENS, keys.SHARE),
    *(name for batching in keys.PASSES for name in (batching.per_gpu, batching.tokens)),
    *(_CRITIC_MINI_BATCH, *_CRITIC_BATCHES, *_CRITIC_BUDGETS),
)
_COMPARED_OTHERWISE = {*SIZES, *TRIAL, keys.MODEL, *(batching.overall for batching in keys.PASSES)}


@dataclass(frozen=True, eq=False)
class Setup:
    """All that is known of a launch before it runs. A lab's run has one too."""

    launch: Launch
    model: Model
    device: Device

    @cached_property
    def values(self) -> dict[str, Any]:
        """The value of each typed key, as it acts."""
        values = launch_values(self.launch, self.model.max_position_embeddings)
        if values[keys.LORA_RANK]:  # the actor's pass then stands in for the reference's
            reference, actor = vars(keys.REF_LOG_PROB).values(), vars(keys.OLD_LOG_PROB).values()
            values |= {own: values[name] for own, name in zip(reference, actor, strict=True)}
        if not plain_value(self.launch[f"{keys.ROLLOUT}.enable_chunked_prefill"]):  # a pass must then hold a sequence
            values[keys.BATCHED_TOKENS] = max(values[keys.BATCHED_TOKENS], values[keys.MODEL_LENGTH])
        return values

    @property
    def has_dummy_weights(self) -> bool:
        """Whether vLLM starts a LoRA run without the base model."""
        return bool(self.values[keys.LORA_RANK]) and "dummy" in self.values[keys.LOAD_FORMAT]

    @cached_property
    def row(self) -> dict[str, Any]:
        """Its columns, for the estimate."""
        entropy = (self.launch[f"{keys.ACTOR}.{name}"] for name in ("entropy_coeff", "calculate_entropy"))
        return {
            **launch_columns(self.values),
            **self.model.shape,
            CAPACITY: self.device.capacity_mib,
            LIKE_DEVICE: estimate.measured_device_of(self.device.vendor),
            estimate.SOFT_CAPPED: self.model.caps_logits,
            estimate.PADDED: not self.values[keys.REMOVE_PADDING],
            estimate.ENTROPY: any(map(plain_value, entropy)),
            estimate.NOT_CHECKPOINTED: not self.values[keys.CHECKPOINTING],
            estimate.SENDS_BASE_MODEL: self.has_dummy_weights and not self.values[keys.LAYERED_SUMMON],
        }

    @cached_property
    def sizes(self) -> list[float]:
        """The value of each of SIZES; 0 where it plays no part."""
        values = dict(self.values) | dict.fromkeys(unused_keys(self.values), 0)
        if self.launch.has_critic:
            in_use = _CRITIC_BUDGETS if plain_value(self.launch[keys.CRITIC_UPDATE.dynamic]) else _CRITIC_BATCHES
            values |= {name: plain_value(self.launch[name]) for name in (_CRITIC_MINI_BATCH, *in_use)}
        return [size if isinstance(size := values.get(name), int | float) else 0 for name in SIZES]

    @cached_property
    def other_keys(self) -> frozenset[tuple[str, Any]]:
        """Its departures beside SIZES and the trial's own keys, with only such text as a record keeps."""
        departures = self.launch.departures
        others = {name: value for name, value in departures.items() if name not in _COMPARED_OTHERWISE or value is None}
        return frozenset((name, plain_value(value)) for name, value in shareable(others).items())

    @property
    def shapes(self) -> tuple[int, ...]:
        """What tells its model from another."""
        return tuple(self.model.shape[name] for name in (*SHAPES, "kv_heads", "head_dim", "tied_embeddings"))

    def accumulates(self, length: float) -> tuple[bool, bool]:
        """Whether the actor, and the critic, sum gradients over several micro-batches of sequences of this length."""
        size = dict(zip(SIZES, self.sizes, strict=True))

        def is_split(section: str, batching: keys.Batching) -> bool:
            sequences = size[f"{section}.ppo_mini_batch_size"] * self.values[keys.SAMPLES] / self.row["gpu_count"]
            sharing = plain_value(self.launch[f"{section}.ulysses_sequence_parallel_size"])
            if size[batching.tokens]:
                return bool(sequences * length > size[batching.tokens])
            return bool(sequences * (sharing if isinstance(sharing, float) else 1) > size[batching.per_gpu])

        return is_split(keys.ACTOR, keys.UPDATE), is_split("critic", keys.CRITIC_UPDATE)
