"""Loading a suite: its tables are read, checked against each other and joined once. Making its manifest."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.files.table import Ids, Table, check_key
from rlvrambench.files.writing import json_text, write_files
from rlvrambench.states import Bools, Ints, decode, encode, explain_label
from rlvrambench.suite.columns import (
    CONFIG_KINDS,
    KEY,
    MEASURED_PEAK,
    OBSERVED,
    OUTCOMES,
    QUERY_ID,
    SOURCE,
    TARGET,
    kinds_in,
    typed_frame,
)
from rlvrambench.suite.folder import (
    BUNDLED,
    LABELS_WITHHELD,
    MANIFEST,
    TABLES,
    describe_file,
    locate,
    open_table,
    raise_problems,
    read_checked,
    read_manifest,
    unchecked,
)
from rlvrambench.suite.models import load_architectures
from rlvrambench.suite.queries import group_rows, open_queries
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import quote
from rlvrambench.version import FORMAT_VERSION


def load_suite(suite: SuiteLike = "core") -> Suite:
    """Load a suite.

    Args:
        suite: A bundled suite's name, or the folder of any suite. A `Suite` is returned as it is.

    Returns:
        The `Suite`, which is the caller's own to change.

    Raises:
        SuiteError: The suite is missing, damaged or inconsistent.
    """
    if isinstance(suite, Suite):
        return suite
    folder = locate(suite)
    return read_suite(folder, read_manifest(folder))


def resolve(suite: SuiteLike) -> Suite:
    """As `load_suite`, but a bundled suite is read once and shared, so it must not be handed out."""
    return _bundled(suite) if isinstance(suite, str) and suite in BUNDLED else load_suite(suite)


_bundled = cache(load_suite)


@dataclass(frozen=True)
class _Tables:
    """A suite's tables, as typed."""

    queries: Table
    outcomes: Table
    configurations: Table
    sources: Table | None

    def raise_problems(self) -> None:
        raise_problems(*(table for table in vars(self).values() if table))


@dataclass(frozen=True)
class _Links:
    """What the rows of queries.csv and sources.csv name: rows of configurations.csv (-1 for none), and tasks."""

    target: Ints
    matched: Ints
    task: Ints  # a place in `task_names`
    extra_source: Ints  # by row of sources.csv
    extra_task: Ints
    task_names: NDArray[Any]


def read_suite(folder: Path, manifest: dict[str, Any]) -> Suite:
    """Read a folder's tables, checking them against `manifest`."""

    def has(name: str) -> bool:
        return name in manifest["files"] or (folder / name).exists()

    queries, order, query_set = open_queries(folder, manifest)
    tables = _Tables(
        queries=queries,
        outcomes=open_table(folder, "outcomes.csv", manifest, (KEY, OBSERVED), OUTCOMES),
        configurations=open_table(folder, "configurations.csv", manifest, (KEY,), CONFIG_KINDS),
        sources=open_table(folder, "sources.csv", manifest, ("task_id", KEY)) if has("sources.csv") else None,
    )
    ids = check_key(tables.configurations, KEY)
    outcome_row = Ids(check_key(tables.outcomes, KEY)).find(ids)
    configurations = typed_frame(tables.configurations, kinds_in(tables.configurations))
    outcomes = typed_frame(tables.outcomes, OUTCOMES)
    tables.configurations.columns.clear()  # the cells of a large suite take much memory

    withheld = manifest.get(LABELS_WITHHELD) is True
    links = _link(tables, Ids(ids), outcome_row >= 0, withheld)
    _check_boundary(queries, links)
    used = _used_rows(links, ids)
    measured = np.flatnonzero(outcome_row[used] >= 0)  # places in `used`; all of them, unless labels are withheld
    states = _check_labels(tables.outcomes, outcome_row[used[measured]])
    tables.raise_problems()

    # Both arrays have one more item at the end, so that a row of -1 (no matched source) finds "none".
    place_among_used = np.full(len(ids) + 1, -1)
    place_among_used[used] = np.arange(len(used))
    id_of_row = np.array([*ids, ""], dtype=object)

    target, matched = links.target[order], links.matched[order]
    outcomes = outcomes.iloc[outcome_row[used[measured]]].set_axis(measured)
    outcomes = outcomes.assign(**{KEY: id_of_row[used[measured]], OBSERVED: decode(states)})
    extra_rows = group_rows(links.task_names[links.extra_task].tolist())
    return Suite(
        name=query_set.suite,
        folder=folder,
        queries=pd.DataFrame(
            {
                QUERY_ID: query_set.ids,
                "task_id": links.task_names[links.task[order]],
                "track": np.array(queries.columns["track"], dtype=object)[order],
                SOURCE: id_of_row[matched],
                TARGET: id_of_row[target],
            }
        ),
        configurations=configurations.iloc[used].reset_index(drop=True),
        outcomes=outcomes if MEASURED_PEAK in outcomes else outcomes.assign(**{MEASURED_PEAK: np.nan}),
        query_set=query_set,
        target=place_among_used[target],
        matched=place_among_used[matched],
        extra_sources={
            task: np.unique(place_among_used[links.extra_source[rows]]) for task, rows in extra_rows.items()
        },
        architectures=load_architectures(folder, manifest) if has("architectures.csv") else {},
        withheld=withheld,
    )


