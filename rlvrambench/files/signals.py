"""Being asked to stop: every such signal acts as Ctrl-C, and none acts in the middle of replacing files."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    # A signal that is ignored, as under nohup, stays so.
    stops = [stop for stop in _STOPS if in_main_thread and signal.getsignal(stop) not in (signal.SIG_IGN, None)]
    before = {stop: signal.signal(stop, handler) for stop in stops}
    try:
        yield
    finally:
        for stop, old in before.items():
            signal.signal(stop, old)


@contextmanager
def stops_as_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt for any request to stop, so that temporary files and children are cleaned up."""
    with _handled_by(signal.default_int_handler):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off any request to stop until the block is done."""
    received: list[int] = []
    try:
        with _handled_by(lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
