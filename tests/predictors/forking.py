"""A stand-in for a fresh process. Starting Python takes most of a test's time, and forking next to none."""

import multiprocessing
import os
import time
import warnings

from rlvrambench.predictors import fresh


def fork_instead(monkeypatch):
    """A fork keeps this process's `hash()`, cached suites and imported packages, so tests of those cannot use it."""
    if hasattr(os, "fork"):
        monkeypatch.setattr(fresh, "call_afresh", _call_in_a_fork)


def _call_in_a_fork(function, folder, environment):
    context, environment = multiprocessing.get_context("fork"), dict(environment)
    ours, theirs = context.Pipe()

    def serve():
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        time.sleep(0.01)  # one tick of the clock that dates files
        theirs.send(function())

    child = context.Process(target=serve)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result
