"""Run a predictor in a fresh process, which has no suite cached and cannot end this one, and trace what it uses."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import pandas as pd

from rlvrambench.errors import PredictorError, RlvrambenchError
from rlvrambench.predictors.processes import call_afresh
from rlvrambench.predictors.runner import run
from rlvrambench.predictors.tracing import Trace, traced
from rlvrambench.problems import LOGGER, announce
from rlvrambench.suite.tasks import Task
from rlvrambench.text import printable

Tasks = Mapping[str, list[Task]]  # by suite
TaskProgress = Callable[[list[Task], str], Iterable[Task]]  # wraps the tasks of a named suite, as they are run


@dataclass(frozen=True)
class Run:
    """A predictor's answers by suite, up to its error if it had one. The trace may show that error's cause."""

    answers: dict[str, pd.DataFrame]
    trace: Trace = field(default_factory=Trace)
    warnings: Sequence[str] = ()
    error: RlvrambenchError | None = None

    def report(self) -> None:
        """Give its warnings, and raise its error."""
        announce(*self.warnings)
        if self.error:
            raise self.error


def run_afresh(
    spec: str,
    tasks: Tasks,
    *,
    folder: Path = Path(),
    environment: Mapping[str, str] = os.environ,
    watch: Sequence[Path] = (),
    progress: TaskProgress | None = None,
) -> Run:
    """Run the named predictor on each suite, from `folder`. Reads by any code are traced in the folders to `watch`."""
    return call_afresh(partial(_run_suites, spec, tasks, time.time(), watch, progress), folder, environment)


def _run_suites(spec: str, tasks: Tasks, started: float, watch: Sequence[Path], progress: TaskProgress | None) -> Run:
    answers, error, log = {}, None, BufferingHandler(capacity=sys.maxsize)
    LOGGER.addHandler(log)
    LOGGER.propagate = False  # a predictor may set up logging of its own, which would repeat each warning
    with traced(started, watch) as trace:
        try:
            for suite, its_tasks in tasks.items():
                answers[suite] = _plain(run(spec, progress(its_tasks, printable(suite)) if progress else its_tasks))
        except RlvrambenchError as raised:
            error = PredictorError(f"{printable(suite)}: {raised}") if len(tasks) > 1 else raised
    return Run(answers, trace, [record.getMessage() for record in log.buffer], error)


def _plain(answers: pd.DataFrame) -> pd.DataFrame:
    """With any object as text, since one of the predictor's own classes cannot be sent to another process."""
    objects = [str(name) for name, column in answers.items() if column.dtype == object]
    return answers.assign(**{name: answers[name].map(str, na_action="ignore") for name in objects})
