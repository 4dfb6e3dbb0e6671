"""The files that results are written to: whether they are stale, and which of them a command may replace."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.folders import check_ours
from rlvrambench.files.reading import STDIO, PathLike, read_text, shown
from rlvrambench.files.writing import check_outputs, write_files
from rlvrambench.ranking.entries import METADATA
from rlvrambench.submission.reading import suite_files
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.text import quote

_DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[+-]?\d+)?|\b\d+e-\d+\b)")
_OUR_VERSION = re.compile(r"rlvrambench:[\w.+]+(?=\|)")
_SHOWN = 3
_START_BYTES = 4096

# What each file has near its start. A pattern may be widened, but must go on matching every release's files.
_MARKS = {
    "leaderboard": {
        "README.md": rb"\A# Leaderboard\s+Written by rlvrambench leaderboard",
        "leaderboard.csv": rb"\Asuite,track,name,rank,label_use,predictions_sha256,",
        "leaderboard.json": rb'\A\{\s+"format_version": \d+,\s+"sort": "\w+",\s+"confusion_layout"',
        "index.html": rb"<title>rlvrambench leaderboard</title>",
        "macro_f1.svg": rb"(?s)<title>Macro-F1 .*>approves no failure<",
    },
    "baseline-table": {
        "README.md": rb"\A# Baselines\s+Written by rlvrambench baseline-table",
        "table.csv": rb"\Asuite,name,queries,correct,accuracy,macro_f1,",
    },
}


def _alike(old: str, new: str) -> bool:
    """Equal but for noise in decimals, far below the last digit of any printed figure."""
    if old == new:
        return True
    olds, news = _DECIMAL.split(old), _DECIMAL.split(new)
    return olds[::2] == news[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1e-6, abs_tol=2e-5)
        for a, b in zip(olds[1::2], news[1::2], strict=True)
    )


def check_fresh(expected: Mapping[Path, str], command: str) -> None:
    """Raise an error that names each stale file, with its first stale lines."""
    report = []
    for path, text in expected.items():
        if not path.is_file():
            report.append(f"{shown(path)} is missing")
        elif path.suffix != ".svg":
            found, wanted = (_OUR_VERSION.sub("", each).splitlines() for each in (read_text(path, 1024), text))
            pairs = zip_longest(found, wanted, fillvalue="")
            stale = [(number, old, new) for number, (old, new) in enumerate(pairs, 1) if not _alike(old, new)]
            if stale:
                report.append(f"{shown(path)} is stale")
            for number, old, new in stale[: _SHOWN if path.suffix == ".csv" else 1]:
                report.append(f"  line {number}: {quote(old.strip(), 160)}")
                report.append(f"  should be: {quote(new.strip(), 160)}")
    if report:
        raise RlvrambenchError("\n".join([f"generated files are out of date; run: {command}", *report]))


def _starts_with(path: Path, mark: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(mark, file.read(_START_BYTES)) is not None


def write_results(files: Mapping[Path, str], folder: Path, command: str) -> None:
    """Write the files of 'leaderboard' or 'baseline-table' under `folder`, unless one would replace a user's own."""
    marks = _MARKS[command]
    has_our_table = any(_starts_with(folder / name, mark) for name, mark in marks.items())

    def is_ours(path: Path) -> bool:
        if path.parent == folder:
            return _starts_with(path, marks[path.name])
        # A baseline's predictions look like anyone's, so the table beside them speaks for them.
        return has_our_table and _starts_with(path, rb"\Aquery_id,predicted_state")

    linked_folders = sorted({path.parent for path in files if path.parent != folder and path.parent.is_symlink()})
    check_ours([*linked_folders, *files], is_ours, command)
    write_files(files, make_folders=True)


def check_entries_kept(outputs: Iterable[Path], given: Sequence[PathLike], read: Sequence[PathLike]) -> None:
    """Refuse outputs that would change an entry, which was `given` as a path or a name and `read` from some files.

    Its folder's tables are all its own, as are the names of suites that it lacks. A stored entry owns every other
    file of its folder too, such as its code.
    """
    outputs, inputs = [path for path in outputs if str(path) != STDIO], [*given, *read]
    for folder in filter(Path.is_dir, map(Path, given)):
        inputs += [*suite_files(folder).values(), folder / METADATA, *(folder / f"{name}.csv" for name in BUNDLED)]
    check_outputs(outputs, inputs)

    stored = {path.parent.resolve() for path in map(Path, read) if path.is_file() and path.with_name(METADATA).exists()}
    for output in outputs:
        is_inside = not stored.isdisjoint(Path(os.path.realpath(output)).parents)
        if is_inside and (output.exists() or output.suffix.lower() == ".csv"):
            raise RlvrambenchError(f"{shown(output)} is part of an entry that is an input; choose another output path")


def holds_bundled_results(folder: Path, lab_suite: str) -> bool:
    """Whether the folder has the main board or baseline table, which those of a lab's suite must not replace.

    A lab may call its suite 'core' too, so results under that suite's own name are taken to be the lab's.
    """
    tables = [folder / "leaderboard.csv", folder / "table.csv"]
    lines = (line for path in tables if path.is_file() for line in path.read_bytes().splitlines())
    suites = {line.partition(b",")[0].decode(errors="replace") for line in lines}
    return not (suites - {lab_suite}).isdisjoint(BUNDLED)
