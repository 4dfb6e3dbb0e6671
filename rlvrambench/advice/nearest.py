"""The measured run that is most like a launch."""

from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.advice.rows import Row
from rlvrambench.predictors.builtin.staged.budget import log10_steps
from rlvrambench.predictors.builtin.staged.runs import Runs
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import Floats
from rlvrambench.suite.columns import CAPACITY, KEY, MEASURED_PEAK, OBSERVED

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


def nearest_run(sources: pd.DataFrame, row: Row) -> dict[str, Any]:
    """Find the source at the least distance from a launch.

    Args:
        sources: The measured runs.
        row: The launch's columns.

    Returns:
        That run's suite, id, main configuration columns and outcome; None for what it lacks.
    """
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
