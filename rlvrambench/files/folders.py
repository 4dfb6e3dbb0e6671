"""Folders that a command writes: replacing one whole or not at all, and never a file of the user's."""

import ctypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import real_path, write_files
from rlvrambench.signals import uninterrupted
from rlvrambench.text import listing

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # of Linux's renameat2


def check_ours(paths: Iterable[Path], is_ours: Callable[[Path], bool], command: str) -> None:
    """Refuse to go on if one of these paths exists, and is a link or no file that `command` wrote."""
    taken = [path for path in paths if os.path.lexists(path)]
    if theirs := [shown(path) for path in taken if path.is_symlink() or not is_ours(path)]:
        fix = "Move that away, or choose another folder"
        raise RlvrambenchError(f"nothing was written: {command} did not write {listing(theirs)}. {fix}")


def write_folder(
    folder: Path,
    contents: Mapping[str, str | bytes],
    *,
    outdated: Collection[str] = (),
    check: Callable[[Path], object] = lambda _: None,
) -> None:
    """Give a folder these files and drop the outdated ones, in one step. Its other files stay.

    The new folder is built beside the old one and shown to `check`, which may raise, before the two are swapped.
    """
    real = real_path(folder)
    replaced = {real / name for name in (*contents, *outdated) if not (real / name).is_dir()}

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name) in replaced]

    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".") as scratch:
            new = Path(scratch, real.name)
            if real.exists():
                shutil.copytree(real, new, symlinks=True, ignore=left_out)
            _remove_emptied_folders(new, outdated)
            if linked := [name for name in contents if real_path(new / name) != new / name]:
                raise RlvrambenchError(f"{shown(folder / linked[0])} lies behind a link; move that, and try again")
            write_files({new / name: content for name, content in contents.items()}, make_folders=True)
            check(new)
            _swap_in(new, real)
    except RlvrambenchError as error:
        error.args = (str(error).replace(shown(new), shown(folder)),)  # the user knows no scratch folder
        raise
    except shutil.Error as error:
        source, _, text = error.args[0][0]  # it lists each file that failed, with Python's text of the error
        why = re.sub(r"^\[Errno \d+\] |: '.*|^`.*` is ", "", text).lower()
        name = shown(os.path.relpath(source, real))
        raise RlvrambenchError(f"cannot write {shown(folder)}, since its {name} cannot be copied: {why}") from None
    except OSError as error:
        raise RlvrambenchError(f"cannot write {shown(folder)}: {(error.strerror or str(error)).lower()}") from None


def _remove_emptied_folders(folder: Path, removed: Collection[str]) -> None:
    for parent in sorted({parent for name in removed for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # it still holds something
            (folder / parent).rmdir()


def _swap_in(new: Path, folder: Path) -> None:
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
