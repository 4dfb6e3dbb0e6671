"""Passing the command's output on, unchanged."""

import os
import select
import signal
import subprocess
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Schedulers warn with these, and a script may carry on after one.
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
SIGNALS = (*STOPS, *WARNINGS)

_CHUNK = 2**16  # all that a pipe holds
_LINGER_S = 1  # a `tee` that the command started may write a moment after the command's end

# Writing to a pipe that has no reader kills a process. So this shell waits until we are gone, which closes the pipe
# that it has as descriptor 2, and then carries on for us, if we were killed or a daemon is still writing.
_STANDBY = ["/bin/sh", "-c", f"trap '' {' '.join(map(str, SIGNALS))}; read _ <&2; cat; exec cat >/dev/null"]


def destinations() -> list[list[int]]:
    """Our standard output and error, grouped if they lead to one place, so that their order there is kept."""
    are_open = [number for number, stream in ((1, sys.__stdout__), (2, sys.__stderr__)) if stream]
    if len(are_open) == 2 and os.path.sameopenfile(1, 2):
        return [are_open]
    return [[number] for number in are_open]


class Relay:
    """Carries what the command writes to `inlet` on to the place where some of our own descriptors lead."""

    def __init__(self, descriptors: list[int]) -> None:
        self.descriptors = descriptors
        self._destination = destination = descriptors[0]
        self._deadline = float("inf")
        self._is_drained = False
        # Programs choose their buffering, colours and width by whether they write to a terminal.
        self._outlet, self.inlet = os.openpty() if os.isatty(destination) else os.pipe()
        if os.isatty(destination):
            modes = termios.tcgetattr(self.inlet)
            modes[1] &= ~termios.OPOST  # the real terminal will turn \n into \r\n
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self.copy_window_size()
        lifeline, self._lifeline = os.pipe()
        self._standby = subprocess.Popen(_STANDBY, stdin=self._outlet, stdout=destination, stderr=lifeline)
        os.close(lifeline)

    def copy_window_size(self) -> None:
        """Give the command's terminal the size of ours, if they are terminals."""
        with suppress(termios.error):
            termios.tcsetwinsize(self._outlet, termios.tcgetwinsize(self._destination))

    def carry(self, read: Callable[[bytes], None]) -> None:
        """Pass everything on, showing it to `read` first, since a slow reader can hold up the writing."""
        try:
            for chunk in self._chunks():
                read(chunk)
                with suppress(OSError):  # a full disk, or a reader that has left, costs the output but not the run
                    self._write(chunk)
            read(b"\n")
        finally:
            os.close(self._outlet)
            os.close(self._lifeline)
        if self._is_drained:
            self._standby.wait()

    def _chunks(self) -> Iterator[bytes]:
        allowance = 2 * _CHUNK  # for what the command wrote before its end, and a slow reader has kept waiting
        while allowance > 0:
            is_late = monotonic() > self._deadline
            if not _is_ready(self._outlet, select.POLLIN):
                if is_late:
                    return
                continue
            chunk = b""
            with suppress(OSError):  # a terminal ends with an error, where a pipe ends with no bytes
                chunk = os.read(self._outlet, _CHUNK)
            if not chunk:
                self._is_drained = True
                return
            allowance -= len(chunk) if is_late else 0
            yield chunk

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._destination, data) :]
            except BlockingIOError:
                _is_ready(self._destination, select.POLLOUT)

    def wind_down(self) -> None:
        """Let `carry` end soon, even if a daemon keeps the inlet open."""
        self._deadline = monotonic() + _LINGER_S


def _is_ready(descriptor: int, event: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, event)
    return bool(poller.poll(250))
