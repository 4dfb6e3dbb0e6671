"""Catch honest mistakes: watch which files a predictor opens, and run it again where the usual leaks stop working."""

import hashlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError, RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.predictors.alignment import rotated
from rlvrambench.predictors.loading import is_installed
from rlvrambench.predictors.processes import call_afresh, ended_by_sigterm
from rlvrambench.predictors.runner import run
from rlvrambench.problems import EXAMPLES
from rlvrambench.suite.columns import KEY, PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID, SOURCE
from rlvrambench.suite.tasks import Task
from rlvrambench.text import printable

LIMITS = "The audit is a check, not a sandbox: only reading the code shows labels that are built into it."

Tasks = Mapping[str, list[Task]]  # by suite
TaskProgress = Callable[[list[Task], str], Iterable[Task]]  # wraps the tasks of a named suite, as they are run


@dataclass
class Trace:
    """The files that were used while a predictor was loaded and run, by their full paths."""

    read: set[Path] = field(default_factory=set)
    modules: dict[Path, str] = field(default_factory=dict)  # the user's own, with their names in `sys.modules`

    def label_files(self) -> list[Path]:
        """Those that hold a suite's labels. Any folder with queries.csv is a suite."""
        outcomes = (path for path in sorted(self.read) if path.name.casefold() == "outcomes.csv")
        return [path for path in outcomes if path.with_name("queries.csv").exists()]


_traces: list[Trace] = []  # those being recorded


@contextmanager
def _traced() -> Iterator[Trace]:
    """Record the files that Python opens or runs in this process, until the block ends."""
    _install_hook()
    _traces.append(Trace())
    try:
        yield _traces[-1]
    finally:
        _traces.pop()


@cache
def _install_hook() -> None:
    """Python never removes an audit hook, so there is one, which is idle unless a trace is being recorded."""
    sys.addaudithook(_record)


def _record(event: str, arguments: tuple[Any, ...]) -> None:
    trace = next(reversed(_traces), None)
    if trace is None or event not in ("open", "exec"):
        return
    with suppress(OSError, TypeError, ValueError, AttributeError):  # such as an open descriptor, which has no path
        name = os.fsdecode(arguments[0] if event == "open" else arguments[0].co_filename)
        path = Path(os.path.realpath(name))
        if path.is_file() and (event == "exec" or not arguments[2] & os.O_WRONLY):
            trace.read |= {path, Path(name).absolute()}  # a suite's file may be a link, or be reached by one
            if event == "exec" and not is_installed(path):
                trace.modules.setdefault(path, _module_name(name))


def _module_name(file: str) -> str:
    """Empty for a file that was run without being imported."""
    modules = reversed(list(sys.modules.items()))
    return next((name for name, module in modules if getattr(module, "__dict__", {}).get("__file__") == file), "")


@dataclass
class TracedRun:
    """A predictor's answers and traces by suite, up to its error if it had one."""

    answers: dict[str, pd.DataFrame] = field(default_factory=dict)
    traces: dict[str, Trace] = field(default_factory=dict)
    error: RlvrambenchError | None = None

    def raise_error(self) -> None:
        """Raise the error, if there was one."""
        if self.error:
            raise self.error


def _no_progress(tasks: list[Task], _: str) -> list[Task]:
    return tasks


def run_traced(
    spec: str, tasks: Tasks, folder: Path = Path(), working_folder: Path = Path(), progress: TaskProgress = _no_progress
) -> TracedRun:
    """Run the predictor in `folder` on each suite. Its error is kept, since the traces may show its cause."""
    result = TracedRun()
    with chdir(working_folder), redirect_stdout(sys.stderr), ended_by_sigterm():  # what it prints is not the result
        for suite in tasks:
            try:
                with _traced() as result.traces[suite]:
                    result.answers[suite] = run(spec, progress(tasks[suite], printable(suite)), folder)
            except RlvrambenchError as error:
                result.error = PredictorError(f"{printable(suite)}: {error}") if len(tasks) > 1 else error
                break
    return result


def run_afresh(spec: str, tasks: Tasks, folder: Path, working_folder: Path) -> TracedRun:
    """As `run_traced`, in a new process. That has no suite cached, so any way of loading one opens its files."""
    return call_afresh(partial(run_traced, spec, tasks, folder, working_folder))


def check_labels_unread(traces: Mapping[str, Trace], pooled: Collection[str] = ()) -> None:
    """Refuse a predictor that opened any suite's labels, but on the suites where it is declared pooled."""
    for suite, trace in traces.items():
        if suite not in pooled and (files := trace.label_files()):
            raise PredictorError(
                f"audit failed on {printable(suite)}: the predictor opened a suite's labels, {shown(files[0])}. "
                "A method that learns from outcomes outside its task is pooled, and may enter the board with "
                f"--label-use pooled. Any other learns from task.sources alone.\n{LIMITS}"
            )


def audit(
    spec: str,
    tasks: Tasks,
    answers: Mapping[str, pd.DataFrame],
    pooled: Collection[str] = (),
    folder: Path = Path(),
    working_folder: Path = Path(),
) -> None:
    """Raise PredictorError unless a fresh process repeats `answers` with the targets reordered.

    The tasks are also reversed and given other ids, but on the `pooled` suites, where looking beyond a task is allowed.
    """
    changed = {suite: [rotated(task) for task in tasks[suite]] for suite in tasks}
    for suite in tasks.keys() - set(pooled):
        changed[suite] = [_with_aliases(task) for task in reversed(changed[suite])]
    again = run_afresh(spec, changed, folder, working_folder)
    check_labels_unread(again.traces, pooled)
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
                f"state kept between tasks, a lookup by id, or randomness without a seed.\n{LIMITS}"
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
