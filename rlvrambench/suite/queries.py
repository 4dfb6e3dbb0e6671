"""Where a suite is, and its queries: all that validation may see."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.disk import DATA, PathLike, shown
from rlvrambench.files.tables import Ids, Table, read_table
from rlvrambench.problems import Log
from rlvrambench.states import Ints
from rlvrambench.suite.manifest import read_checked, read_manifest
from rlvrambench.text import printable, quote, squash, unknown

BUNDLED = ("core", "scale", "hardware")
ALL = "all"
SOURCE, TARGET = "source_configuration_id", "target_configuration_id"


class Queries:
    """A suite's queries, sorted by id. A *row* everywhere else is a place in this order."""

    def __init__(self, suite: str, ids: list[str], tracks: Sequence[str]) -> None:
        self.suite = suite
        self.ids = ids
        self.by_track = group_rows(tracks)

    @cached_property
    def index(self) -> Ids:
        return Ids(self.ids)

    def track(self, name: str | None) -> str:
        """The suite's own spelling of a track's name; ALL for the whole suite."""
        for match in (str, squash):
            for track in (ALL, *self.by_track):
                if name is None or match(track) == match(name):
                    return track
        raise RlvrambenchError(f"{printable(self.suite)}: {unknown('track', str(name), self.by_track)}")

    def rows(self, track: str) -> Ints:
        return np.arange(len(self.ids)) if track == ALL else self.by_track[track]


def group_rows(values: Sequence[str]) -> dict[str, Ints]:
    """The rows that hold each value, sorted by value."""
    codes, names = pd.factorize(np.array(values, dtype=object), sort=True)
    order = np.argsort(codes, kind="stable")
    return dict(zip(names, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False))


def locate(suite: PathLike) -> Path:
    """The folder of a bundled suite's name, or of a path."""
    if isinstance(suite, str) and suite in BUNDLED:
        return DATA / suite
    if Path(suite).is_dir():
        return Path(suite)
    if isinstance(suite, str):
        raise SuiteError(unknown("suite or folder", suite, BUNDLED))
    raise SuiteError(f"{shown(suite)} is not a folder; a suite is a folder that holds queries.csv")


def open_table(
    folder: Path, name: str, manifest: dict[str, Any], required: Sequence[str], optional: Collection[str] = ()
) -> Table:
    log = Log(str(folder / name))
    table = read_table(read_checked(folder, name, manifest), log, required, optional, extra=True)
    log.warnings.clear()  # they are about what upstream would refuse in a submission
    if table is None or log.counts:
        raise SuiteError(str(log))
    return table


def raise_problems(*tables: Table) -> None:
    if faulty := [str(table.log) for table in tables if table.log.counts]:
        raise SuiteError("\n".join(faulty))


def check_filled(table: Table, column: str) -> list[str]:
    cells = table.cells(column)
    empty = [row for row, cell in enumerate(cells) if not cell]
    table.log.add_rows("empty_cell", empty, cells, table.lines, lambda _: f"{column} is empty")
    return cells


def check_unique(table: Table, cells: Sequence[str], keys: Sequence[object]) -> None:
    """Log each row whose key an earlier row has. A key of None repeats nothing."""
    if len(set(keys)) == len(keys):
        return
    first: dict[object, int] = {}
    again = [row for row, key in enumerate(keys) if key is not None and first.setdefault(key, row) != row]

    def explain(row: int) -> str:
        earlier = f"{table.log.unit} {table.lines[first[keys[row]]]}"
        return f"{quote(cells[row])} is repeated: it is also on {earlier}; keep one"

    table.log.add_rows("repeated_id", again, cells, table.lines, explain)


def check_key(table: Table, column: str) -> list[str]:
    cells = check_filled(table, column)
    check_unique(table, cells, [cell or None for cell in cells])
    return cells


def open_queries(folder: Path, manifest: dict[str, Any]) -> tuple[Table, Ints, Queries]:
    """queries.csv as typed, the order that sorts it by id, and its queries in that order."""
    table = open_table(folder, "queries.csv", manifest, ("query_id", "task_id", "track", TARGET), [SOURCE])
    ids, tasks = check_key(table, "query_id"), check_filled(table, "task_id")
    spellings: dict[str, str] = {}
    typed = check_filled(table, "track")
    names = {track: spellings.setdefault(squash(track), track) for track in sorted(set(typed), reverse=True)}
    tracks = [names[track] for track in typed]
    track_of = dict(zip(reversed(tasks), reversed(tracks), strict=True))
    split = [row for row, task in enumerate(tasks) if task and track_of[task] != tracks[row]]
    table.log.add_rows(
        "split_task", split, tasks, table.lines, lambda row: f"task {quote(tasks[row])} is in two tracks"
    )
    if ALL in spellings:
        table.log.add("bad_track", None, f"a track cannot be named {ALL!r}, which means the whole suite")
    if not ids:
        table.log.add("empty_file", None, "there are no queries")
    raise_problems(table)
    table.columns["track"] = tracks
    order = sorted(range(len(ids)), key=ids.__getitem__)
    queries = Queries(folder.resolve().name, [ids[row] for row in order], [tracks[row] for row in order])
    return table, np.array(order), queries


def load_queries(suite: PathLike) -> Queries:
    folder = locate(suite)
    return open_queries(folder, read_manifest(folder))[2]
