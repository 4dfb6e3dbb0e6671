"""Finding and reading a file's bytes, text or JSON, within a limit."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from rlvrambench.errors import RlvrambenchError
from rlvrambench.text import printable

PathLike = str | os.PathLike[str]
MIB = 2**20
STDIO = "-"

# The bundled files are inside an installed package, and beside it in a clone.
_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
DATA = _ROOT / "data"
BASELINES = _ROOT / "baselines"

# The decoder logs "could not be decoded" for every empty file. Latin-1 reads any bytes, so that is never true here.
logging.getLogger(UnicodeDammit.__module__).addHandler(logging.NullHandler())


class Unreadable(RlvrambenchError):
    """A file could not be read at all. `code` and `why` are for a validation report."""

    def __init__(self, path: PathLike, code: str, why: str) -> None:
        super().__init__(path, code, why)
        self.path, self.code, self.why = path, code, why

    def __str__(self) -> str:
        return f"{shown(self.path)}: {self.why}"


def shown(path: PathLike) -> str:
    """A path as a message prints it."""
    return printable(os.fspath(path))


def is_folder(path: PathLike) -> bool:
    """Whether an input is a folder. '-' is standard input, even beside a folder of that name."""
    return path != STDIO and os.path.isdir(path)  # noqa: PTH112  (Path's method raises for a name that is too long)


def read_bytes(path: PathLike, limit_mib: int) -> bytes:
    """The bytes of a file or, for '-', of standard input. Nothing past the limit is read."""
    limit = limit_mib * MIB
    too_large = Unreadable(path, "too_large", f"it is larger than the limit of {limit_mib} MiB")
    try:
        if path != STDIO and Path(path).is_dir():
            raise Unreadable(path, "unreadable", "this is a folder")
        if path != STDIO and Path(path).stat().st_size > limit:
            raise too_large
        if path == STDIO and sys.stdin is None:
            raise Unreadable(path, "unreadable", "standard input is closed")
        if path == STDIO:
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or str(error)
        raise Unreadable(path, "unreadable", f"cannot be read ({why.lower()})") from None
    if len(data) > limit:
        raise too_large
    return data


def decode_text(data: bytes) -> str:
    """Bytes as text: by their byte-order mark, or else in the first of these encodings that can read them."""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""


def read_text(path: Path, limit_mib: int = 16) -> str:
    """A file's text. Nothing past the limit is read."""
    return decode_text(read_bytes(path, limit_mib))


def read_json_object(path: Path) -> dict[str, Any]:
    """A file's JSON, which must be an object."""
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise RlvrambenchError(f"{shown(path)} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise RlvrambenchError(f"{shown(path)} must hold a JSON object")
    return document
