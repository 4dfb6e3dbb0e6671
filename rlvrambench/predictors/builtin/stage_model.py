"""stage_model: budget each stage of a GRPO + LoRA run, and fit a few physical terms to the task's sources.

docs/baselines.md gives the reasoning. The form and every constant were chosen with the labels of core, scale
and hardware in view. The model is frozen: a change needs a new name.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin.quantities import Quantities, column
from rlvrambench.predictors.builtin.staged.budget import VISIBLE, Allocation, log10_steps, typical_tokens
from rlvrambench.predictors.builtin.staged.fit import Prior
from rlvrambench.predictors.builtin.staged.model import StagedModel
from rlvrambench.states import Bools, Floats
from rlvrambench.suite.tasks import Task

PRIORS: Mapping[str, Prior] = {
    "context": Prior(2500, 500, 500),  # MiB: GPU contexts, collectives, graphs
    "sequence": Prior(5, 2, 2),  # MiB for each sequence that vLLM may run at once
    "residue": Prior(8, 1, 1),  # copies of one layer that loading leaves in the allocator
    "buffers": Prior(6500, 1000, 4000),  # MiB in flight while weights go from trainer to vLLM
    "drift": Prior(300, 150, 150),  # MiB of fragmentation for each factor of ten in steps
    "batch": Prior(1, 0.1, 0.2),  # training memory, as a multiple of its formula
    "held": Prior(1, 0, 1),  # the share of the trainer's memory that it has not given back when vLLM wakes
}

RECIPE = ("algorithm", "adaptation", "rollout_tp_size")
RECIPE_UNCERTAINTY = 0.25  # of the capacity, if no source shares the target's recipe


class StageModel(StagedModel):
    """Four stages of the measured recipe. It approves no run of a recipe that its sources lack."""

    PRIORS = PRIORS

    def _stages(self, runs: pd.DataFrame) -> dict[str, list[Allocation]]:
        t = Quantities(runs)
        tokens = typical_tokens(t.S)
        batch = t.activations(t.b * tokens) + t.logits((t.b + t.c / 2) * tokens)  # to train on one, and score one
        engine = VISIBLE * t.reservation
        layer = 4 * t["largest_layer_parameters"] / MIB
        resident_shards = Allocation("shards", np.where(t.parameter_offload, 0, t.shards))
        held_batch = Allocation("batch", batch, "held", follows_lengths=True)
        context = Allocation("context", 1, "context")
        stages = {
            "vllm_start": [
                Allocation("engine", engine),
                resident_shards,
                Allocation("residue", np.where(t.parameter_offload, 0, layer), "residue"),
            ],
            "generation": [
                Allocation("engine", engine),
                resident_shards,
                Allocation("shards", np.where(t.parameter_offload, t.shards, 0), "held"),
                held_batch,
                context,
            ],
            "weight_sync": [
                Allocation("engine", np.where(t.free_cache_engine, 2 * t.P / MIB, engine)),
                Allocation("shards and their bf16 copy", 1.5 * t.shards),
                Allocation("buffers", 1, "buffers"),
                held_batch,
            ],
            "actor_update": [
                Allocation("engine", np.where(t.free_cache_engine, 0, engine)),
                Allocation("shards", t.shards),
                Allocation("optimizer", t.adam),
                Allocation("batch", batch, "batch", follows_lengths=True),
                Allocation("gathered layers", 2 * layer, "batch"),
                context,
            ],
        }
        in_every_stage = [
            Allocation("sequences", t["max_num_seqs"], "sequence"),
            Allocation("drift", log10_steps(runs), "drift"),
        ]
        return {stage: parts + in_every_stage for stage, parts in stages.items()}

    def _least_share(self, runs: pd.DataFrame) -> Floats:
        """Room for vLLM's bf16 weights and the cache of one sequence."""
        t = Quantities(runs)
        cache = 4 * t.L * t["kv_heads"] * t["head_dim"] * column(runs, "max_model_len", t.S)
        return (2 * t.P + cache) / t["rollout_tp_size"] / MIB / (VISIBLE * t.C)

    def _recipe_uncertainty(self, targets: pd.DataFrame) -> Floats:
        return np.where(self._approvable(targets), 0, RECIPE_UNCERTAINTY * Quantities(targets).C)

    def _approvable(self, targets: pd.DataFrame) -> Bools:
        """Whether some source shares the run's algorithm, adaptation and tensor parallelism."""
        names = [name for name in RECIPE if name in targets and name in self.sources]
        measured = set(_recipes(self.sources[names]))
        return np.array([recipe in measured for recipe in _recipes(targets[names])], dtype=bool)


def _recipes(cells: pd.DataFrame) -> list[tuple[str, ...]]:
    """Each row as text, so that GRPO is grpo and 1.0 is 1."""
    return [tuple(str(cell).casefold().removesuffix(".0") for cell in row) for row in cells.to_numpy(dtype=object)]


def predict(task: Task) -> pd.DataFrame:
    """The label, peak, probabilities and limiting stage of each target, from a fit to the task's sources."""
    return StageModel(task.sources).estimate(task.targets).answers()
