"""Calling a function in a fresh process, and leaving none of a predictor's workers behind."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import TypeVar

import psutil

from rlvrambench.errors import PredictorError
from rlvrambench.problems import LOGGER

T = TypeVar("T")

_GRACE_SECONDS = 2
_STOPPED = 130  # the command's exit code for any request to stop
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # Windows has only the second, which there cannot be caught


def call_afresh(function: Callable[[], T]) -> T:
    """The function's result in a new Python process, which shares no state with this one and does not outlive it."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(theirs,))
    child.start()
    try:
        theirs.close()
        ours.send(function)
        result: T = ours.recv()
        child.join(timeout=5)
    except (EOFError, ConnectionError):
        raise PredictorError("the predictor's process ended without an answer") from None
    finally:
        if hasattr(os, "killpg") and child.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, _KILL)  # the child, and any workers that the predictor started
        child.kill()
        child.join()
    return result


def _serve(parent: Connection) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # a group of its own, so that the parent can end all of it
    threading.Thread(target=_end_with_parent, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # a predictor's pool gets the system's default, as elsewhere
    os.dup2(2, 1)  # what a predictor prints is not the result
    LOGGER.setLevel(logging.ERROR)  # the first run has given every warning
    parent.send(parent.recv()())


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        _end_with_workers()


def _end_with_workers() -> None:
    for pid in [worker.pid for worker in psutil.Process().children(recursive=True)]:
        with suppress(OSError):
            os.kill(pid, _KILL)
    os._exit(_STOPPED)


@contextmanager
def ended_by_sigterm() -> Iterator[None]:
    """While a predictor runs, SIGTERM ends this process and its workers, even if it waits for them or catches all."""
    our_pid, timer = os.getpid(), threading.Timer(_GRACE_SECONDS, _end_with_workers)

    def stop(*_: object) -> None:
        if os.getpid() != our_pid or timer.is_alive():  # a forked worker inherits this handler
            _end_with_workers()
        timer.start()
        raise KeyboardInterrupt  # its chance to clean up

    if threading.current_thread() is not threading.main_thread():  # no other may set a handler
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if timer.is_alive():
            _end_with_workers()
        signal.signal(signal.SIGTERM, before)
