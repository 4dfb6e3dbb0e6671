"""The measured runs that an answer rests on: the bundled ones and a lab's, as the columns that the estimate reads."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import SuiteError
from rlvrambench.lab.advice.limits import active_values, has_dummy_weights, variant_of
from rlvrambench.lab.importing.columns import MEAN_TOKENS, kept_keys
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import columns_of
from rlvrambench.lab.verl.unmodelled import is_usual
from rlvrambench.predictors.builtin import stage_model_2
from rlvrambench.predictors.builtin.stage_model_2 import PRIORS, StageModel2
from rlvrambench.predictors.builtin.staged.budget import log10_steps
from rlvrambench.predictors.builtin.staged.runs import (
    KNOWN_MEAN,
    NOT_CHECKPOINTED,
    SENDS_BASE_MODEL,
    SOFT_CAPPED,
    Runs,
)
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import Floats
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, KEY, MEASURED_PEAK, OBSERVED
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.models import Model, by_name
from rlvrambench.suite.suite import Suite
from rlvrambench.text import plural, printable

RUN_VARIANT = "variant"  # a column of a lab's runs
ACTIVE_VALUES = "active_values"  # a column of those, and of launches

_SAME_RUN = [KEY, OBSERVED, MEASURED_PEAK]  # the suites share runs, and an imported one has copies of theirs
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


@cache
def bundled_runs() -> pd.DataFrame:
    """Every bundled run, once, with the name of its `suite`."""
    return stacked([_runs_of(resolve(name)) for name in BUNDLED]).drop_duplicates(_SAME_RUN)


def fit(own: pd.DataFrame) -> StageModel2:
    """stage_model_2, fitted to the bundled runs and to some of a lab's."""
    if own.empty:
        return _bundled_fit()
    # A run whose lengths were not recorded cannot show that a token costs less on its device.
    priors = {"batch": replace(PRIORS["batch"], device_spread=0)} if own[KNOWN_MEAN].isna().any() else {}
    return StageModel2(stacked([bundled_runs(), own]), priors)


@cache
def _bundled_fit() -> StageModel2:
    return StageModel2(bundled_runs())


def stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Several tables of runs as one. A column that is all blank says nothing, and would change the others' type."""
    return pd.concat([frame.dropna(axis=1, how="all") for frame in frames if len(frame)], ignore_index=True)


def _runs_of(suite: Suite) -> pd.DataFrame:
    runs = suite.measured_runs().assign(suite=suite.name)
    # A stored suite may use the name of one of the newer columns for text of its own.
    numbers = [MEAN_TOKENS, "steps", *(name for name, kind in CONFIG_KINDS.items() if kind)]
    return runs.drop(
        columns=[name for name in numbers if name in runs and not pd.api.types.is_numeric_dtype(runs[name])]
    )


def read_own_runs(suite: Suite | None, asked: Mapping[Any, Model]) -> tuple[pd.DataFrame, list[str]]:
    """A lab's runs that can be estimated, without copies of bundled ones; and a caveat on any that cannot.

    `asked` has the launches' own models by name, which stand in for any that the suite has no shapes of.
    """
    if suite is None:
        return bundled_runs()[:0].assign(**{RUN_VARIANT: None, ACTIVE_VALUES: None}), []
    runs, name = _with_kept_keys(_runs_of(suite), suite, asked), printable(suite.name)
    complete, lack = _complete_runs(runs)
    if complete.empty:
        raise SuiteError(f"cannot learn from {name}: {lack}")
    caveats = [f"Left out: {plural(len(runs) - len(complete), 'run')} of {name}, since {lack}."] if lack else []
    is_copy = pd.concat([bundled_runs()[_SAME_RUN], complete[_SAME_RUN]]).duplicated().to_numpy()[-len(complete) :]
    return complete[~is_copy], caveats


def _with_kept_keys(runs: pd.DataFrame, suite: Suite, asked: Mapping[Any, Model]) -> pd.DataFrame:
    """Add what an import kept beside the configuration columns: VERL's other keys, the lengths and the steps."""
    models = {name: by_name(name, suite.architectures) or asked.get(name) for name in set(runs.get("model_id", []))}
    rows = []
    for cells in runs.to_dict("records"):
        row = {str(name): value for name, value in cells.items() if pd.notna(value)}
        kept, model = kept_keys(row), models.get(row.get("model_id"))
        row = (model.shape if model else {}) | row
        given = {name: kept.get(name) for name in keys.ADVICE_KEYS}
        if given[keys.CRITIC] is not None:  # it decides, whatever the table calls the algorithm
            algorithm = str(row.get("algorithm") or "grpo").casefold()
            given[keys.ALGORITHM] = "gae" if algorithm == "ppo" else algorithm
        row |= columns_of(given)
        if "steps" in row:
            row["total_training_steps"] = max(row["steps"], 1)
        row |= {KNOWN_MEAN: row.get(MEAN_TOKENS) or np.nan, RUN_VARIANT: variant_of(row, kept)}
        row[ACTIVE_VALUES] = active_values(row, kept)
        rows.append(cells | row | further_columns(row, kept, caps_logits=model is not None and model.caps_logits))
    return pd.DataFrame(rows)


def further_columns(row: Mapping[str, Any], values: Mapping[str, Any], *, caps_logits: bool) -> dict[str, bool]:
    """What the estimate reads of a run or a launch, and no suite has a column for."""
    sends_base_model = has_dummy_weights(row, values) and not row.get("layered_summon", True)
    return {
        SOFT_CAPPED: caps_logits,
        SENDS_BASE_MODEL: sends_base_model,
        NOT_CHECKPOINTED: not is_usual(keys.CHECKPOINTING, values.get(keys.CHECKPOINTING, True)),
    }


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
    """The suite, id, main configuration columns and outcome of the run that is most like a launch."""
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
