"""A suite: queries, configurations and outcomes, checked against each other and joined once."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.files.disk import DATA, PathLike
from rlvrambench.files.tables import Ids, Table
from rlvrambench.states import STATES, Floats, Ints, decode, encode, explain_label
from rlvrambench.suite import architectures, manifest
from rlvrambench.suite.columns import OUTCOMES, PEAK, SETTING_KEY, SETTINGS, folded, typed_frame
from rlvrambench.suite.queries import (
    BUNDLED,
    SOURCE,
    TARGET,
    Queries,
    check_key,
    group_rows,
    locate,
    open_queries,
    open_table,
    raise_problems,
)
from rlvrambench.text import quote

TABLES = ("queries.csv", "outcomes.csv", "configurations.csv", "sources.csv", "architectures.csv")
KEY = "configuration_id"


@dataclass(frozen=True, eq=False, repr=False)
class Suite:
    """A loaded suite. Its public attributes are name, fingerprint, queries, configurations and outcomes.

    `configurations` and `outcomes` hold the same configurations in the same order: those that a task uses.
    """

    name: str
    folder: Path
    queries: pd.DataFrame
    configurations: pd.DataFrame
    outcomes: pd.DataFrame
    query_set: Queries
    target: Ints  # for each query, a row of `configurations`
    matched: Ints  # likewise, or -1 for a query without a matched source
    extra_sources: dict[str, Ints]  # by task, from sources.csv
    architectures: dict[str, dict[str, Any]]  # the suite's own, by model id

    def __repr__(self) -> str:
        return f"<Suite {self.name!r}: {len(self.queries)} queries, fingerprint {self.fingerprint}>"

    @property
    def bundled(self) -> bool:
        return self.folder.resolve().parent == DATA.resolve() and self.name in BUNDLED

    @cached_property
    def states(self) -> Ints:
        """By configuration."""
        return encode(self.outcomes["observed_state"].tolist())

    @cached_property
    def observed(self) -> Ints:
        """By query."""
        return self.states[self.target]

    @cached_property
    def peaks(self) -> Floats:
        """By query: the target's highest measured peak, or NaN if none of its runs completed."""
        return self.outcomes[PEAK].to_numpy(dtype=np.float64)[self.target]

    @cached_property
    def source_labels(self) -> Ints | None:
        """By query: the matched source's state. None unless every query has a matched source."""
        return self.states[self.matched] if (self.matched >= 0).all() else None

    @cached_property
    def setting(self) -> Ints:
        """By query: the number of its target's setting."""
        key = [name for name in SETTING_KEY if name in self.configurations]
        if "model_id" in key and "model_family" in key:
            key.remove("model_family")
        if not key:
            return self.target
        groups = folded(self.configurations[key]).groupby(key, dropna=False, sort=False)
        return np.asarray(groups.ngroup(), dtype=np.int64)[self.target]

    @cached_property
    def by_task(self) -> dict[str, Ints]:
        return group_rows(self.queries["task_id"].tolist())

    def sources_of(self, task: str) -> Ints:
        """A task's sources, as sorted rows of `configurations`."""
        matched = self.matched[self.by_task[task]]
        return np.union1d(matched[matched >= 0], self.extra_sources.get(task, matched[:0]))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the queries, labels, peaks and settings, however their tables were saved."""
        digest = hashlib.sha256()
        known = [KEY, *(name for name in SETTINGS if name in self.configurations)]
        for frame in (self.queries, self.outcomes[["observed_state", PEAK]], self.configurations[known]):
            for name, column in frame.items():
                digest.update(f"\0{name}\0".encode())
                if pd.api.types.is_numeric_dtype(column):
                    digest.update(column.astype("float64").fillna(-1).to_numpy(dtype="<f8").tobytes())
                else:
                    digest.update("\0".join(column.tolist()).casefold().encode())
        for task, rows in sorted(self.extra_sources.items()):
            digest.update(f"\0{task}\0".encode() + rows.astype("<i8").tobytes())
        return digest.hexdigest()[:12]

    def counts(self) -> dict[str, dict[str, int]]:
        """Queries by track and observed label."""
        return {
            track: dict(zip(STATES, np.bincount(self.observed[rows], minlength=3).tolist(), strict=True))
            for track, rows in self.query_set.by_track.items()
        }


SuiteLike = Suite | PathLike


def load_suite(suite: SuiteLike = "core") -> Suite:
    """Load a bundled suite by name, or any suite from its folder. Raises SuiteError if it is damaged."""
    if isinstance(suite, Suite):
        return suite
    folder = locate(suite)
    return read_suite(folder, manifest.read_manifest(folder))


def resolve(suite: SuiteLike) -> Suite:
    """As `load_suite`, but a bundled suite is read once and shared, so it must not be handed out."""
    return _bundled(suite) if isinstance(suite, str) and suite in BUNDLED else load_suite(suite)


_bundled = cache(load_suite)


def suite_paths(folder: Path) -> list[Path]:
    """The files that a suite is read from, which no output may overwrite."""
    return [folder / name for name in (*TABLES, manifest.NAME)]


def load_architectures(folder: Path, listed: dict[str, Any]) -> dict[str, dict[str, Any]]:
    required = ("model_id", *architectures.SHAPES)
    table = open_table(folder, "architectures.csv", listed, required, architectures.COLUMNS)
    check_key(table, "model_id")
    shapes = architectures.read_architectures(table)
    raise_problems(table)
    return shapes


def read_suite(folder: Path, listed: dict[str, Any]) -> Suite:
    """Read a folder's tables, checking them against the manifest `listed`."""

    def has(name: str) -> bool:
        return name in listed["files"] or (folder / name).exists()

    queries, order, query_set = open_queries(folder, listed)
    outcomes = open_table(folder, "outcomes.csv", listed, (KEY, "observed_state"), OUTCOMES)
    settings = open_table(folder, "configurations.csv", listed, (KEY,), SETTINGS)
    sources = open_table(folder, "sources.csv", listed, ("task_id", KEY)) if has("sources.csv") else None
    tables = [queries, outcomes, settings, *([sources] if sources else [])]
    ids = check_key(settings, KEY)
    outcome_row = Ids(check_key(outcomes, KEY)).find(ids)
    typed_settings, typed_outcomes = typed_frame(settings, SETTINGS), typed_frame(outcomes, OUTCOMES)
    settings.columns.clear()

    index = Ids(ids)
    target = _follow(queries, TARGET, index, outcome_row)
    matched = np.full(len(target), -1)
    if SOURCE in queries.columns:
        matched = _follow(queries, SOURCE, index, outcome_row, optional=True)
    extra = _follow(sources, KEY, index, outcome_row) if sources else target[:0]
    task, task_names = pd.factorize(np.array(queries.cells("task_id"), dtype=object))
    extra_task = _find_tasks(sources, task_names.tolist()) if sources else target[:0]
    _check_boundary(queries, task, target, np.r_[task, extra_task], np.r_[matched, extra])

    every = np.unique(np.r_[target, matched, extra])
    used = np.array(sorted(every[every >= 0].tolist(), key=ids.__getitem__), dtype=np.int64)
    labels = outcomes.columns["observed_state"]
    states = encode(labels)
    unlabelled = sorted(row for row in outcome_row[used].tolist() if row >= 0 and states[row] < 0)
    outcomes.log.add_rows("unknown_label", unlabelled, labels, outcomes.lines, lambda row: explain_label(labels[row]))
    raise_problems(*tables)

    place = np.full(len(ids) + 1, -1)  # the last one answers for -1
    place[used] = np.arange(len(used))
    names = np.array([*ids, ""], dtype=object)
    measured = typed_outcomes.iloc[outcome_row[used]].reset_index(drop=True)
    measured = measured.assign(**{KEY: names[used], "observed_state": decode(states[outcome_row[used]])})
    return Suite(
        name=query_set.suite,
        folder=folder,
        queries=pd.DataFrame(
            {
                "query_id": query_set.ids,
                "task_id": task_names[task[order]],
                "track": np.array(queries.columns["track"], dtype=object)[order],
                SOURCE: names[matched[order]],
                TARGET: names[target[order]],
            }
        ),
        configurations=typed_settings.iloc[used].reset_index(drop=True),
        outcomes=measured if PEAK in measured else measured.assign(**{PEAK: np.nan}),
        query_set=query_set,
        target=place[target[order]],
        matched=place[matched[order]],
        extra_sources={
            name: np.unique(place[extra[rows]]) for name, rows in group_rows(task_names[extra_task].tolist()).items()
        },
        architectures=load_architectures(folder, listed) if has("architectures.csv") else {},
    )


def _follow(table: Table, column: str, index: Ids, outcome_row: Ints, optional: bool = False) -> Ints:
    """The rows of configurations.csv that a column names; each must exist and have an outcome."""
    cells = table.cells(column)
    found = index.find(cells)
    lost = [row for row in np.flatnonzero(found < 0).tolist() if cells[row] or not optional]
    unmeasured = np.flatnonzero(np.append(outcome_row, 0)[found] < 0).tolist()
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


def _check_boundary(queries: Table, task: Ints, target: Ints, source_task: Ints, source: Ints) -> None:
    """A target among its own task's sources would hand the predictor its answer."""
    width = max(target.max(), source.max()) + 2
    leaks = np.isin(task * width + target, source_task * width + source) & (target >= 0)
    cells = queries.columns[TARGET]
    queries.log.add_rows(
        "target_is_source",
        np.flatnonzero(leaks).tolist(),
        cells,
        queries.lines,
        lambda row: f"the target {quote(cells[row])} is among its own task's sources",
    )
