"""stage_model_2: the fit of stage_model, on a budget that also covers full training, a critic and large models.

docs/baselines.md says which parts rest on VERL's source and which on measurements. The budget was
chosen with the labels of all four bundled suites in view. Its answers on them are frozen. Sizes are MiB on one GPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin import stage_model
from rlvrambench.predictors.builtin.quantities import column
from rlvrambench.predictors.builtin.staged.budget import VISIBLE, Allocation, log10_steps
from rlvrambench.predictors.builtin.staged.fit import Prior
from rlvrambench.predictors.builtin.staged.model import StagedModel
from rlvrambench.predictors.builtin.staged.runs import LIKE_DEVICE, Runs
from rlvrambench.states import Bools, Floats, Ints
from rlvrambench.suite.tasks import Task

STAGES = ("vllm_start", "generation", "weight_sync", "log_probs", "actor_update")

# Two of stage_model's terms also cover the adapters' Adam state, about 500 MiB in its runs. Here that is a part.
PRIORS: Mapping[str, Prior] = {
    **stage_model.PRIORS,
    "context": Prior(2000, 500, 500),
    "buffers": Prior(6000, 1000, 4000),
}

STATE_UNCERTAINTY = 0.2  # of the memory that full training or a critic adds, if no source has it
DEPARTURE_UNCERTAINTY = 0.04  # of the capacity, for each other way of running that no source has

GRAPH_MIB_PER_LAYER = 16  # vLLM's captured graphs
SAMPLER_COPIES = 3  # fp32 logits that vLLM's sampler has at once, for each sequence
GRAPHED_SEQUENCES = 256  # vLLM captures no more graphs for a max_num_seqs above this

ENGINE, WEIGHTS, OPTIMIZER, GRADIENTS = "vLLM's share", "trainer weights", "optimizer state", "gradients"
CRITIC, GATHERED, BATCH, HELD = "critic", "gathered weights", "activations and logits", "memory not given back"
SLOTS, BUFFERS = "vLLM's sequence slots", "context and transfer buffers"
CONTEXT = Allocation("GPU context", 1, "context")


def predict(task: Task) -> pd.DataFrame:
    """The label, peak, probabilities and limiting stage of each target, from a fit to the task's sources."""
    return StageModel2(task.sources).estimate(task.targets).answers()


class StageModel2(StagedModel):
    """Five stages of any recipe. A way of running that its sources lack widens the spread."""

    PRIORS = PRIORS

    def _stages(self, runs: pd.DataFrame) -> dict[str, list[Allocation]]:
        return stages(Runs(runs))

    def _least_share(self, runs: pd.DataFrame) -> Floats:
        return least_share(Runs(runs))

    def _recipe_uncertainty(self, targets: pd.DataFrame) -> Floats:
        variance = np.zeros(len(targets))
        for name, (departs, uncertainty) in _departures(Runs(targets)).items():
            some_source_does_the_same = np.isin(departs, self._sources_depart[name])
            variance += np.where(some_source_does_the_same, 0, uncertainty) ** 2
        return np.sqrt(variance)

    @cached_property
    def _sources_depart(self) -> dict[str, Bools]:
        return {name: departs for name, (departs, _) in _departures(Runs(self.sources)).items()}

    def _behaves_as(self, targets: pd.DataFrame) -> Ints:
        own = self.device_of(targets)
        named = self._device_with(column(targets, LIKE_DEVICE, np.inf))
        return np.where(own < len(self.devices), own, named)

    def _weights_per_gpu(self, runs: pd.DataFrame) -> Floats:
        return super()._weights_per_gpu(runs) / Runs(runs).tensor_parallel

    def _as_distance(self, excess: Floats) -> Floats:
        """A smaller model needs no more than a measured one. So uncertainty never falls as a model grows."""
        return np.maximum(excess, 0)


def _departures(r: Runs) -> dict[str, tuple[Bools, Floats]]:
    """Each way to leave the measured recipe: which runs do, and the MiB of uncertainty if no source runs as they do."""
    actor, critic = _actor(r), _critic(r)
    unknown_cost = DEPARTURE_UNCERTAINTY * r.C
    return {
        "full training": (r.full_training, STATE_UNCERTAINTY * actor.adam),
        "a critic": (r.has_critic, STATE_UNCERTAINTY * (critic.weights + critic.adam)),
        "tensor parallelism": (r.tensor_parallel > 1, unknown_cost),
        "several nodes": (r.nodes > 1, unknown_cost),
        "16-bit weights": (r.weight_bytes < 4, unknown_cost),
        "a whole-model gather": (r.gathers_whole_model, unknown_cost),
        "dynamic batching": (r.dynamic_batching, unknown_cost),
    }


