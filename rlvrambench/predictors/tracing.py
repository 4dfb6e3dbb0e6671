"""Which files and packages a predictor uses."""

import ast
import ctypes
import os
import struct
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from rlvrambench.files.reading import MIB
from rlvrambench.files.writing import real_path
from rlvrambench.predictors.loading import is_installed

_MOST_WATCHED_FOLDERS = 2000
_IN_ACCESS, _IN_CLOSE_NOWRITE = 0x01, 0x10  # Linux's inotify events for a file that was read, or mapped
_EVENT = struct.Struct("iIII")  # the watch, the kind, a cookie, and the length of the name that follows


@dataclass
class Trace:
    """What a process used. A file that it had written itself is no input, and is left out."""

    read: set[Path] = field(default_factory=set)  # by Python, under the full paths that it was given
    seen: set[Path] = field(default_factory=set)  # in the watched folders, by any code and any process
    modules: dict[Path, str] = field(default_factory=dict)  # the user's own, with their names in `sys.modules`
    packages: set[str] = field(default_factory=set)  # by the names that they are imported under


@contextmanager
def traced(started: float, watch: Iterable[Path]) -> Iterator[Trace]:
    """Record what this process uses. It must be a fresh one, since Python never removes an audit hook."""
    trace, loaded_before = Trace(), set(sys.modules)

    def is_input(path: Path) -> bool:
        is_cache = path.suffix == ".pyc" or "__pycache__" in path.parts
        return not is_cache and path.is_file() and not started <= path.stat().st_ctime <= time.time()

    def record(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "exec"):
            return
        with suppress(OSError, TypeError, ValueError, AttributeError):  # such as an open descriptor, which has no path
            name = os.fsdecode(arguments[0] if event == "open" else arguments[0].co_filename)
            path = Path(name).absolute()
            if not is_input(path) or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC)):
                return
            trace.read.add(path)
            if event == "exec" and path.suffix.lower() == ".py" and not is_installed(real_path(path)):
                trace.modules.setdefault(real_path(path), _module_name(name))

    sys.addaudithook(record)
    with _watched(watch) as seen:
        yield trace
    trace.seen = set(filter(is_input, seen))
    # A package that was loaded already shows only in an import statement, and one that a pickle needs in none.
    named = {name for path in list(trace.modules) for name in _imports(path) if name in sys.modules}
    trace.packages = {name.partition(".")[0] for name in named} | (set(sys.modules) - loaded_before)


def _module_name(file: str) -> str:
    """Empty for a file that was run without being imported."""
    modules = reversed(list(sys.modules.items()))
    return next((name for name, module in modules if getattr(module, "__dict__", {}).get("__file__") == file), "")


def _imports(source: Path) -> Iterator[str]:
    with suppress(OSError, SyntaxError):  # it has changed since it ran
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


@contextmanager
def _watched(roots: Iterable[Path]) -> Iterator[set[Path]]:
    """Once the block ends, the files that were read under these folders. Only Linux tells.

    Python's own hook misses a model that compiled code loads, as XGBoost's does, and the files of another program.
    """
    seen: set[Path] = set()
    folders = [folder for root in roots for folder in islice(_nearest_first(root), _MOST_WATCHED_FOLDERS)]
    libc = ctypes.CDLL(None) if sys.platform == "linux" and folders else None
    if libc is None or (queue := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        yield seen
        return
    by_watch = {libc.inotify_add_watch(queue, bytes(path), _IN_ACCESS | _IN_CLOSE_NOWRITE): path for path in folders}
    yield seen
    with os.fdopen(queue, "rb", buffering=0) as events:
        data, place = events.read(16 * MIB) or b"", 0
    while place < len(data):
        watch, _, _, length = _EVENT.unpack_from(data, place)
        place += _EVENT.size + length
        if length:
            seen.add(by_watch[watch] / os.fsdecode(data[place - length : place].rstrip(b"\0")))


def _nearest_first(root: Path) -> Iterator[Path]:
    """The folder and those under it, but for hidden ones, links and installed packages."""
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        yield folder
        with suppress(OSError), os.scandir(folder) as entries:
            inside = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
            waiting.extend(path for path in inside if not path.name.startswith(".") and not is_installed(path))
