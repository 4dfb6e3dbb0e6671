"""Running a predictor in a process of its own, which never outlives this one's wait for it."""

import logging
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import pandas as pd

from rlvrambench.errors import PredictorError, RlvrambenchError
from rlvrambench.predictors.runner import run
from rlvrambench.problems import LOGGER
from rlvrambench.suite.tasks import Task


def run_afresh(spec: str, tasks: list[Task]) -> pd.DataFrame:
    """As `run`, in a new Python process that shares no state with this one."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(theirs,))
    child.start()
    try:
        theirs.close()
        ours.send((spec, tasks))
        outcome = ours.recv()
        child.join(timeout=5)
    except (EOFError, ConnectionError):
        raise PredictorError("its process ended without an answer") from None
    finally:
        if hasattr(os, "killpg") and child.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)  # the child, and any workers that the predictor started
        child.kill()
        child.join()
    if isinstance(outcome, str):
        raise PredictorError(outcome)
    answers: pd.DataFrame = outcome
    return answers


def _serve(parent: Connection) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # a group of its own, so that the parent can end all of it
    sys.stdout = sys.stderr
    LOGGER.setLevel(logging.ERROR)  # the first run has given every warning
    spec, tasks = parent.recv()
    try:
        parent.send(run(spec, tasks))
    except RlvrambenchError as error:
        parent.send(str(error))
