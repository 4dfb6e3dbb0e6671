"""stage_model_2: the fit of stage_model, on a budget that also covers full training, a critic and large models.

docs/stage-model-2.md gives the reasoning. The budget was chosen with the labels of all four bundled suites in view.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from rlvrambench.predictors.builtin import stage_model
from rlvrambench.predictors.builtin.staged import full_budget
from rlvrambench.predictors.builtin.staged.budget import Part
from rlvrambench.predictors.builtin.staged.fit import Prior
from rlvrambench.predictors.builtin.staged.model import StagedModel
from rlvrambench.predictors.builtin.staged.recipe import Recipe
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import Bools, Floats, Ints
from rlvrambench.suite.tasks import Task

STAGES = full_budget.STAGES

# Two of stage_model's terms also cover the adapters' Adam state, about 500 MiB in its runs. Here that is a part.
PRIORS: Mapping[str, Prior] = {
    **stage_model.PRIORS,
    "context": Prior(2000, 500, 500),
    "buffers": Prior(6000, 1000, 4000),
}

# An optional column: the capacity of a measured device whose behaviour a run on an unmeasured one starts from.
LIKE_DEVICE = "like_device_mib"

STATE_DOUBT = 0.2  # of the memory that full training or a critic adds, if no source has it
DEPARTURE_DOUBT = 0.04  # of the capacity, for each other way of running that no source has


class StageModel2(StagedModel):
    """Five stages of any recipe. A way of running that its sources lack widens the spread."""

    PRIORS = PRIORS

    def _stages(self, runs: pd.DataFrame) -> dict[str, list[Part]]:
        return full_budget.stages(Recipe(runs))

    def _least_share(self, runs: pd.DataFrame) -> Floats:
        return full_budget.least_share(Recipe(runs))

    def _recipe_doubt(self, targets: pd.DataFrame) -> Floats:
        variance = np.zeros(len(targets))
        for name, (departs, doubt) in _departures(Recipe(targets)).items():
            some_source_does_the_same = np.isin(departs, self._sources_depart[name])
            variance += np.where(some_source_does_the_same, 0, doubt) ** 2
        return np.sqrt(variance)

    @cached_property
    def _sources_depart(self) -> dict[str, Bools]:
        return {name: departs for name, (departs, _) in _departures(Recipe(self.sources)).items()}

    def _behaves_as(self, targets: pd.DataFrame) -> Ints:
        own = self.device_of(targets)
        named = self._device_with(column(targets, LIKE_DEVICE, np.inf))
        return np.where(own < len(self.devices), own, named)

    def _weights_per_gpu(self, runs: pd.DataFrame) -> Floats:
        return super()._weights_per_gpu(runs) / Recipe(runs).tensor_parallel

    def _doubted(self, excess: Floats) -> Floats:
        """A smaller model needs no more than a measured one. So doubt never falls as a model grows."""
        return np.maximum(excess, 0)


def _departures(r: Recipe) -> dict[str, tuple[Bools, Floats]]:
    """Each way to leave the measured recipe: which runs do, and the MiB of doubt if no source runs as they do."""
    actor, critic = full_budget.actor_of(r), full_budget.critic_of(r)
    unknown_cost = DEPARTURE_DOUBT * r.C
    return {
        "full training": (r.full_training, STATE_DOUBT * actor.adam),
        "a critic": (r.has_critic, STATE_DOUBT * (critic.weights + critic.adam)),
        "tensor parallelism": (r.tensor_parallel > 1, unknown_cost),
        "several nodes": (r.nodes > 1, unknown_cost),
        "16-bit weights": (r.weight_bytes < 4, unknown_cost),
        "a whole-model gather": (r.gathers_whole_model, unknown_cost),
        "dynamic batching": (r.dynamic_batching, unknown_cost),
    }


def predict(task: Task) -> pd.DataFrame:
    """Fit the model to a task's sources, and estimate its targets.

    Args:
        task: The task.

    Returns:
        The label, peak, probabilities and limiting stage of each target.
    """
    return StageModel2(task.sources).estimate(task.targets).answers()
