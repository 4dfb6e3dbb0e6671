"""The information boundary: what a predictor is handed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlvrambench.problems import announce
from rlvrambench.suite.columns import CONFIG_KINDS, KEY, OUTCOMES, QUERY_ID, SOURCE, narrow, with_defaults
from rlvrambench.suite.folder import ALL
from rlvrambench.suite.models import COLUMNS as SHAPE_COLUMNS
from rlvrambench.suite.models import Shape, by_name
from rlvrambench.text import listing, printable

if TYPE_CHECKING:
    from rlvrambench.suite.suite import Suite

# Names that hint at the outcome, and outcomes that a lab may have left among its configuration columns.
WITHHELD = ("study", "case_id", "condition", "configuration_level", "upstream_id", "peak_mib", "oom")

_KNOWN_BEFOREHAND = {*CONFIG_KINDS, *SHAPE_COLUMNS}


@dataclass(frozen=True, eq=False)
class Task:
    """One prediction problem. Both frames use the column names of the suite's tables.

    Optional configuration columns that are blank or absent there hold their defaults here.

    Attributes:
        task_id: The task's id.
        track: The track that it belongs to.
        sources: One row per measured configuration: configuration_id, configuration columns, architecture and
            outcomes.
        targets: One row per query: query_id, source_configuration_id (the matched source), configuration_id,
            configuration columns and architecture.
    """

    task_id: str
    track: str
    sources: pd.DataFrame
    targets: pd.DataFrame


Predictor = Callable[[Task], Any]


def configurations_of(suite: "Suite") -> pd.DataFrame:
    """What may be known of each configuration before it is run.

    Args:
        suite: A loaded suite.

    Returns:
        Its configurations, with defaults filled in and with their models' architectures.
    """
    hidden = {*WITHHELD, *OUTCOMES, QUERY_ID, SOURCE}
    frame = with_defaults(suite.configurations.drop(columns=list(hidden), errors="ignore"))
    if "model_id" not in frame:
        return frame
    model_of_row, names = pd.factorize(frame["model_id"])
    shapes = [_shape_of(name, suite) for name in names]
    added = {}
    for column, kind in SHAPE_COLUMNS.items():
        if kind and column not in frame:
            by_model = np.array([shape.get(column, np.nan) for shape in shapes], dtype=np.float64)
            added[column] = narrow(by_model[model_of_row], kind)
    return frame.assign(**added)


def _shape_of(name: str, suite: "Suite") -> Shape:
    model = by_name(name, suite.architectures)
    if model is None:
        return {}
    if model.found_by == "name":
        announce(model.source)
    return model.shape


def with_outcomes(suite: "Suite", configurations: pd.DataFrame) -> pd.DataFrame:
    """Add what was measured.

    Args:
        suite: A loaded suite.
        configurations: The result of `configurations_of`.

    Returns:
        Both tables side by side. A configuration column is never taken from outcomes.csv.
    """
    outcomes = suite.outcomes.drop(columns=[*WITHHELD, *CONFIG_KINDS, *configurations.columns], errors="ignore")
    return pd.concat([configurations, outcomes], axis=1)


def _copied_outcomes(suite: "Suite", configurations: pd.DataFrame) -> list[str]:
    """A suite's own columns that are in both tables. They may be measurements, so no target shows them."""
    in_outcomes = suite.outcomes.columns.drop(KEY)
    copied = [name for name in in_outcomes if name in configurations and name not in _KNOWN_BEFOREHAND]
    misplaced = [name for name in in_outcomes if name in CONFIG_KINDS and name not in suite.configurations]
    where = printable(suite.name)
    if copied:
        announce(f"{where}: targets do not show {listing(copied)}, which outcomes.csv has too and so may be measured")
    if misplaced:
        announce(f"{where}: predictors do not see {listing(misplaced)} of outcomes.csv; move it to configurations.csv")
    return copied


def tasks_of(suite: "Suite", track: str = ALL) -> Iterator[Task]:
    """Build a suite's tasks, for `Suite.tasks`.

    Args:
        suite: A loaded suite.
        track: A track as the suite spells it, or ALL.

    Yields:
        Each task, with frames of its own, so that a predictor that changes them harms no other.
    """
    configurations = configurations_of(suite)
    measured = with_outcomes(suite, configurations)
    asked = configurations.drop(columns=_copied_outcomes(suite, configurations))
    for task, rows in suite.by_task.items():
        queries = suite.queries.iloc[rows].reset_index(drop=True)
        if track in (ALL, queries["track"][0]):
            targets = asked.iloc[suite.target[rows]].reset_index(drop=True)
            yield Task(
                task_id=task,
                track=queries["track"][0],
                sources=measured.iloc[suite.sources_of(task)].reset_index(drop=True),
                targets=pd.concat([queries[[QUERY_ID, SOURCE]], targets], axis=1),
            )
