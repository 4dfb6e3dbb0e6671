"""The information boundary: what a predictor is handed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.suite import architectures
from rlvrambench.suite.architectures import bundled_models
from rlvrambench.suite.columns import KEY, OUTCOMES, SOURCE
from rlvrambench.suite.frames import narrow
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.suite import Suite

# Names that hint at the outcome, and outcomes that a lab may have left among its settings.
WITHHELD = ("study", "case_id", "condition", "configuration_level", "upstream_id", "peak_mib", "oom")


@dataclass(frozen=True, eq=False)
class Task:
    """One prediction problem. Both frames use the column names of the suite's tables.

    `sources`: configuration_id, settings, architecture and outcomes.
    `targets`: query_id, source_configuration_id (the matched source), configuration_id, settings and
    architecture.
    """

    task_id: str
    track: str
    sources: pd.DataFrame
    targets: pd.DataFrame


Predictor = Callable[[Task], Any]


def known_models(*suites: Suite) -> dict[str, dict[str, Any]]:
    """Architectures by model id: the bundled ones, and those that the suites add."""
    return bundled_models() | {name: shape for suite in suites for name, shape in suite.architectures.items()}


def configurations_of(suite: Suite) -> pd.DataFrame:
    """The settings and architecture of each configuration."""
    hidden = {*WITHHELD, *OUTCOMES, "query_id", SOURCE}
    settings = suite.configurations.drop(columns=list(hidden), errors="ignore")
    if "model_id" not in settings:
        return settings
    shapes = {name.casefold(): shape for name, shape in known_models(suite).items()}
    rows = [shapes.get(name.casefold(), {}) for name in settings["model_id"].tolist()]
    return settings.assign(
        **{
            name: narrow(np.array([row.get(name, np.nan) for row in rows], dtype=np.float64), kind)
            for name, kind in architectures.COLUMNS.items()
            if kind and name not in settings
        }
    )


def with_outcomes(suite: Suite, settings: pd.DataFrame) -> pd.DataFrame:
    outcomes = suite.outcomes.drop(columns=[*WITHHELD, *settings.columns], errors="ignore")
    return pd.concat([settings, outcomes], axis=1)


def tasks_of(suite: Suite, track: str = ALL) -> Iterator[Task]:
    """Each task has frames of its own, so a predictor that changes them harms no other."""
    settings = configurations_of(suite)
    measured = with_outcomes(suite, settings)
    # A measurement that a lab copied into configurations.csv is still a measurement.
    asked = settings.drop(columns=list(suite.outcomes.columns.drop(KEY)), errors="ignore")
    for task, rows in suite.by_task.items():
        queries = suite.queries.iloc[rows].reset_index(drop=True)
        if track in (ALL, queries["track"][0]):
            targets = asked.iloc[suite.target[rows]].reset_index(drop=True)
            yield Task(
                task_id=task,
                track=queries["track"][0],
                sources=measured.iloc[suite.sources_of(task)].reset_index(drop=True),
                targets=pd.concat([queries[["query_id", SOURCE]], targets], axis=1),
            )
