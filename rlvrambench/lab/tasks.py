"""The queries and sources of an imported suite."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.lab.ids import make_id, plain
from rlvrambench.lab.matching import Matcher
from rlvrambench.states import Ints
from rlvrambench.suite.columns import CAPACITY, KEY, LIKENESS, QUERY_ID, SOURCE, TARGET, with_defaults
from rlvrambench.suite.models import Shape, measured_models
from rlvrambench.text import plural

MAX_TASKS = 100
FROM_BUNDLED = "bundled_to_lab"  # the track without a held-out column

_SIZE = "parameters"
# A lab's run can differ from the bundled ones in what matters most, so that comes first.
_LIKENESS_TO_BUNDLED = ("adaptation", "algorithm", CAPACITY, _SIZE, *LIKENESS, "max_model_len", "total_training_steps")


def hold_out_tasks(configurations: pd.DataFrame, held: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make one task for each value of a column. Its sources are all the other configurations.

    Args:
        configurations: The lab's, in the order of their ids.
        held: The column.

    Returns:
        The tables queries.csv and sources.csv.

    Raises:
        RlvrambenchError: The column has one value, or too many.
    """
    codes, values = pd.factorize(configurations[held])
    if not 2 <= len(values) <= MAX_TASKS:
        raise RlvrambenchError(
            f"{held} has {plural(len(values), 'value')}; holding out takes 2 to {MAX_TASKS}. "
            "Without --hold-out, the bundled runs are the sources"
        )
    # Matched sources are part of the fingerprint, so they must not move when a model joins the bundled table.
    matcher = Matcher(_with_sizes(configurations, measured_models()), (*LIKENESS, _SIZE))
    is_target = {make_id("task", held, plain(value)): codes == code for code, value in enumerate(values)}
    targets = {task: np.flatnonzero(marks) for task, marks in is_target.items()}
    return _tables(configurations[KEY].tolist(), targets, f"{held}_transfer", matcher)


def task_from_bundled(
    configurations: pd.DataFrame, lab_count: int, shapes: Mapping[str, Shape]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make one task, whose targets are a lab's configurations and whose sources are the bundled ones.

    Args:
        configurations: The lab's, and then the bundled ones.
        lab_count: How many are the lab's.
        shapes: Those of the lab's models, by model id.

    Returns:
        The tables queries.csv and sources.csv.
    """
    matcher = Matcher(_with_sizes(with_defaults(configurations), {**measured_models(), **shapes}), _LIKENESS_TO_BUNDLED)
    targets = {make_id("task", FROM_BUNDLED): np.arange(lab_count)}
    return _tables(configurations[KEY].tolist(), targets, FROM_BUNDLED, matcher)


def _with_sizes(configurations: pd.DataFrame, shapes: Mapping[str, Shape]) -> pd.DataFrame:
    if "model_id" not in configurations:
        return configurations
    sizes = [shapes[model][_SIZE] if model in shapes else np.nan for model in configurations["model_id"]]
    return configurations.assign(**{_SIZE: sizes})


def _tables(
    ids: list[str], targets: Mapping[str, Ints], track: str, matcher: Matcher
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From each task's targets, as rows of the configurations. Every other row is a source of that task."""
    queries, sources = [], []
    for task, rows in targets.items():
        others = np.setdiff1d(np.arange(len(ids)), rows)
        sources += [(task, ids[row]) for row in others.tolist()]
        for row in rows.tolist():
            matched = ids[matcher.most_similar(row, others)]
            queries.append((make_id("query", task, ids[row]), task, track, matched, ids[row]))
    return (
        pd.DataFrame(sorted(queries), columns=[QUERY_ID, "task_id", "track", SOURCE, TARGET]),
        pd.DataFrame(sorted(sources), columns=["task_id", KEY]),
    )
