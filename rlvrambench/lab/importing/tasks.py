"""The tasks of an imported suite: which configurations are predicted from which."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.lab.importing.runs import MEASUREMENTS, make_id, plain_cell
from rlvrambench.states import Floats, Ints
from rlvrambench.suite.columns import (
    CAPACITY,
    CONFIG_KINDS,
    KEY,
    LORA,
    OUTCOMES,
    QUERY_ID,
    SOURCE,
    TARGET,
    VERL_KEYS,
    with_defaults,
)
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import shared_suite
from rlvrambench.suite.models import Shape, measured_models
from rlvrambench.text import plural

_MAX_TASKS = 100
_FROM_BUNDLED = "bundled_to_lab"  # the track without a held-out column

_SIZE = "parameters"
# A target's matched source is the nearest in these columns, in turn.
_LIKENESS = (
    "workload_id",
    "parameter_offload",
    "free_cache_engine",
    "vllm_gpu_memory_utilization",
    "gpu_count",
    "actor_micro_batch",
)
# A lab's run can differ from the bundled ones in what matters most, so that comes first.
_LIKENESS_TO_BUNDLED = ("adaptation", "algorithm", CAPACITY, _SIZE, *_LIKENESS, "max_model_len", "total_training_steps")


def add_bundled_runs(configurations: pd.DataFrame, outcomes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put every bundled configuration, once, under a lab's."""
    bundled, bundled_outcomes = bundled_tables()
    return (
        _stack([_with_names(configurations, bundled), bundled], [*CONFIG_KINDS, VERL_KEYS]),
        _stack([outcomes, bundled_outcomes], [name for name in (*OUTCOMES, *MEASUREMENTS) if name in outcomes]),
    )


@cache
def bundled_tables() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The configurations of all the bundled suites, and their outcomes in the same order."""
    suites = [shared_suite(name) for name in BUNDLED]
    return (
        _stack([suite.configurations for suite in suites], list(CONFIG_KINDS)),
        _stack([suite.outcomes for suite in suites], list(OUTCOMES)),
    )


def _stack(frames: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """The rows of several tables, each id once, in those of `columns` that any of them has."""
    rows = [row for frame in frames for row in frame.filter([KEY, *columns]).to_dict("records")]
    table = pd.DataFrame(rows).drop_duplicates(KEY, ignore_index=True).filter([KEY, *columns])
    return table.convert_dtypes().pipe(_blank_text)


def _blank_text(table: pd.DataFrame) -> pd.DataFrame:
    text = [name for name in table if name in CONFIG_KINDS and CONFIG_KINDS[str(name)] is None]
    return table.assign(**{str(name): table[name].fillna("") for name in text})


def _with_names(lab: pd.DataFrame, bundled: pd.DataFrame) -> pd.DataFrame:
    """Beside the bundled runs' names, a blank one would mean another recipe or another family of models."""
    names = {"algorithm": "GRPO", "adaptation": LORA}
    lab = lab.assign(**{name: lab[name].replace("", usual) if name in lab else usual for name, usual in names.items()})
    if "model_family" in lab or "model_id" not in lab:
        return lab
    families = dict(zip(bundled["model_id"], bundled["model_family"], strict=True))
    return lab.assign(model_family=[families.get(model, model) for model in lab["model_id"]])


class _Matcher:
    """Finds a target's most similar source, by comparing the given columns in their order."""

    def __init__(self, configurations: pd.DataFrame, columns: Sequence[str]) -> None:
        self._columns: list[tuple[Floats, bool]] = []
        for name in (name for name in columns if name in configurations):
            column = configurations[name]
            is_text = not pd.api.types.is_numeric_dtype(column)
            values = pd.factorize(column)[0] if is_text else column.to_numpy(dtype=float, na_value=-1)
            self._columns.append((np.asarray(values, dtype=np.float64), is_text))

    def most_similar(self, row: int, candidates: Ints) -> int:
        """Keep the candidates that are nearest to `row` in each column in turn, and return the first that is left."""
        for values, is_text in self._columns:
            gaps = np.abs(values[candidates] - values[row]).round(9)
            if is_text:  # names are only equal or not
                gaps = np.sign(gaps)
            candidates = candidates[gaps == gaps.min()]
        return int(candidates[0])


def hold_out_tasks(configurations: pd.DataFrame, held: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make one task for each value of a column. Its sources are all the other configurations."""
    codes, values = pd.factorize(configurations[held])
    if not 2 <= len(values) <= _MAX_TASKS:
        raise RlvrambenchError(
            f"{held} has {plural(len(values), 'value')}; holding out takes 2 to {_MAX_TASKS}. "
            "Without --hold-out, the bundled runs are the sources"
        )
    # Matched sources are part of the fingerprint, so they must not move when a model joins the bundled table.
    matcher = _Matcher(_with_sizes(configurations, measured_models()), (*_LIKENESS, _SIZE))
    is_target = {make_id("task", held, plain_cell(value)): codes == code for code, value in enumerate(values)}
    targets = {task: np.flatnonzero(marks) for task, marks in is_target.items()}
    return _queries_and_sources(configurations[KEY].tolist(), targets, f"{held}_transfer", matcher)


def task_from_bundled(
    configurations: pd.DataFrame, lab_count: int, shapes: Mapping[str, Shape]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make one task, whose targets are a lab's configurations and whose sources are the bundled ones."""
    matcher = _Matcher(
        _with_sizes(with_defaults(configurations), {**measured_models(), **shapes}), _LIKENESS_TO_BUNDLED
    )
    targets = {make_id("task", _FROM_BUNDLED): np.arange(lab_count)}
    return _queries_and_sources(configurations[KEY].tolist(), targets, _FROM_BUNDLED, matcher)


def _with_sizes(configurations: pd.DataFrame, shapes: Mapping[str, Shape]) -> pd.DataFrame:
    if "model_id" not in configurations:
        return configurations
    sizes = [shapes[model][_SIZE] if model in shapes else np.nan for model in configurations["model_id"]]
    return configurations.assign(**{_SIZE: sizes})


def _queries_and_sources(
    ids: list[str], targets: Mapping[str, Ints], track: str, matcher: _Matcher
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
