"""Writing: the text of JSON and CSV, and replacing files whole or not at all, and never an input."""

import io
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import STDIO, PathLike, shown
from rlvrambench.signals import uninterrupted
from rlvrambench.text import printable

_SIGNED_NUMBER = re.compile(r"[+-][.,]?\d[\d.,]*([eE][+-]?\d+)?%?", re.ASCII)
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/\w+)/fd/(\d+)")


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


def real_path(path: Path) -> Path:
    """As Path.resolve, which in some versions of Python raises for a loop of links."""
    return Path(os.path.realpath(path))


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else real_path(one) == real_path(other)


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
            target = real_path(path)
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
