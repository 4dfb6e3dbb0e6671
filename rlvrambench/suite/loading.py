"""Loading a suite: its tables are read, checked against each other and joined once. Making its manifest."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.files.table import Ids, Table, check_key
from rlvrambench.files.writing import json_text, write_files
from rlvrambench.states import decode, encode, explain_label
from rlvrambench.suite.columns import KEY, MEASURED_PEAK, OBSERVED, OUTCOMES, QUERY_ID, SOURCE, TARGET, typed_frame
from rlvrambench.suite.folder import (
    BUNDLED,
    LABELS_WITHHELD,
    MANIFEST,
    TABLES,
    SuiteFolder,
    open_folder,
    raise_problems,
    read_manifest,
    sha256,
)
from rlvrambench.suite.models import load_architectures
from rlvrambench.suite.queries import read_configurations, read_queries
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
    return suite if isinstance(suite, Suite) else _read_suite(open_folder(suite))


def shared_suite(suite: SuiteLike) -> Suite:
    """As `load_suite`, but a bundled suite is read once and shared, so it must not be handed out."""
    return _bundled(suite) if isinstance(suite, str) and suite in BUNDLED else load_suite(suite)


_bundled = cache(load_suite)


def _read_suite(folder: SuiteFolder) -> Suite:
    query_table = read_queries(folder)
    outcome_table = folder.table("outcomes.csv", (KEY, OBSERVED), OUTCOMES)
    configuration_table, configurations = read_configurations(folder)
    configuration_table.columns.clear()  # the cells of a large suite take much memory
    source_table = folder.table("sources.csv", ("task_id", KEY)) if folder.has("sources.csv") else None
    ids, withheld = configurations[KEY].tolist(), folder.manifest.get(LABELS_WITHHELD) is True
    outcome_row = pd.Series(Ids(check_key(outcome_table, KEY)).find(ids), index=ids)
    unmeasured = set(outcome_row.index[outcome_row < 0])

    def follow(table: Table, column: str, *, optional: bool = False) -> list[str]:
        """The configurations that a column names. Each needs an outcome, but for a target whose own is withheld."""
        found = _respelled(table, column, ids, "is not in configurations.csv", optional)
        rows = [row for row, id_ in enumerate(found) if id_ in unmeasured and not (withheld and column == TARGET)]
        table.log.add_rows(
            "no_outcome", rows, found, table.lines, lambda row: f"{quote(found[row])} has no row in outcomes.csv"
        )
        return found

    queries = pd.DataFrame({name: query_table.cells(name) for name in (QUERY_ID, "task_id", "track")})
    queries[SOURCE] = follow(query_table, SOURCE, optional=True) if SOURCE in query_table.columns else ""
    queries[TARGET] = follow(query_table, TARGET)
    sources = pd.DataFrame(columns=["task_id", KEY])
    if source_table:
        tasks = _respelled(source_table, "task_id", queries["task_id"].unique().tolist(), "has no query")
        sources = pd.DataFrame({"task_id": tasks, KEY: follow(source_table, KEY)})
    _check_boundary(query_table, queries, sources)
    used = {*queries[SOURCE], *queries[TARGET], *sources[KEY]} - {""}
    outcomes = _outcomes(outcome_table, outcome_row[outcome_row.index.isin(used - unmeasured)].sort_index())
    raise_problems(query_table, outcome_table, configuration_table, source_table)

    configurations = configurations[configurations[KEY].isin(used)].sort_values(KEY, ignore_index=True)
    outcomes.index = pd.Index(configurations[KEY]).get_indexer(outcomes[KEY])
    architectures = load_architectures(folder) if folder.has("architectures.csv") else {}
    return Suite(
        folder.path.resolve().name, folder.path, queries, configurations, outcomes, sources, architectures, withheld
    )


def _respelled(table: Table, column: str, ids: list[str], why: str, optional: bool = False) -> list[str]:
    """A column's cells as `ids` spells them. One that is not among them is logged, and becomes empty."""
    cells = table.cells(column)
    found = np.array([*ids, ""], dtype=object)[Ids(ids).find(cells)].tolist()
    lost = [row for row, id_ in enumerate(found) if not id_ and (cells[row] or not optional)]
    table.log.add_rows("unknown_id", lost, cells, table.lines, lambda row: f"{column} {quote(cells[row])} {why}")
    return list(found)


def _outcomes(table: Table, row_by_id: "pd.Series[int]") -> pd.DataFrame:
    """These rows of outcomes.csv, under the configurations' ids. Other rows may have any label, or none."""
    labels, rows = table.columns[OBSERVED], row_by_id.to_numpy()
    states = encode(labels)[rows]
    unlabelled = sorted(rows[states < 0].tolist())
    table.log.add_rows("unknown_label", unlabelled, labels, table.lines, lambda row: explain_label(labels[row]))
    outcomes = typed_frame(table, OUTCOMES).iloc[rows].copy()
    outcomes[KEY], outcomes[OBSERVED] = row_by_id.index, decode(states)
    return outcomes if MEASURED_PEAK in outcomes else outcomes.assign(**{MEASURED_PEAK: np.nan})


def _check_boundary(table: Table, queries: pd.DataFrame, sources: pd.DataFrame) -> None:
    """A target among its own task's sources would hand the predictor its answer."""
    tasks, targets = queries["task_id"].tolist(), queries[TARGET].tolist()
    given = {*zip(tasks, queries[SOURCE].tolist(), strict=True), *sources.itertuples(index=False, name=None)}
    leaks = [row for row, pair in enumerate(zip(tasks, targets, strict=True)) if pair[1] and pair in given]
    why = "is among its own task's sources"
    table.log.add_rows(
        "target_is_source", leaks, targets, table.lines, lambda row: f"the target {quote(targets[row])} {why}"
    )


def build_manifest(path: Path, notes: dict[str, Any], unwritten: Mapping[str, str | bytes] | None = None) -> str:
    """The manifest of a sound suite. What `notes` says in words is kept; counts and hashes are made anew."""
    folder = SuiteFolder(path, notes | {"files": {}}, unwritten)
    contents = {name: folder.read(name) for name in sorted({*TABLES, *notes.get("files", ())}) if folder.has(name)}
    words = {"format_version": FORMAT_VERSION, "scope": "", "provenance": "", "omitted_fields": []}
    figures = {
        "counts": _read_suite(folder).counts(),
        "files": {name: {"size_bytes": len(data), "sha256": sha256(data)} for name, data in contents.items()},
    }
    try:
        return json_text(words | notes | figures)
    except ValueError:
        why = "holds NaN or an infinite number, which JSON does not have; put it in quotes, or write null"
        raise SuiteError(f"{shown(path / MANIFEST)} {why}") from None


def write_manifests(suites: list[PathLike]) -> list[Path]:
    """Write each suite's manifest, and return the folders. Bundled files are read-only, so a name means ./data."""
    folders = [Path("data", suite) if suite in BUNDLED else Path(suite) for suite in suites]
    if absent := [shown(folder) for folder in folders if not folder.is_dir()]:
        raise RlvrambenchError(f"there is no folder {absent[0]}; name a suite's folder with --data")
    write_files({path / MANIFEST: build_manifest(path, read_manifest(path)) for path in folders})
    return folders