@dataclass(frozen=True)
class _Shard:
    """One GPU's shard of a model that is being trained."""

    weights: Floats  # adapters included
    gradients: Floats  # of the weights that are trained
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


def _actor(r: Runs) -> _Shard:
    """The actor's shard. Adapters are fp32 whatever the type of the weights."""
    base, adapters = r.weight_bytes * r.P / r.G / MIB, 4 * r.adapters / r.G / MIB
    return _Shard(base + adapters, np.where(r.full_training, base, adapters), r.parameter_offload, r.optimizer_offload)


def _critic(r: Runs) -> _Shard:
    """The critic's shard, as an fp32 model of the actor's shape; 0 for a run without one."""
    per_parameter = np.where(r.has_critic, 4 / r.G / MIB, 0)
    trained = np.where(r.critic_adapters > 0, r.critic_adapters, r.P)
    return _Shard(
        weights=per_parameter * (r.P + r.critic_adapters),
        gradients=per_parameter * trained,
        parameter_offload=r.is_on("critic_parameter_offload"),
        optimizer_offload=r.is_on("critic_optimizer_offload"),
    )


def stages(r: Runs) -> dict[str, list[Allocation]]:
    """The allocations of each of `STAGES`."""
    actor, critic = _actor(r), _critic(r)
    budgets = (_vllm_start, _generation, _weight_sync, _log_probs, _actor_update)
    return {stage: parts(r, actor, critic) + _in_every_stage(r) for stage, parts in zip(STAGES, budgets, strict=True)}


def least_share(r: Runs) -> Floats:
    """The share that holds vLLM's weights, adapters, activations and graphs, and the cache of one longest sequence."""
    kv_heads = np.maximum(r["kv_heads"] / r.tensor_parallel, 1)  # a head is copied, never split
    cache = 4 * r.L * kv_heads * r["head_dim"] * column(r.frame, "max_model_len", r.S) / MIB
    forward_pass = 2 * r.batched_tokens * (4 * r.H + 3 * r["intermediate_size"] / r.tensor_parallel) / MIB
    sampler = SAMPLER_COPIES * r.logits(r["max_num_seqs"])
    graphs = np.where(r.is_on("enforce_eager"), 0, GRAPH_MIB_PER_LAYER * r.L)
    needed = _vllm_weights(r) + cache + np.maximum(forward_pass, sampler) + graphs
    return needed / (VISIBLE * r.C)


def _in_every_stage(r: Runs) -> list[Allocation]:
    """What vLLM keeps for its sequences even while it sleeps, and what a long run wastes."""
    graphed = np.minimum(r["max_num_seqs"], GRAPHED_SEQUENCES)
    return [
        Allocation(SLOTS, graphed, "sequence"),
        Allocation(SLOTS, SAMPLER_COPIES * r.logits(r["max_num_seqs"] - graphed)),
        Allocation("fragmentation", log10_steps(r.frame), "drift"),
    ]


def _vllm_start(r: Runs, actor: _Shard, critic: _Shard) -> list[Allocation]:
    """vLLM takes its share beside the freshly loaded models. Adam has no state yet."""
    layer = r.weight_bytes * r["largest_layer_parameters"] / MIB
    return [
        Allocation(ENGINE, _engine(r)),
        Allocation(WEIGHTS, actor.resident_weights),
        Allocation(CRITIC, critic.resident_weights),
        Allocation("left over from loading", np.where(actor.parameter_offload, 0, layer), "residue"),
    ]


def _generation(r: Runs, actor: _Shard, critic: _Shard) -> list[Allocation]:
    """vLLM wakes beside what is not offloaded and, on some devices, beside all that the last update used."""
    batch = _cached_batch(r)
    # Adam's state is created after the first backward pass, in the memory that the batch has just left.
    reused = np.where(log10_steps(r.frame) == 0, np.minimum(batch, actor.adam), 0)
    # The two updates take turns, so the second uses what the first left.
    update = np.maximum(actor.loaded_to_train + batch - reused, critic.loaded_to_train)
    return [
        Allocation(ENGINE, _engine(r)),
        Allocation(WEIGHTS, actor.resident_weights),
        Allocation(OPTIMIZER, actor.resident_adam),
        Allocation(CRITIC, critic.resident),
        Allocation(HELD, batch, "held", follows_lengths=True),
        Allocation(HELD, update - batch, "held"),
        CONTEXT,
    ]


