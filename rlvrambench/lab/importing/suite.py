"""Turn a lab's runs into a suite's folder, whole or not at all."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.folders import check_ours
from rlvrambench.files.reading import PathLike, is_folder, read_bytes, shown
from rlvrambench.files.writing import check_outputs, spreadsheet_text
from rlvrambench.lab.importing import tasks
from rlvrambench.lab.importing.export import read_export
from rlvrambench.lab.importing.headers import Flags
from rlvrambench.lab.importing.models import ModelFinder
from rlvrambench.lab.importing.records import read_records
from rlvrambench.lab.importing.repeats import are_repeats
from rlvrambench.lab.importing.runs import PLACE, RELEASE, LabRuns, as_text, group_runs, kept_keys
from rlvrambench.lab.verl.keys import KEYS
from rlvrambench.lab.verl.unmodelled import is_usual
from rlvrambench.problems import announce
from rlvrambench.suite.columns import CONFIG_KINDS, KEY, OBSERVED
from rlvrambench.suite.folder import (
    MANIFEST,
    TABLE_LIMIT_MIB,
    SuiteFolder,
    is_suite,
    read_manifest,
    write_suite,
)
from rlvrambench.suite.loading import build_manifest
from rlvrambench.suite.models import LONGEST, SHAPES, Shape, by_name, load_architectures
from rlvrambench.text import listing, plural, quote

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


@dataclass(frozen=True)
class Imported:
    """The counts of an import."""

    runs: int  # that were used
    left_out: Counter[str]  # the other runs, by words that say why
    configurations: int
    single_runs: int  # the configurations that rest on one run
    labels: Counter[str]
    tasks: int
    bundled_sources: int  # 0 with a held-out column


def import_runs(path: PathLike, output: Path, flags: Flags) -> Imported:
    """Make a suite from a file of runs or a folder of records, announcing all that is left out or assumed."""
    from_records = is_folder(path)
    # Shapes are part of the fingerprint, which for a file must not depend on what this machine has downloaded.
    models = ModelFinder(use_hub_cache=from_records)
    runs = _read_folder(Path(path), output, flags, models) if from_records else read_export(path, flags, models)
    lab_configurations, lab_outcomes = group_runs(runs, flags.hold_out)
    del lab_outcomes[PLACE]
    _announce_what_predictors_miss(runs)
    _announce_repeats(lab_configurations.merge(lab_outcomes))
    shapes, new_shapes = _find_shapes(lab_configurations, models, output)

    if flags.hold_out:
        configurations, outcomes = lab_configurations, lab_outcomes
        queries, sources = tasks.hold_out_tasks(configurations, flags.hold_out)
    else:
        configurations, outcomes = tasks.add_bundled_runs(lab_configurations, lab_outcomes)
        queries, sources = tasks.task_from_bundled(configurations, len(lab_configurations), shapes)

    imported = Imported(
        runs=len(runs.results),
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
        "omitted_fields": [*runs.unread.columns, *sorted({key for values in runs.other_keys for key in values} - kept)],
        "runs": imported.runs,
        "runs_left_out": imported.left_out.total(),
        _SINGLE_RUNS: imported.single_runs,
    }
    frames = {"configurations": configurations, "outcomes": outcomes, "queries": queries, "sources": sources}
    frames |= {"architectures": _architectures_with(output, new_shapes)} if new_shapes else {}
    _save_suite(output, {f"{name}.csv": spreadsheet_text(frame) for name, frame in frames.items()}, notes, path)
    return imported


def _read_folder(folder: Path, output: Path, flags: Flags, models: ModelFinder) -> LabRuns:
    if output.exists() and output.samefile(folder):
        raise RlvrambenchError(f"{shown(output)} holds the records; choose another folder for the suite")
    if is_suite(folder):
        raise RlvrambenchError(f"{shown(folder)} is a suite already; pass it to other commands with --data")
    if flags.columns or flags.failed:
        raise RlvrambenchError("--column and --failed are for a CSV file; a folder of records needs neither")
    runs, _ = read_records(folder, models, flags.constants)
    if runs.results.empty:
        raise RlvrambenchError(f"no run is left: none of the records in {shown(folder)} can be used")
    held = flags.hold_out
    if held and not (held in runs.configurations and runs.configurations[held].map(as_text).all()):
        raise RlvrambenchError(f"not every record has a value of {held}; --set {held}=VALUE would fill it")
    return runs


def _announce_what_predictors_miss(runs: LabRuns) -> None:
    settings = {(key, as_text(value)) for values in runs.other_keys for key, value in values.items()}
    unusual = [(key, text) for key, text in sorted(settings) if key not in (*KEYS, RELEASE) and not is_usual(key, text)]
    if unusual:
        names = listing(f"{key.removeprefix('actor_rollout_ref.')}={text or 'null'}" for key, text in unusual)
        announce(f"no built-in predictor reads these keys, which may bear on memory: {names}")
    if count := runs.configurations.filter(["actor_max_tokens_per_gpu"]).count().sum():
        announce(
            f"{plural(count, 'run')} batched dynamically. A predictor that knows only micro-batches is told "
            "how many sequences of full length fill the budget of tokens"
        )


def _announce_repeats(runs: pd.DataFrame) -> None:
    repeats = runs[KEY][are_repeats(runs, pd.merge(*tasks.bundled_tables()))]
    if len(repeats):
        announce(
            f"the bundled suites already hold {len(repeats):,} of your {plural(len(runs), 'configuration')} "
            f"({listing(repeats, 3)}). Their labels are public, so a score on such repeats is not blind"
        )


def _find_shapes(
    configurations: pd.DataFrame, models: ModelFinder, output: Path
) -> tuple[dict[str, Shape], dict[str, Shape]]:
    """By model id: the shapes that predictors will be given, and those of them that the folder must be told."""
    own, file = _own_architectures(output), shown(output / _ARCHITECTURES)
    shapes, new_shapes, unknown = {}, {}, []
    for name in sorted(set(configurations.get("model_id", [])) - {""}):
        found, listed = models.by_id.get(name), by_name(name, own)
        has_own_row = listed is not None and listed.found_by == "id" and listed.id in own
        if found and found.found_by == "config" and not has_own_row:
            shapes[name] = new_shapes[name] = found.shape | {LONGEST: found.max_position_embeddings}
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
    return load_architectures(SuiteFolder(output)) if (output / _ARCHITECTURES).exists() else {}


def _save_suite(output: Path, texts: dict[str, str], notes: dict[str, Any], runs: PathLike) -> None:
    """Write the tables and their manifest into a new folder, or over an earlier import."""
    check_outputs([output / name for name in (*texts, MANIFEST)], [runs])
    earlier = read_manifest(output)
    is_import = _SINGLE_RUNS in earlier or earlier.get("provenance") == _FROM_FILE
    check_ours(
        [output / name for name in (*texts, MANIFEST) if name != _ARCHITECTURES], lambda _: is_import, "import-runs"
    )

    # architectures.csv is the user's to edit, so the manifest lists it only if the user has had it listed.
    listed: dict[str, str | bytes] = {
        name: read_bytes(output / name, TABLE_LIMIT_MIB) for name in earlier["files"] if (output / name).is_file()
    }
    listed |= {name: text for name, text in texts.items() if name != _ARCHITECTURES or name in listed}
    write_suite(output, build_manifest(output, _with_users_words(notes, earlier), listed), texts)


def _with_users_words(notes: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """The new counts, and all that the user wrote into the manifest of an earlier import."""
    words = {key: earlier[key] for key in ("scope", "provenance") if earlier.get(key, "") not in _OUR_WORDS}
    omitted = earlier.get("omitted_fields", [])
    if isinstance(omitted, list):  # the user's entries cannot be told from ours, so all stay
        omitted = omitted + [name for name in notes["omitted_fields"] if name not in omitted]
    users_keys = {key: value for key, value in earlier.items() if key not in notes}
    return notes | words | {"omitted_fields": omitted} | users_keys


def _architectures_with(output: Path, shapes: Mapping[str, Shape]) -> pd.DataFrame:
    rows = []
    if (output / _ARCHITECTURES).exists():
        columns = SuiteFolder(output).table(_ARCHITECTURES, ("model_id", *SHAPES)).columns
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    rows += [{"model_id": model_id, **shape} for model_id, shape in sorted(shapes.items())]
    return pd.DataFrame(rows, dtype=object)
