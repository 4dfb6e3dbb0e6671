"""Replacing files whole or not at all, and never an input."""

import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import STDIO, PathLike, shown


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
