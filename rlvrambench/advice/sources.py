"""The measured runs that an answer rests on, and stage_model_2 fitted to them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import SuiteError
from rlvrambench.predictors.builtin import stage_model_2
from rlvrambench.predictors.builtin.stage_model_2 import StageModel2
from rlvrambench.predictors.builtin.staged.budget import log10_steps
from rlvrambench.predictors.builtin.staged.runs import Runs
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import Floats
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, KEY, MEASURED_PEAK, OBSERVED, VARIANT
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import configurations_of, with_outcomes
from rlvrambench.text import plural, printable
from rlvrambench.verl.unmodelled import Bearing, classify, is_usual

_BUDGETED = {"algorithm": ("", "grpo", "ppo", "gae"), "adaptation": ("", "lora", "full")}
_SHOWN = (
    "suite",
    KEY,
    "model_id",
    CAPACITY,
    "algorithm",
    "adaptation",
    "gpu_count",
    "vllm_gpu_memory_utilization",
    "actor_micro_batch",
    "parameter_offload",
    "free_cache_engine",
    OBSERVED,
    MEASURED_PEAK,
)


@dataclass(frozen=True)
class Sources:
    """The fit.

    Attributes:
        model: stage_model_2. Its `sources` have a column `suite`.
        caveats: Sentences on the lab's runs that were left out.
    """

    model: StageModel2
    caveats: tuple[str, ...] = ()


def fit_sources(own: Suite | None) -> Sources:
    """Fit the model to every bundled run, and to a lab's."""
    if own is None:
        return _bundled_fit()
    runs, name = _runs_of(own), printable(own.name)
    budgeted = runs[_has_budgeted_recipe(runs)]
    complete, lack = _complete_runs(budgeted)
    if lack and complete.empty:
        raise SuiteError(f"cannot learn from {name}: {lack}")
    caveats = []
    if other_recipes := len(runs) - len(budgeted):
        caveats.append(f"Left out of the fit: {plural(other_recipes, 'run')} of {name} whose recipe is not modelled.")
    if lack:
        caveats.append(f"Left out of the fit: {plural(len(budgeted) - len(complete), 'run')} of {name}, since {lack}.")
    return Sources(_fit([*_bundled_runs(), complete]), tuple(caveats))


@cache
def _bundled_fit() -> Sources:
    return Sources(_fit(list(_bundled_runs())))


@cache
def _bundled_runs() -> tuple[pd.DataFrame, ...]:
    return tuple(_runs_of(resolve(name)) for name in BUNDLED)


def _fit(frames: list[pd.DataFrame]) -> StageModel2:
    # A column that is all blank says nothing, and would change the type of the others.
    runs = pd.concat([frame.dropna(axis=1, how="all") for frame in frames if len(frame)], ignore_index=True)
    return StageModel2(runs.drop_duplicates([KEY, OBSERVED, MEASURED_PEAK]))  # the suites share runs


def _runs_of(suite: Suite) -> pd.DataFrame:
    runs = with_outcomes(suite, configurations_of(suite)).assign(suite=suite.name)
    # A stored suite may use the name of one of the newer columns for text of its own.
    own_text = [name for name in runs if CONFIG_KINDS.get(str(name)) and not pd.api.types.is_numeric_dtype(runs[name])]
    return runs.drop(columns=own_text)


def _has_budgeted_recipe(runs: pd.DataFrame) -> "pd.Series[bool]":
    budgeted = pd.Series(True, index=runs.index)
    for name, values in _BUDGETED.items():
        budgeted &= runs[name].fillna("").astype(str).str.casefold().isin(values)
    if VARIANT in runs:
        budgeted &= ~runs[VARIANT].fillna("").astype(str).map(_sets_unmodelled_key).astype(bool)
    return budgeted


def _sets_unmodelled_key(variant: str) -> bool:
    pairs = (word.partition("=") for word in variant.split())
    return any(classify(name) is Bearing.UNMODELLED and not is_usual(name, value) for name, _, value in pairs)


def _complete_runs(runs: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The runs that have every cell that the budget needs, and what the first of the others lacks."""
    # Runs with the same blank cells lack the same thing, so each such group is tried once.
    blank_cells = [runs[name].isna() for name in runs]
    incomplete, first_lack = [], ""
    for _, group in runs.groupby(blank_cells, sort=False):
        try:
            stage_model_2.stages(Runs(group))
            stage_model_2.least_share(Runs(group))
        except SuiteError as error:
            incomplete += list(group.index)
            first_lack = first_lack or str(error)
    return runs.drop(index=incomplete), first_lack


def nearest_run(sources: pd.DataFrame, row: dict[str, Any]) -> dict[str, Any]:
    """Find the source at the least distance from a launch."""
    distances = np.abs(_coordinates(sources) - _coordinates(pd.DataFrame([row]))).sum(axis=1)
    run = sources.iloc[[int(distances.argmin())]].to_dict("records")[0]
    return {name: None if pd.isna(run[name]) else run[name] for name in _SHOWN}


def _coordinates(runs: pd.DataFrame) -> Floats:
    """Sizes count by their ratio. The weights put the device first, and then the model and how it is trained."""
    r = Runs(runs)
    weighted = [
        (8, np.log(r.C)),
        (6, np.log(r.P)),
        (3, r.full_training),
        (3, r.has_critic),
        (2, np.log(r.G)),
        (2, r.parameter_offload),
        (2, r.free_cache_engine),
        (10, r["vllm_gpu_memory_utilization"]),
        (0.5, np.log(column(runs, "actor_micro_batch", 1))),
        (0.25, np.log(r.S)),
        (0.05, log10_steps(runs)),
    ]
    return np.column_stack([weight * values for weight, values in weighted])