def _link(tables: _Tables, index: Ids, has_outcome: Bools, withheld: bool) -> _Links:
    queries, sources = tables.queries, tables.sources
    target = _follow(queries, TARGET, index, has_outcome | withheld)
    matched = np.full(len(target), -1)
    if SOURCE in queries.columns:
        matched = _follow(queries, SOURCE, index, has_outcome, optional=True)
    task, task_names = pd.factorize(np.array(queries.cells("task_id"), dtype=object))
    extra_source = extra_task = np.empty(0, dtype=np.int64)
    if sources:
        extra_source = _follow(sources, KEY, index, has_outcome)
        extra_task = _find_tasks(sources, task_names.tolist())
    return _Links(target, matched, task, extra_source, extra_task, task_names)


def _used_rows(links: _Links, ids: list[str]) -> Ints:
    """The rows of configurations.csv that some task uses, in the order of their ids."""
    named = np.unique(np.concatenate([links.target, links.matched, links.extra_source]))
    return np.array(sorted(named[named >= 0].tolist(), key=ids.__getitem__), dtype=np.int64)


def _check_labels(outcomes: Table, rows: Ints) -> Ints:
    """The states in these rows of outcomes.csv. Other rows may have any label, or none."""
    labels = outcomes.columns[OBSERVED]
    states = encode(labels)
    unlabelled = np.sort(rows[states[rows] < 0]).tolist()
    outcomes.log.add_rows("unknown_label", unlabelled, labels, outcomes.lines, lambda row: explain_label(labels[row]))
    return states[rows]


def _follow(table: Table, column: str, index: Ids, has_outcome: Bools, optional: bool = False) -> Ints:
    """The rows of configurations.csv that a column names; each must exist and have an outcome."""
    cells = table.cells(column)
    found = index.find(cells)
    lost = [row for row in np.flatnonzero(found < 0).tolist() if cells[row] or not optional]
    unmeasured = np.flatnonzero(np.isin(found, np.flatnonzero(~has_outcome))).tolist()
    log, lines = table.log, table.lines
    log.add_rows("unknown_id", lost, cells, lines, lambda r: f"{column} {quote(cells[r])} is not in configurations.csv")
    log.add_rows("no_outcome", unmeasured, cells, lines, lambda r: f"{quote(cells[r])} has no row in outcomes.csv")
    return found


def _find_tasks(sources: Table, tasks: list[str]) -> Ints:
    cells = sources.columns["task_id"]
    found = Ids(tasks).find(cells)
    lost = np.flatnonzero(found < 0).tolist()
    sources.log.add_rows("unknown_id", lost, cells, sources.lines, lambda row: f"task {quote(cells[row])} has no query")
    return found


def _check_boundary(queries: Table, links: _Links) -> None:
    """A target among its own task's sources would hand the predictor its answer."""
    source_task = np.concatenate([links.task, links.extra_task])
    source = np.concatenate([links.matched, links.extra_source])
    # Each pair of a task and a configuration becomes one number, so that the pairs can be looked up at once.
    width = max(links.target.max(), source.max()) + 2
    target_pairs, source_pairs = links.task * width + links.target, source_task * width + source
    leaks = np.isin(target_pairs, source_pairs) & (links.target >= 0)
    cells = queries.columns[TARGET]
    queries.log.add_rows(
        "target_is_source",
        np.flatnonzero(leaks).tolist(),
        cells,
        queries.lines,
        lambda row: f"the target {quote(cells[row])} is among its own task's sources",
    )


def build_manifest(folder: Path, notes: dict[str, Any]) -> str:
    """The manifest of a sound suite. What `notes` says in words is kept; counts and hashes are made anew."""
    no_hashes = unchecked()
    suite = read_suite(folder, notes | no_hashes)
    names = sorted(name for name in {*TABLES, *notes.get("files", ())} if (folder / name).is_file())
    words = {"format_version": FORMAT_VERSION, "scope": "", "provenance": "", "omitted_fields": []}
    figures = {
        "counts": suite.counts(),
        "files": {name: describe_file(read_checked(folder, name, no_hashes)) for name in names},
    }
    try:
        return json_text(words | notes | figures)
    except ValueError:
        why = "holds NaN or an infinite number, which JSON does not have; put it in quotes, or write null"
        raise SuiteError(f"{shown(folder / MANIFEST)} {why}") from None


def manifest_of(files: Mapping[str, str | bytes], notes: dict[str, Any]) -> str:
    """As `build_manifest`, for a suite whose files, by name, have yet to be written."""
    with tempfile.TemporaryDirectory() as scratch:
        write_files({Path(scratch, name): content for name, content in files.items()}, make_folders=True)
        return build_manifest(Path(scratch), notes)


def write_manifests(suites: list[PathLike]) -> list[Path]:
    """Write each suite's manifest, and return the folders. Bundled files are read-only, so a name means ./data."""
    folders = [Path("data", suite) if suite in BUNDLED else Path(suite) for suite in suites]
    if absent := [shown(folder) for folder in folders if not folder.is_dir()]:
        raise RlvrambenchError(f"there is no folder {absent[0]}; name a suite's folder with --data")
    write_files({path / MANIFEST: build_manifest(path, read_manifest(path)) for path in folders})
    return folders
