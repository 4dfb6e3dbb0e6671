"""Calling a function in a fresh process, and leaving none of a predictor's workers behind."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from rlvrambench.errors import PredictorError
from rlvrambench.signals import stops_as_ctrl_c

T = TypeVar("T")

_GRACE_SECONDS = 2  # for a predictor to clean up, once it has answered or was asked to stop
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; del sys.argv[2:]; import {__name__} as m; m.serve(sys.argv.pop())"


def call_afresh(function: Callable[[], T], folder: Path, environment: Mapping[str, str]) -> T:
    """The function's result in a new Python process, which starts in `folder` and does not outlive this one."""
    with tempfile.TemporaryDirectory() as mailbox:
        Path(mailbox, "call").write_bytes(pickle.dumps((os.getpid(), function)))
        import_path = [Path(entry).absolute() for entry in sys.path]
        child = subprocess.Popen(
            [sys.executable, "-u", "-c", _PROGRAM, mailbox, *import_path],
            cwd=folder,
            env=environment,
            stdout=2,  # what a predictor prints is not the result
            start_new_session=True,  # a group of its own, so that its workers can be ended with it
        )
        try:
            child.wait()
        except KeyboardInterrupt:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
            raise
        finally:
            _kill_with_workers(child.pid)
            child.wait()
        try:
            result: T = pickle.loads(Path(mailbox, "result").read_bytes())
        except (FileNotFoundError, EOFError, pickle.UnpicklingError):
            how = f"by signal {-child.returncode}" if child.returncode < 0 else f"with exit code {child.returncode}"
            raise PredictorError(f"the predictor's process ended without an answer, {how}") from None
    return result


def serve(mailbox: str) -> None:
    """The new process's side of `call_afresh`."""
    parent, function = pickle.loads(Path(mailbox, "call").read_bytes())
    _end_after(psutil.Process(parent).wait)
    with suppress(KeyboardInterrupt), stops_as_ctrl_c():
        Path(mailbox, "result").write_bytes(pickle.dumps(function()))
    _end_after(lambda: time.sleep(_GRACE_SECONDS))  # Python would wait for any thread that the predictor left running


def _end_after(wait: Callable[[], object]) -> None:
    def end() -> None:
        wait()
        _kill_with_workers(os.getpid())

    threading.Thread(target=end, daemon=True).start()


def _kill_with_workers(pid: int) -> None:
    with suppress(OSError):  # they have all ended
        if sys.platform == "win32":  # which has no groups
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
