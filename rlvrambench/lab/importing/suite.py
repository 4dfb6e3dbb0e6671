"""Turn a lab's runs into a suite's folder, whole or not at all."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike, is_folder, read_bytes, shown
from rlvrambench.files.writing import check_outputs, spreadsheet_text, write_files
from rlvrambench.lab.importing import tables
from rlvrambench.lab.importing.columns import Flags, kept_keys
from rlvrambench.lab.importing.configurations import ModelFinder
from rlvrambench.lab.importing.runs import announce_caveats, read_runs
from rlvrambench.problems import announce
from rlvrambench.suite.columns import CONFIG_KINDS, KEY, OBSERVED, QUERY_ID, TARGET
from rlvrambench.suite.folder import BUNDLED, MANIFEST, TABLE_LIMIT_MIB, open_table, read_manifest, unchecked
from rlvrambench.suite.loading import load_suite, manifest_of, resolve
from rlvrambench.suite.models import SHAPES, Shape, by_name, load_architectures
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import listing, quote

_FROM_BUNDLED = (
    "A lab's own runs, predicted from the bundled ones. "
    "The sources were measured by Ondřej Kobza and Jan Šedivý, and published as RLVRAMBench under the MIT licence."
)
_HELD_OUT = "A lab's own runs, with each {} held out in turn."
_FROM_FILE = "Made from a flat file of runs by rlvrambench import-runs."
_FROM_RECORDS = "Made from the records of rlvrambench record by rlvrambench import-runs."
# Any other words in the manifest of an earlier import are the user's.
_OUR_WORDS = ("", _FROM_BUNDLED, *map(_HELD_OUT.format, CONFIG_KINDS), _FROM_FILE, _FROM_RECORDS)
_SINGLE_RUNS = "single_run_configurations"  # only an import's manifest has this key
_ARCHITECTURES = "architectures.csv"

_SCOPED_ID = re.compile(r"@[\w.-]+/[\w./-]+")  # it starts as a formula does, but can call nothing


@dataclass(frozen=True)
class Imported:
    """The counts of an import.

    Attributes:
        runs: The lab's runs that were used.
        left_out: Its other runs, counted by words that say why they were left out.
        configurations: The lab's configurations.
        single_runs: Those that rest on one run.
        labels: Those that have each label.
        tasks: The suite's tasks.
        bundled_sources: The bundled configurations that are its sources; 0 with a held-out column.
    """

    runs: int
    left_out: Counter[str]
    configurations: int
    single_runs: int
    labels: Counter[str]
    tasks: int
    bundled_sources: int


def import_runs(path: PathLike, output: Path, flags: Flags) -> Imported:
    """Make a suite from a file of runs or a folder of records, announcing all that is left out or assumed."""
    from_records = is_folder(path)
    if from_records and output.exists() and output.samefile(path):
        raise RlvrambenchError(f"{shown(output)} holds the records; choose another folder for the suite")
    if from_records and _is_suite(Path(path)):
        raise RlvrambenchError(f"{shown(path)} is a suite already; pass it to other commands with --data")
    # Shapes are part of the fingerprint, which for a file must not depend on what this machine has downloaded.
    models = ModelFinder(use_hub_cache=from_records)
    runs = read_runs(path, flags, models)
    announce_caveats(runs, flags)
    lab_configurations, lab_outcomes = tables.group_runs(runs, flags.hold_out)
    tables.announce_variants(runs)
    tables.announce_repeats(lab_configurations, lab_outcomes)
    shapes, new_shapes = _find_shapes(lab_configurations, models, output)

    if flags.hold_out:
        configurations, outcomes = lab_configurations, lab_outcomes
        queries, sources = tables.hold_out_tasks(configurations, flags.hold_out)
    else:
        configurations, outcomes = tables.add_bundled_runs(lab_configurations, lab_outcomes)
        queries, sources = tables.task_from_bundled(configurations, len(lab_configurations), shapes)

    imported = Imported(
        runs=len(runs.failed),
        left_out=runs.left_out,
        configurations=len(lab_configurations),
        single_runs=int((lab_outcomes["eligible_processes"] == 1).sum()),
        labels=Counter(lab_outcomes[OBSERVED].tolist()),
        tasks=queries["task_id"].nunique(),
        bundled_sources=len(configurations) - len(lab_configurations),
    )
    kept = {key for configuration in lab_configurations.to_dict("records") for key in kept_keys(configuration)}
    notes = {
        "scope": _HELD_OUT.format(flags.hold_out) if flags.hold_out else _FROM_BUNDLED,
        "provenance": _FROM_RECORDS if from_records else _FROM_FILE,
        "omitted_fields": [*runs.headers.left_out, *(key for key in runs.headers.other_keys if key not in kept)],
        "runs": imported.runs,
        "runs_left_out": imported.left_out.total(),
        _SINGLE_RUNS: imported.single_runs,
    }
    frames = {"configurations": configurations, "outcomes": outcomes, "queries": queries, "sources": sources}
    _save_suite(output, _texts_of(frames, output, new_shapes), notes, path)
    return imported


def own_suite(data: SuiteLike) -> Suite:
    """A suite, or a folder of records as one: its configurations are the targets of one task without sources."""
    if isinstance(data, Suite) or data in BUNDLED or not is_folder(data) or _is_suite(Path(data)):
        return resolve(data)
    folder, models = Path(data), ModelFinder(use_hub_cache=True)
    configurations, outcomes = tables.group_runs(read_runs(folder, Flags(), models), None)
    ids = configurations[KEY]
    queries = pd.DataFrame({QUERY_ID: ids, "task_id": "own", "track": "own", TARGET: ids})
    found = {name: models.find(name) for name in set(configurations.get("model_id", []))}
    shapes = {name: model.shape for name, model in found.items() if model and model.found_by == "config"}
    frames = {"configurations": configurations, "outcomes": outcomes, "queries": queries}
    with tempfile.TemporaryDirectory() as scratch:
        write_files({Path(scratch, name): text for name, text in _texts_of(frames, Path(scratch), shapes).items()})
        return replace(load_suite(Path(scratch)), name=folder.resolve().name, folder=folder)


def _is_suite(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("queries.csv", "configurations.csv"))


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


def _texts_of(frames: Mapping[str, pd.DataFrame], folder: Path, shapes: Mapping[str, Shape]) -> dict[str, str]:
    """A suite's tables by file name. New shapes are added to the folder's own architectures.csv."""
    texts = {f"{name}.csv": _table_text(table) for name, table in frames.items()}
    return texts | {_ARCHITECTURES: _table_text(_architectures_with(folder, shapes))} if shapes else texts


def _save_suite(output: Path, texts: dict[str, str], notes: dict[str, Any], runs: PathLike) -> None:
    """Write the tables and their manifest into a new folder, or over an earlier import."""
    check_outputs([output / name for name in (*texts, MANIFEST)], [runs])
    earlier = read_manifest(output)
    taken = [name for name in (*texts, MANIFEST) if name != _ARCHITECTURES and (output / name).exists()]
    if taken and _SINGLE_RUNS not in earlier and earlier.get("provenance") != _FROM_FILE:
        raise RlvrambenchError(f"{shown(output)} has its own {listing(taken)}; choose another folder")

    # architectures.csv is the user's to edit, so the manifest lists it only if the user has had it listed.
    listed: dict[str, str | bytes] = {
        name: read_bytes(output / name, TABLE_LIMIT_MIB) for name in earlier["files"] if (output / name).is_file()
    }
    listed |= {name: text for name, text in texts.items() if name != _ARCHITECTURES or name in listed}
    manifest = manifest_of(listed, _with_users_words(notes, earlier))
    write_files({output / name: text for name, text in (texts | {MANIFEST: manifest}).items()}, make_folders=True)


def _with_users_words(notes: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """The new counts, and all that the user wrote into the manifest of an earlier import."""
    words = {key: earlier[key] for key in ("scope", "provenance") if earlier.get(key, "") not in _OUR_WORDS}
    omitted = earlier.get("omitted_fields", [])
    if isinstance(omitted, list):  # the user's entries cannot be told from ours, so all stay
        omitted = omitted + [name for name in notes["omitted_fields"] if name not in omitted]
    users_keys = {key: value for key, value in earlier.items() if key not in notes}
    return notes | words | {"omitted_fields": omitted} | users_keys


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