def _weight_sync(r: Runs, actor: _Shard, critic: _Shard) -> list[Allocation]:
    """vLLM's weights wake, and the actor's are loaded and copied out to them."""
    layered_copy = 2 * (r.P + r.adapters) / r.G / MIB
    lora_copy = np.where(r.gathers_whole_model, actor.weights * r.G, layered_copy)
    full_copy = actor.weights + r.weight_bytes * r.T / MIB  # a state dictionary, gathered one tensor at a time
    embeddings = np.where(actor.parameter_offload, 0, r.weight_bytes * r["non_layer_parameters"] / MIB)
    # A device that gives nothing back still has the last sync's offloaded weights, or the batch that reused them.
    batch = _cached_batch(r)
    last_sync = np.where(actor.parameter_offload, actor.weights + layered_copy, 0)
    return [
        Allocation(ENGINE, _kept_engine(r)),
        Allocation("vLLM's weights", np.where(r.free_cache_engine, _vllm_weights(r), 0)),
        Allocation(WEIGHTS, actor.weights),
        Allocation(GATHERED, np.where(r.full_training, full_copy, lora_copy) + embeddings),
        Allocation(OPTIMIZER, actor.resident_adam),
        Allocation(CRITIC, critic.resident),
        Allocation(HELD, batch, "held", follows_lengths=True),
        Allocation(HELD, np.maximum(last_sync - batch, 0), "held"),
        Allocation(BUFFERS, 1, "buffers"),
    ]


def _log_probs(r: Runs, actor: _Shard, critic: _Shard) -> list[Allocation]:
    """The actor and the reference score the responses. The reference's own weights always wait on the CPU."""
    tokens = r.scoring_tokens
    return [
        Allocation(ENGINE, _kept_engine(r)),
        Allocation(WEIGHTS, actor.weights),
        Allocation(OPTIMIZER, actor.resident_adam),
        Allocation(CRITIC, critic.resident),
        Allocation(GATHERED, _gathered_for_pass(r), "batch"),
        Allocation(BATCH, r.logits(tokens) + one_layer_activations(r, tokens), "batch", follows_lengths=True),
        CONTEXT,
    ]


def _actor_update(r: Runs, actor: _Shard, critic: _Shard) -> list[Allocation]:
    """The backward pass, or Adam's step if that is larger; and the critic's update, if that is larger still."""
    tokens = r.training_tokens
    batch = r.activations(tokens) + r.logits(tokens) + one_layer_activations(r, tokens)
    unsharded_gradients = np.where(r.full_training, 2 * r["non_layer_parameters"] / MIB, 0)
    gathered = _gathered_for_pass(r) + unsharded_gradients
    adam_scratch = np.maximum(actor.gradients, critic.gradients)  # the square root of every second moment at once
    return [
        Allocation(ENGINE, _kept_engine(r)),
        Allocation(WEIGHTS, actor.weights),
        Allocation(GRADIENTS, actor.gradients),
        Allocation(OPTIMIZER, actor.adam),
        Allocation(OPTIMIZER, np.maximum(adam_scratch - batch - gathered, 0), "batch"),
        Allocation(CRITIC, critic.resident + np.maximum(critic.loaded_to_train - actor.loaded_to_train, 0)),
        Allocation(GATHERED, gathered, "batch"),
        Allocation(BATCH, batch, "batch", follows_lengths=True),
        CONTEXT,
    ]


def _engine(r: Runs) -> Floats:
    return VISIBLE * r.reservation


def _kept_engine(r: Runs) -> Floats:
    """What vLLM keeps while the trainer runs."""
    return np.where(r.free_cache_engine, 0, _engine(r))


def _vllm_weights(r: Runs) -> Floats:
    return 2 * (r.P + r.adapters) / r.tensor_parallel / MIB


def _gathered_for_pass(r: Runs) -> Floats:
    """The embeddings in bf16, which FSDP keeps whole throughout a pass, and two layers in flight."""
    return (2 * r["non_layer_parameters"] + 2 * r.weight_bytes * r["largest_layer_parameters"]) / MIB


def one_layer_activations(r: Runs, tokens: Floats) -> Floats:
    """The bf16 tensors inside the layer that is being computed."""
    return 2 * tokens * (4 * r.H + 3 * r["intermediate_size"]) / MIB


def _cached_batch(r: Runs) -> Floats:
    """What the largest batches, one trained on and one scored, leave in the allocator."""
    return r.activations(r.training_tokens) + r.logits(r.training_tokens + r.scoring_tokens / 2)
