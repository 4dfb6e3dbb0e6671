"""The budget of `stage_model_2`: LoRA or full training, with or without a critic. Sizes are MiB on one GPU.

docs/stage-model-2.md gives each formula, and says which rest on VERL's source and which on measurements.
"""

from dataclasses import dataclass

import numpy as np

from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin.staged.budget import VISIBLE, Part, tenfolds
from rlvrambench.predictors.builtin.staged.recipe import Recipe
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import Bools, Floats

STAGES = ("vllm_start", "generation", "weight_sync", "log_probs", "actor_update")

GRAPH_MIB_PER_LAYER = 16  # vLLM's captured graphs
SAMPLER_COPIES = 3  # fp32 logits that vLLM's sampler has at once, for each sequence
GRAPHED_SEQUENCES = 256  # vLLM captures no more graphs for a max_num_seqs above this

ENGINE, WEIGHTS, OPTIMIZER, GRADIENTS = "vLLM's share", "trainer weights", "optimizer state", "gradients"
CRITIC, GATHERED, BATCH, HELD = "critic", "gathered weights", "activations and logits", "memory not given back"
SLOTS = "vLLM's sequence slots"
CONTEXT = Part("GPU context", 1, "context")


@dataclass(frozen=True)
class Trained:
    """One GPU's shard of a model that is being trained.

    Attributes:
        weights: All its weights, adapters included.
        gradients: Those of the weights that are trained.
        parameter_offload: Whether the weights wait on the CPU between its passes.
        optimizer_offload: Whether Adam's state does.
    """

    weights: Floats
    gradients: Floats
    parameter_offload: Bools
    optimizer_offload: Bools

    @property
    def adam(self) -> Floats:
        """Two moments, each the size and type of the gradients."""
        return 2 * self.gradients

    @property
    def resident_weights(self) -> Floats:
        """The weights, unless they are offloaded."""
        return np.where(self.parameter_offload, 0, self.weights)

    @property
    def resident_adam(self) -> Floats:
        """Adam's state, unless it is offloaded."""
        return np.where(self.optimizer_offload, 0, self.adam)

    @property
    def resident(self) -> Floats:
        """What stays on the GPU while something else runs."""
        return self.resident_weights + self.resident_adam

    @property
    def loaded_to_train(self) -> Floats:
        """What is on the GPU only during its own update."""
        return self.weights + self.gradients + self.adam - self.resident


def actor_of(r: Recipe) -> Trained:
    """Size the actor.

    Args:
        r: The runs.

    Returns:
        Its shard. Adapters are fp32 whatever the type of the weights.
    """
    base, adapters = r.weight_bytes * r.P / r.G / MIB, 4 * r.adapters / r.G / MIB
    return Trained(base + adapters, np.where(r.full_training, base, adapters), r.parameter_offload, r.optimizer_offload)


def critic_of(r: Recipe) -> Trained:
    """Size the critic, as an fp32 model of the actor's shape.

    Args:
        r: The runs.

    Returns:
        Its shard, which is 0 for a run without one.
    """
    per_parameter = np.where(r.has_critic, 4 / r.G / MIB, 0)
    trained = np.where(r.critic_adapters > 0, r.critic_adapters, r.P)
    return Trained(
        weights=per_parameter * (r.P + r.critic_adapters),
        gradients=per_parameter * trained,
        parameter_offload=r.critic_parameter_offload,
        optimizer_offload=r.critic_optimizer_offload,
    )


def stages(r: Recipe) -> dict[str, list[Part]]:
    """Budget every stage.

    Args:
        r: The runs.

    Returns:
        The parts of each of `STAGES`.
    """
    actor, critic = actor_of(r), critic_of(r)
    budgets = (_vllm_start, _generation, _weight_sync, _log_probs, _actor_update)
    return {stage: parts(r, actor, critic) + _in_every_stage(r) for stage, parts in zip(STAGES, budgets, strict=True)}


def least_share(r: Recipe) -> Floats:
    """Find the share below which vLLM refuses to start.

    Args:
        r: The runs.

    Returns:
        The share that holds its weights, adapters, activations and graphs, and the cache of one longest sequence.
    """
    kv_heads = np.maximum(r["kv_heads"] / r.tensor_parallel, 1)  # a head is copied, never split
    cache = 4 * r.L * kv_heads * r["head_dim"] * column(r.frame, "max_model_len", r.S) / MIB
    forward_pass = 2 * r.batched_tokens * (4 * r.H + 3 * r["intermediate_size"] / r.tensor_parallel) / MIB
    sampler = SAMPLER_COPIES * r.logits(r["max_num_seqs"])
    graphs = np.where(r.eager, 0, GRAPH_MIB_PER_LAYER * r.L)
    needed = _vllm_weights(r) + cache + np.maximum(forward_pass, sampler) + graphs
    return needed / (VISIBLE * r.C)


def _in_every_stage(r: Recipe) -> list[Part]:
    """What vLLM keeps for its sequences even while it sleeps, and what a long run wastes."""
    graphed = np.minimum(r["max_num_seqs"], GRAPHED_SEQUENCES)
    return [
        Part(SLOTS, graphed, "sequence"),
        Part(SLOTS, SAMPLER_COPIES * r.logits(r["max_num_seqs"] - graphed)),
        Part("fragmentation", tenfolds(r.frame), "drift"),
    ]


