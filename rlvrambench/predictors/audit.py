"""Catch the usual leaks by rerunning a predictor where they stop working. A check, not a sandbox."""

import hashlib

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError
from rlvrambench.predictors.fresh_process import run_afresh
from rlvrambench.problems import EXAMPLES
from rlvrambench.suite.columns import KEY, PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID, SOURCE
from rlvrambench.suite.tasks import Task
from rlvrambench.text import printable

LIMITS = "The audit is a check, not a sandbox: it cannot see a predictor that reads the labels from disk."


def _alias(task: Task, kind: str, id_: str) -> str:
    """Aliases differ from task to task, so nothing can be remembered by id either."""
    return id_ and f"{kind}-{hashlib.sha256(repr((task.task_id, id_)).encode()).hexdigest()[:16]}"


def _disguise(task: Task) -> Task:
    def renamed(frame: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
        return frame.assign(**{name: [_alias(task, kind, id_) for id_ in frame[name]] for name, kind in kinds.items()})

    return Task(
        task_id=_alias(task, "task", task.task_id),
        track=task.track,
        sources=renamed(task.sources, {KEY: "cfg"}),
        targets=renamed(task.targets, {QUERY_ID: "query", SOURCE: "cfg", KEY: "cfg"}),
    )


def audit(spec: str, tasks: list[Task], answers: pd.DataFrame) -> None:
    """Raise PredictorError unless a fresh process, given the tasks reversed and renamed, repeats `answers`."""
    original = {_alias(task, "query", id_): id_ for task in tasks for id_ in task.targets[QUERY_ID]}
    try:
        again = run_afresh(spec, [_disguise(task) for task in reversed(tasks)])
    except PredictorError as error:
        raise PredictorError(f"audit failed: with other ids and task order, {error}\n{LIMITS}") from None
    first = answers.set_index(QUERY_ID)
    second = again.set_index(again[QUERY_ID].map(original)).reindex(index=first.index, columns=first.columns)
    changes = {PREDICTED: (first[PREDICTED] != second[PREDICTED]).to_numpy()}
    for name in (PREDICTED_PEAK, *PROBABILITIES):
        if name in first:
            changes[name] = ~np.isclose(first[name], second[name], rtol=1e-6, atol=1e-6)
    changed = np.flatnonzero(np.any(list(changes.values()), axis=0))
    if len(changed):
        lines = [f"audit failed: {len(changed):,} of {len(first):,} answers changed with other ids and task order"]
        for row in changed[:EXAMPLES]:
            name = next(name for name, marks in changes.items() if marks[row])
            before, after = first[name].iloc[row], second[name].iloc[row]
            lines.append(f"  {printable(str(first.index[row]))}: {name} was {before}, then {after}")
        advice = "Look for state kept between tasks, a lookup by id, or randomness without a seed."
        raise PredictorError("\n".join([*lines, advice, LIMITS]))
