"""A suite's queries and their thresholds: all that validation may see."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike
from rlvrambench.files.table import Ids, Table, check_filled, check_key
from rlvrambench.states import Floats, Ints, margin_limit
from rlvrambench.suite.columns import (
    CAPACITY,
    CONFIG_KINDS,
    KEY,
    MARGIN_LIMIT,
    QUERY_ID,
    SOURCE,
    TARGET,
    kinds_in,
    typed_frame,
)
from rlvrambench.suite.folder import ALL, SuiteFolder, open_folder, raise_problems
from rlvrambench.text import printable, quote, squash, unknown


class Queries:
    """A suite's queries, sorted by id. A *row* everywhere else is a place in this order."""

    def __init__(self, suite: str, ids: list[str], tracks: Sequence[str], folder: Path | None = None) -> None:
        self.suite = suite
        self.folder = folder  # None for the queries of one task
        self.ids = ids
        self.by_track = group_rows(tracks)

    @cached_property
    def index(self) -> Ids:
        """Finds a query's row by its id."""
        return Ids(self.ids)

    def track(self, name: str | None) -> str:
        """The suite's own spelling of a track's name; ALL for the whole suite."""
        for match in (str, squash):
            for track in (ALL, *self.by_track):
                if name is None or match(track) == match(name):
                    return track
        raise RlvrambenchError(f"{printable(self.suite)}: {unknown('track', str(name), self.by_track)}")

    def rows(self, track: str) -> Ints:
        """A track's rows, or every row for ALL."""
        return np.arange(len(self.ids)) if track == ALL else self.by_track[track]


def group_rows(values: Sequence[str]) -> dict[str, Ints]:
    """The rows that hold each value, sorted by value."""
    codes, names = pd.factorize(np.array(values, dtype=object), sort=True)
    order = np.argsort(codes, kind="stable")
    return dict(zip(names, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False))


def read_queries(folder: SuiteFolder) -> Table:
    """queries.csv, checked by itself and sorted by id."""
    table = folder.table("queries.csv", (QUERY_ID, "task_id", "track", TARGET), [SOURCE])
    ids, tasks = check_key(table, QUERY_ID), check_filled(table, "task_id")
    tracks = table.columns["track"] = _one_spelling(check_filled(table, "track"))
    _check_tracks(table, tasks, tracks)
    if not ids:
        table.log.add("empty_file", None, "there are no queries")
    raise_problems(table)
    return table.select(sorted(range(len(ids)), key=ids.__getitem__))


def read_configurations(folder: SuiteFolder) -> tuple[Table, pd.DataFrame]:
    """configurations.csv as typed, and with its columns' types."""
    table = folder.table("configurations.csv", [KEY], CONFIG_KINDS)
    check_key(table, KEY)
    return table, typed_frame(table, kinds_in(table))


def _one_spelling(tracks: list[str]) -> list[str]:
    """Tracks that differ only in case or spacing are one, under the spelling that sorts last."""
    distinct = sorted(set(tracks))
    chosen = {squash(track): track for track in distinct}
    spelling = {track: chosen[squash(track)] for track in distinct}
    return [spelling[track] for track in tracks]


def _check_tracks(table: Table, tasks: list[str], tracks: list[str]) -> None:
    first_track = dict(zip(reversed(tasks), reversed(tracks), strict=True))
    split = [row for row, task in enumerate(tasks) if task and first_track[task] != tracks[row]]
    table.log.add_rows(
        "split_task", split, tasks, table.lines, lambda row: f"task {quote(tasks[row])} is in two tracks"
    )
    if any(squash(track) == ALL for track in set(tracks)):
        table.log.add("bad_track", None, f"a track cannot be named {ALL!r}, which means the whole suite")


def load_queries(suite: PathLike) -> Queries:
    """The queries of a bundled suite's name or of a folder, without reading any label."""
    folder = open_folder(suite)
    table = read_queries(folder)
    return Queries(folder.path.resolve().name, table.cells(QUERY_ID), table.columns["track"], folder.path)


def thresholds(configurations: pd.DataFrame) -> tuple[Floats, Floats]:
    """Each configuration's margin limit and capacity, in MiB; NaN where the capacity is not given."""
    given = configurations.reindex(columns=[MARGIN_LIMIT, CAPACITY])
    limit, capacity = given.to_numpy(dtype=np.float64, na_value=np.nan).T
    return np.where(np.isnan(limit), margin_limit(capacity), limit), capacity


def load_thresholds(folder: Path) -> tuple[Floats, Floats]:
    """Each query's margin limit and capacity, without reading a label. Raises SuiteError if one is not given."""
    files = open_folder(folder)
    table, configurations = read_configurations(files)
    raise_problems(table)
    target = Ids(table.cells(KEY)).find(read_queries(files).cells(TARGET))
    limit, capacity = thresholds(configurations.reindex(target))
    if np.isnan(capacity).any():
        raise SuiteError(f"configurations.csv does not give every target's {CAPACITY}")
    return limit, capacity