def _vllm_start(r: Recipe, actor: Trained, critic: Trained) -> list[Part]:
    """vLLM takes its share beside the freshly loaded models. Adam has no state yet."""
    layer = r.weight_bytes * r["largest_layer_parameters"] / MIB
    return [
        Part(ENGINE, _engine(r)),
        Part(WEIGHTS, actor.resident_weights),
        Part(CRITIC, critic.resident_weights),
        Part("left over from loading", np.where(actor.parameter_offload, 0, layer), "residue"),
    ]


def _generation(r: Recipe, actor: Trained, critic: Trained) -> list[Part]:
    """vLLM wakes beside what is not offloaded and, on some devices, beside all that the last update used."""
    batch = _cached_batch(r)
    # Adam's state is created after the first backward pass, in the memory that the batch has just left.
    reused = np.where(tenfolds(r.frame) == 0, np.minimum(batch, actor.adam), 0)
    # The two updates take turns, so the second uses what the first left.
    update = np.maximum(actor.loaded_to_train + batch - reused, critic.loaded_to_train)
    return [
        Part(ENGINE, _engine(r)),
        Part(WEIGHTS, actor.resident_weights),
        Part(OPTIMIZER, actor.resident_adam),
        Part(CRITIC, critic.resident),
        Part(HELD, batch, "held", follows_lengths=True),
        Part(HELD, update - batch, "held"),
        CONTEXT,
    ]


def _weight_sync(r: Recipe, actor: Trained, critic: Trained) -> list[Part]:
    """vLLM's weights wake, and the actor's are loaded and copied out to them."""
    layered_copy = 2 * (r.P + r.adapters) / r.G / MIB
    lora_copy = np.where(r.gathers_whole_model, actor.weights * r.G, layered_copy)
    full_copy = actor.weights + r.weight_bytes * r.T / MIB  # a state dictionary, gathered one tensor at a time
    embeddings = np.where(actor.parameter_offload, 0, r.weight_bytes * r["non_layer_parameters"] / MIB)
    # A device that gives nothing back still has the last sync's offloaded weights, or the batch that reused them.
    batch = _cached_batch(r)
    last_sync = np.where(actor.parameter_offload, actor.weights + layered_copy, 0)
    return [
        Part(ENGINE, _kept_engine(r)),
        Part("vLLM's weights", np.where(r.free_cache_engine, _vllm_weights(r), 0)),
        Part(WEIGHTS, actor.weights),
        Part(GATHERED, np.where(r.full_training, full_copy, lora_copy) + embeddings),
        Part(OPTIMIZER, actor.resident_adam),
        Part(CRITIC, critic.resident),
        Part(HELD, batch, "held", follows_lengths=True),
        Part(HELD, np.maximum(last_sync - batch, 0), "held"),
        Part("context and transfer buffers", 1, "buffers"),
    ]


def _log_probs(r: Recipe, actor: Trained, critic: Trained) -> list[Part]:
    """The actor and the reference score the responses. The reference's own weights always wait on the CPU."""
    tokens = r.scoring_tokens
    return [
        Part(ENGINE, _kept_engine(r)),
        Part(WEIGHTS, actor.weights),
        Part(OPTIMIZER, actor.resident_adam),
        Part(CRITIC, critic.resident),
        Part(GATHERED, _gathered_for_pass(r), "batch"),
        Part(BATCH, r.logits(tokens) + _one_layer_activations(r, tokens), "batch", follows_lengths=True),
        CONTEXT,
    ]


def _actor_update(r: Recipe, actor: Trained, critic: Trained) -> list[Part]:
    """The backward pass, or Adam's step if that is larger; and the critic's update, if that is larger still."""
    tokens = r.training_tokens
    batch = r.activations(tokens) + r.logits(tokens) + _one_layer_activations(r, tokens)
    unsharded_gradients = np.where(r.full_training, 2 * r["non_layer_parameters"] / MIB, 0)
    gathered = _gathered_for_pass(r) + unsharded_gradients
    adam_scratch = np.maximum(actor.gradients, critic.gradients)  # the square root of every second moment at once
    return [
        Part(ENGINE, _kept_engine(r)),
        Part(WEIGHTS, actor.weights),
        Part(GRADIENTS, actor.gradients),
        Part(OPTIMIZER, actor.adam),
        Part(OPTIMIZER, np.maximum(adam_scratch - batch - gathered, 0), "batch"),
        Part(CRITIC, critic.resident + np.maximum(critic.loaded_to_train - actor.loaded_to_train, 0)),
        Part(GATHERED, gathered, "batch"),
        Part(BATCH, batch, "batch", follows_lengths=True),
        CONTEXT,
    ]


def _engine(r: Recipe) -> Floats:
    return VISIBLE * r.reservation


def _kept_engine(r: Recipe) -> Floats:
    """What vLLM keeps while the trainer runs."""
    return np.where(r.free_cache_engine, 0, _engine(r))


def _vllm_weights(r: Recipe) -> Floats:
    return 2 * (r.P + r.adapters) / r.tensor_parallel / MIB


def _gathered_for_pass(r: Recipe) -> Floats:
    """The embeddings in bf16, which FSDP keeps whole throughout a pass, and two layers in flight."""
    return (2 * r["non_layer_parameters"] + 2 * r.weight_bytes * r["largest_layer_parameters"]) / MIB


def _one_layer_activations(r: Recipe, tokens: Floats) -> Floats:
    """The bf16 tensors inside the layer that is being computed."""
    return 2 * tokens * (4 * r.H + 3 * r["intermediate_size"]) / MIB


def _cached_batch(r: Recipe) -> Floats:
    """What the largest batches, one trained on and one scored, leave in the allocator."""
    return r.activations(r.training_tokens) + r.logits(r.training_tokens + r.scoring_tokens / 2)
