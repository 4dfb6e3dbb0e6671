"""Writing: the text of JSON and CSV, and replacing files whole or not at all, and never an input."""

import ctypes
import io
import json
import os
import re
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import STDIO, PathLike, shown
from rlvrambench.text import printable

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SIGNED_NUMBER = re.compile(r"[+-][.,]?\d[\d.,]*([eE][+-]?\d+)?%?", re.ASCII)
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/\w+)/fd/(\d+)")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # of Linux's renameat2


def json_text(document: Any) -> str:
    """Strict, indented JSON."""
    buffer = io.StringIO()  # json.dumps would hold every token of a large document at once
    json.dump(document, buffer, indent=2, allow_nan=False)
    return buffer.getvalue() + "\n"


def csv_text(frame: pd.DataFrame) -> str:
    """For programs: every cell as it is."""
    return frame.to_csv(index=False, lineterminator="\n")


def spreadsheet_text(frame: pd.DataFrame) -> str:
    """For people: text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(cell.strip(" "))
        return ("'" if is_formula else "") + printable(cell)

    text = [name for name, column in frame.items() if not pd.api.types.is_numeric_dtype(column)]
    safe = {str(name): pd.Series([inert(c) for c in frame[name].tolist()], frame.index, object) for name in text}
    return csv_text(frame.assign(**safe).rename(columns=inert))


def file_bytes(content: str | bytes) -> bytes:
    """Text as every file of ours holds it: in UTF-8."""
    return content if isinstance(content, bytes) else content.encode(errors="backslashreplace")


def _real(path: Path) -> Path:
    """As Path.resolve, which in some versions of Python raises for a loop of links."""
    return Path(os.path.realpath(path))


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else _real(one) == _real(other)


def _open_descriptor(path: Path) -> int | None:
    """The descriptor by which this process already writes to `path`, as it does to /dev/stdout."""
    named = _DESCRIPTOR_PATH.fullmatch(path.as_posix())
    for descriptor in [int(named[1])] if named else [1, 2]:
        with suppress(OSError, OverflowError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _is_stream(path: Path) -> bool:
    """Whether `path` is written to and never replaced: a device, a pipe, or a log that our output goes to."""
    return path.exists() and (not path.is_file() or _open_descriptor(path) is not None)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    """Refuse outputs that would overwrite an input or each other."""
    taken = [(Path("/dev/stdin" if path == STDIO else path), "an input") for path in inputs]
    for output in outputs:
        if output.exists() and not output.is_file():
            continue
        for other, role in taken:
            if _same(output, other):
                raise RlvrambenchError(f"{shown(output)} is also {role}; choose another output path")
        if not _is_stream(output):
            taken.append((output, "another output"))


def write_files(contents: Mapping[Path, str | bytes], *, make_folders: bool = False) -> None:
    """Write every file beside its place, and only then move them in: a failure changes none of them."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            data = file_bytes(content)
            if _is_stream(path):
                _write_stream(path, data)
                continue
            target = _real(path)
            if target.is_symlink():
                raise RlvrambenchError(f"cannot write {shown(path)}: it is a link that leads back to itself")
            if make_folders:
                target.parent.mkdir(parents=True, exist_ok=True)
            staged[target] = target.with_name(f".{uuid.uuid4().hex}.tmp")
            staged[target].write_bytes(data)
            if target.exists():
                target.open("ab").close()  # a read-only file is not ours to replace
                shutil.copymode(target, staged[target])
        with uninterrupted():
            for path, temporary in staged.items():
                temporary.replace(path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RlvrambenchError(f"cannot write {shown(path)}: {(error.strerror or str(error)).lower()}") from None
    finally:
        with uninterrupted():
            for temporary in staged.values():
                if temporary.exists():
                    temporary.unlink()


def _write_stream(path: Path, data: bytes) -> None:
    descriptor = _open_descriptor(path)
    if descriptor is None:
        path.write_bytes(data)
        return
    # Opening it anew would empty a log that it appends to.
    sys.stdout.flush()
    with os.fdopen(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def swap_in(new: Path, folder: Path) -> None:
    """Put the folder `new` in the place of `folder`. Whatever was there is left at `new`, for the caller to remove."""
    with uninterrupted():
        if not folder.exists():
            new.rename(folder)
        elif not _exchange(new, folder):
            # Only a kill can land between these renames, and it leaves the old folder in plain sight.
            parked = folder.with_name(f"{folder.name}.old")
            folder.rename(parked)
            try:
                new.rename(folder)
            except OSError:
                parked.rename(folder)
                raise
            parked.rename(new)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two paths in one step, which not even a kill can split. False where the system has no such step."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0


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
