"""Catch honest mistakes: see which files a predictor opens, and run it again where the usual leaks stop working."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError
from rlvrambench.files.reading import MIB, decode_text, shown
from rlvrambench.files.writing import real_path
from rlvrambench.predictors.alignment import rotated
from rlvrambench.predictors.fresh import Run, TaskProgress, Tasks, run_afresh
from rlvrambench.predictors.loading import is_installed
from rlvrambench.problems import EXAMPLES
from rlvrambench.states import STATES
from rlvrambench.suite.columns import KEY, OBSERVED, PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID, SOURCE
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import shared_suite
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import Task
from rlvrambench.text import printable, squash

LIMITS = "The audit is a check, not a sandbox: only reading the code shows labels that are built into it."

_SEARCHED_MIB = 20  # of each file, for a copy of a suite's labels
_ROWS_OF_A_COPY = 10  # fewer may be an example


def run_audited(spec: str, suites: Mapping[str, Suite], tasks: Tasks, progress: TaskProgress | None = None) -> Run:
    """Run a predictor in a fresh process, and raise PredictorError unless it passes the audit."""
    first = run_afresh(spec, tasks, progress=progress)
    check_labels_unread(first.trace.read, suites)
    first.report()
    audit(spec, suites, tasks, first.answers)
    return first


def check_labels_unread(files: Iterable[Path], suites: Mapping[str, Suite]) -> None:
    """Refuse a predictor whose files include any suite's labels, or a copy of a bundled suite's or of these."""
    for path in sorted(files):
        if is_label_file(path):
            fault = f"opened a suite's labels, {shown(path)}"
        elif copied := _suite_copied_in(path, suites):
            fault = f"has a copy of {printable(copied)}'s outcomes.csv in {shown(path)}"
        else:
            continue
        raise PredictorError(
            f"audit failed: the predictor {fault}. "
            "A method that learns from this benchmark's outcomes outside its task is pooled, and may enter the board "
            f"with --label-use pooled. Any other learns from task.sources alone.\n{LIMITS}"
        )


def is_label_file(path: Path) -> bool:
    """Any folder with queries.csv is a suite. Its outcomes.csv may be a link, or be reached by one."""
    names = (path, real_path(path))
    return any(name.name.casefold() == "outcomes.csv" and name.with_name("queries.csv").exists() for name in names)


def _suite_copied_in(path: Path, suites: Mapping[str, Suite]) -> str | None:
    """The suite whose runs stand in this text with their true labels, in any order of rows and columns."""
    if is_installed(real_path(path)) or not path.is_file():
        return None
    with path.open("rb") as file:
        lines = decode_text(file.read(_SEARCHED_MIB * MIB)).replace("\t", ",").splitlines()
    labels = set(map(squash, STATES))
    labelled = (line for line in map(squash, lines) if any(label in line for label in labels))
    labels_beside: dict[str, set[str]] = {}  # for each cell, the labels on its lines
    for line in labelled:
        cells = set(re.split(r"""[,;|"']""", line))
        for cell in cells:
            labels_beside.setdefault(cell, set()).update(labels & cells)
    shares = {}  # suites have runs in common, so it is a copy of the one that it has most of
    for suite in [*suites.values(), *map(shared_suite, BUNDLED)] if labels_beside else []:
        runs = zip(map(squash, suite.outcomes[KEY]), map(squash, suite.outcomes[OBSERVED]), strict=True)
        is_true = [label in labels_beside[id_] for id_, label in runs if labels_beside.get(id_)]
        if is_true and all(is_true) and len(is_true) >= min(_ROWS_OF_A_COPY, len(suite.outcomes)):
            shares[suite.name] = len(is_true) / len(suite.outcomes)
    return max(shares, key=lambda name: shares[name], default=None)


def audit(
    spec: str,
    suites: Mapping[str, Suite],
    tasks: Tasks,
    answers: Mapping[str, pd.DataFrame],
    *,
    pooled: bool = False,
    folder: Path = Path(),
    environment: Mapping[str, str] = os.environ,
) -> None:
    """Raise PredictorError unless a fresh process repeats `answers` with the targets reordered and another `hash()`.

    The tasks are also reversed and given other ids, unless the predictor is pooled, and so may look beyond a task.
    """
    changed = {suite: [rotated(task) for task in tasks[suite]] for suite in tasks}
    if not pooled:
        changed = {suite: [_with_aliases(task) for task in reversed(changed[suite])] for suite in tasks}
    other_seed = "3" if environment.get("PYTHONHASHSEED") == "2" else "2"
    again = run_afresh(spec, changed, folder=folder, environment={**environment, "PYTHONHASHSEED": other_seed})
    if not pooled:
        check_labels_unread(again.trace.read, suites)
    if again.error:
        raise PredictorError(f"audit failed with other ids and in another order: {again.error}\n{LIMITS}")

    for suite, second in again.answers.items():
        ids = {_alias(task, "query", id_): id_ for task in tasks[suite] for id_ in task.targets[QUERY_ID]}
        second[QUERY_ID] = [ids.get(id_, id_) for id_ in second[QUERY_ID]]
        if changes := differences(answers[suite], second):
            raise PredictorError(
                f"audit failed on {printable(suite)}: {len(changes):,} of {len(second):,} answers changed "
                f"with other ids and in another order\n{examples(changes, 'was {}, then {}')}\n"
                "Look for answers that were sorted or merged and then lost their index (a query_id column cures that), "
                "state kept between tasks, a lookup by id, randomness without a seed, "
                f"or a use of hash() or of the order of a set.\n{LIMITS}"
            )


def _alias(task: Task, kind: str, id_: str) -> str:
    """Aliases differ from task to task, so nothing can be remembered by id either."""
    return id_ and f"{kind}-{hashlib.sha256(repr((task.task_id, id_)).encode()).hexdigest()[:16]}"


def _with_aliases(task: Task) -> Task:
    def renamed(frame: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
        return frame.assign(**{name: [_alias(task, kind, id_) for id_ in frame[name]] for name, kind in kinds.items()})

    return Task(
        task_id=_alias(task, "task", task.task_id),
        track=task.track,
        sources=renamed(task.sources, {KEY: "cfg"}),
        targets=renamed(task.targets, {QUERY_ID: "query", SOURCE: "cfg", KEY: "cfg"}),
    )


Differences = dict[str, tuple[str, Any, Any]]  # by query id: the first column that differs, and its two values


def differences(one: pd.DataFrame, other: pd.DataFrame) -> Differences:
    """Where two submissions differ in a label, a peak or a probability, by more than noise in the last digits."""
    ids, columns = sorted({*one[QUERY_ID], *other[QUERY_ID]}), [PREDICTED, PREDICTED_PEAK, *PROBABILITIES]
    one, other = (table.set_index(QUERY_ID).reindex(index=ids, columns=columns) for table in (one, other))
    found: Differences = {}
    for name in columns:
        first, second = one[name].to_numpy(), other[name].to_numpy()
        if name == PREDICTED:
            same = first == second
        else:
            same = np.isclose(first.astype(float), second.astype(float), rtol=1e-6, atol=2e-6, equal_nan=True)
        for row in np.flatnonzero(~same):
            found.setdefault(ids[row], (name, first[row], second[row]))
    return found


def examples(found: Differences, wording: str) -> str:
    """A line for each of the first few. `wording` has a place for each of the two values."""
    lines = []
    for id_, (name, *values) in list(found.items())[:EXAMPLES]:
        both = wording.format(*("absent" if pd.isna(value) else value for value in values))
        lines.append(f"  {printable(id_)}: {name} {both}")
    return "\n".join(lines)
