"""Requests to stop: handling them for a while, and putting them off."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def signals_handled(numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Give these signals to `handler` until the block ends. One that is ignored, as under nohup, stays so."""
    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    heeded = [number for number in numbers if in_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


@contextmanager
def stops_as_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt for any request to stop, so that temporary files and children are cleaned up."""
    with signals_handled(_STOPS, signal.default_int_handler):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off any request to stop until the block is done."""
    received: list[int] = []
    try:
        with signals_handled(_STOPS, lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
