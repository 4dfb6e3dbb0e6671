"""Turn a lab's runs into a suite's folder, whole or not at all."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.files.writing import check_outputs, spreadsheet_text, write_files
from rlvrambench.lab import tables
from rlvrambench.lab.columns import Flags
from rlvrambench.lab.configurations import ModelFinder
from rlvrambench.lab.runs import read_runs
from rlvrambench.problems import announce
from rlvrambench.suite.columns import OBSERVED
from rlvrambench.suite.folder import MANIFEST, open_table, read_manifest, unchecked
from rlvrambench.suite.loading import build_manifest
from rlvrambench.suite.models import SHAPES, Shape, by_name, load_architectures
from rlvrambench.text import listing, quote

_CREDIT = (
    "The sources were measured by Ondřej Kobza and Jan Šedivý, and published as RLVRAMBench under the MIT licence."
)
_PROVENANCE = "Made from a flat file of runs by rlvrambench import-runs."
_ARCHITECTURES = "architectures.csv"

_SCOPED_ID = re.compile(r"@[\w.-]+/[\w./-]+")  # it starts as a formula does, but can call nothing


@dataclass(frozen=True)
class Imported:
    """The counts of an import.

    Attributes:
        runs: The lab's runs that were used.
        left_out: Its runs that ended for another reason than memory, or are still going.
        configurations: The lab's configurations.
        single_runs: Those that rest on one run.
        labels: Those that have each label.
        tasks: The suite's tasks.
        bundled_sources: The bundled configurations that are its sources; 0 with a held-out column.
    """

    runs: int
    left_out: int
    configurations: int
    single_runs: int
    labels: Counter[str]
    tasks: int
    bundled_sources: int


def import_runs(path: PathLike, output: Path, flags: Flags) -> Imported:
    """Make a suite from a file of runs, announcing all that is left out or assumed."""
    models = ModelFinder()
    runs = read_runs(path, flags, models)
    lab_configurations, lab_outcomes = tables.group_runs(runs, flags.hold_out)
    shapes, new_shapes = _find_shapes(lab_configurations, models, output)

    if flags.hold_out:
        configurations, outcomes = lab_configurations, lab_outcomes
        queries, sources = tables.hold_out_tasks(configurations, flags.hold_out)
        scope = f"A lab's own runs, with each {flags.hold_out} held out in turn."
    else:
        configurations, outcomes = tables.add_bundled_runs(lab_configurations, lab_outcomes)
        queries, sources = tables.task_from_bundled(configurations, len(lab_configurations), shapes)
        scope = f"A lab's own runs, predicted from the bundled ones. {_CREDIT}"

    imported = Imported(
        runs=len(runs.failed),
        left_out=runs.left_out.total(),
        configurations=len(lab_configurations),
        single_runs=int((lab_outcomes["eligible_processes"] == 1).sum()),
        labels=Counter(lab_outcomes[OBSERVED].tolist()),
        tasks=queries["task_id"].nunique(),
        bundled_sources=len(configurations) - len(lab_configurations),
    )
    notes = {
        "scope": scope,
        "omitted_fields": [*runs.headers.left_out, *runs.headers.other_keys],
        "runs": imported.runs,
        "runs_left_out": imported.left_out,
        "single_run_configurations": imported.single_runs,
    }
    frames = {"configurations": configurations, "outcomes": outcomes, "queries": queries, "sources": sources}
    _save_suite(output, {f"{name}.csv": table for name, table in frames.items()}, new_shapes, notes, path)
    return imported


def _find_shapes(
    configurations: pd.DataFrame, models: ModelFinder, output: Path
) -> tuple[dict[str, Shape], dict[str, Shape]]:
    """By model id: the shapes that predictors will be given, and those of them that the folder must be told."""
    own, file = _own_architectures(output), shown(output / _ARCHITECTURES)
    shapes, new_shapes, unknown = {}, {}, []
    for name in sorted(set(configurations.get("model_id", [])) - {""}):
        found, listed = models.find(name), by_name(name, own)
        has_own_row = listed is not None and listed.found_by == "id" and listed.id in own
        if found and found.found_by == "config" and not has_own_row:
            shapes[name] = new_shapes[name] = found.shape
        elif listed is None:
            unknown.append(name)
        else:
            shapes[name] = listed.shape
            if not found and listed.found_by == "name":
                announce(listed.source)
            elif found and found.shape != listed.shape:
                announce(f"{file} has other shapes for {quote(name, 200)}, and those are the ones that count")
    if unknown:
        announce(f"most predictors need the shapes of {listing(unknown)}: give them in {file}")
    return shapes, new_shapes


def _own_architectures(output: Path) -> dict[str, Shape]:
    """The shapes that are in a folder already, by model id. Raises SuiteError if their file is damaged."""
    return load_architectures(output, unchecked()) if (output / _ARCHITECTURES).exists() else {}


def _save_suite(
    output: Path, frames: Mapping[str, pd.DataFrame], shapes: Mapping[str, Shape], notes: dict[str, Any], runs: PathLike
) -> None:
    """Write a suite."""
    texts = {name: _table_text(table) for name, table in frames.items()}
    with tempfile.TemporaryDirectory() as scratch:
        write_files({Path(scratch, name): text for name, text in texts.items()})
        texts[MANIFEST] = build_manifest(Path(scratch), {"provenance": _PROVENANCE} | notes)
    taken = [name for name in texts if (output / name).exists()]
    if shapes:
        texts[_ARCHITECTURES] = _table_text(_architectures_with(output, shapes))
    check_outputs([output / name for name in texts], [runs])
    if taken and read_manifest(output).get("provenance") != _PROVENANCE:
        raise RlvrambenchError(f"{shown(output)} has its own {listing(taken)}; choose another folder")
    write_files({output / name: text for name, text in texts.items()}, make_folders=True)


def _table_text(table: pd.DataFrame) -> str:
    """Text that no spreadsheet runs, in which a model such as '@org/model' keeps its id."""
    text = spreadsheet_text(table)
    for model_id in filter(_SCOPED_ID.fullmatch, set(table.get("model_id", []))):
        text = re.sub(rf"(?<=[,\n])'(?={re.escape(model_id)}[,\n])", "", text)
    return text


def _architectures_with(output: Path, shapes: Mapping[str, Shape]) -> pd.DataFrame:
    rows = []
    if (output / _ARCHITECTURES).exists():
        columns = open_table(output, _ARCHITECTURES, unchecked(), ("model_id", *SHAPES)).columns
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    rows += [{"model_id": model_id, **shape} for model_id, shape in sorted(shapes.items())]
    return pd.DataFrame(rows, dtype=object)
