"""Reading files within a limit, replacing them whole, and finding the bundled ones."""

import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from rlvrambench.errors import RlvrambenchError
from rlvrambench.text import printable

PathLike = str | os.PathLike[str]
MIB = 2**20
STDIO = "-"

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
DATA = _ROOT / "data"
BASELINES = _ROOT / "baselines"


class Unreadable(RlvrambenchError):
    """A file could not be read at all. `code` and `why` are for a validation report."""

    def __init__(self, path: PathLike, code: str, why: str) -> None:
        super().__init__(path, code, why)
        self.path, self.code, self.why = path, code, why

    def __str__(self) -> str:
        return f"{shown(self.path)}: {self.why}"


def shown(path: PathLike) -> str:
    return printable(os.fspath(path))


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


def decode(data: bytes) -> str | None:
    """The text in `data`, or None if there is none. The library's defaults misread Windows-1252."""
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    return None if match is None else str(match).removeprefix("\ufeff")


def read_text(path: Path, limit_mib: int = 16) -> str:
    text = decode(read_bytes(path, limit_mib))
    if text is None:
        raise Unreadable(path, "not_csv", "this is not a text file")
    return text


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise RlvrambenchError(f"{shown(path)} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise RlvrambenchError(f"{shown(path)} must hold a JSON object")
    return document


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def check_outputs(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    """Refuse outputs that would overwrite an input or each other."""
    taken = [(Path("/dev/stdin" if path == STDIO else path), "an input") for path in inputs]
    for output in outputs:
        if output.exists() and not output.is_file():
            continue
        for other, role in taken:
            if _same(output, other):
                raise RlvrambenchError(f"{shown(output)} is also {role}; choose another output path")
        taken.append((output, "another output"))


def write_files(texts: Mapping[Path, str], *, make_folders: bool = False) -> None:
    """Write every file beside its place, and only then move them in: a failure changes none of them."""
    staged: dict[Path, Path] = {}
    try:
        for path, text in texts.items():
            data = text.encode(errors="backslashreplace")
            if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
                path.write_bytes(data)
                continue
            target = path.resolve()
            if make_folders:
                target.parent.mkdir(parents=True, exist_ok=True)
            staged[target] = target.with_name(f".{uuid.uuid4().hex}.tmp")
            staged[target].write_bytes(data)
            if target.exists():
                target.open("ab").close()  # a read-only file is not ours to replace
                shutil.copymode(target, staged[target])
        for path, temporary in staged.items():
            temporary.replace(path)
    except BrokenPipeError:
        raise
    except (OSError, RuntimeError) as error:  # RuntimeError: a loop of symbolic links
        why = getattr(error, "strerror", None) or str(error)
        raise RlvrambenchError(f"cannot write {shown(path)}: {why.lower()}") from None
    finally:
        for temporary in staged.values():
            if temporary.exists():
                temporary.unlink()
