"""Turn a lab's flat file of runs into a suite folder."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rlvrambench.files.reading import PathLike, shown
from rlvrambench.lab import tasks
from rlvrambench.lab.bundled_sources import CREDIT, add_bundled_runs
from rlvrambench.lab.caveats import announce_caveats
from rlvrambench.lab.flags import Flags
from rlvrambench.lab.grouping import group_runs
from rlvrambench.lab.models import Models
from rlvrambench.lab.runs import read_runs
from rlvrambench.lab.saving import ARCHITECTURES, own_architectures, save_suite
from rlvrambench.problems import announce
from rlvrambench.suite.columns import OBSERVED
from rlvrambench.suite.models import Shape, by_name
from rlvrambench.text import listing, quote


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
    """Make a suite from a file of runs, announcing all that is left out or assumed.

    Args:
        path: A CSV file with one row for each run, or '-' for standard input.
        output: The suite's folder: a new one, or that of an earlier import.
        flags: What the user says about the file.

    Returns:
        The counts.

    Raises:
        RlvrambenchError: The file has problems, or the folder cannot take the suite. Nothing was written.
    """
    models = Models()
    runs = read_runs(path, flags, models)
    announce_caveats(runs, flags)
    lab_configurations, lab_outcomes = group_runs(runs, flags.hold_out)
    shapes, new_shapes = _find_shapes(lab_configurations, models, output)

    if flags.hold_out:
        configurations, outcomes = lab_configurations, lab_outcomes
        queries, sources = tasks.hold_out_tasks(configurations, flags.hold_out)
        scope = f"A lab's own runs, with each {flags.hold_out} held out in turn."
    else:
        configurations, outcomes = add_bundled_runs(lab_configurations, lab_outcomes)
        queries, sources = tasks.task_from_bundled(configurations, len(lab_configurations), shapes)
        scope = f"A lab's own runs, predicted from the bundled ones. {CREDIT}"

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
        "omitted_fields": [*runs.layout.left_out, *runs.layout.other_keys],
        "runs": imported.runs,
        "runs_left_out": imported.left_out,
        "single_run_configurations": imported.single_runs,
    }
    tables = {"configurations": configurations, "outcomes": outcomes, "queries": queries, "sources": sources}
    save_suite(output, {f"{name}.csv": table for name, table in tables.items()}, new_shapes, notes, path)
    return imported


def _find_shapes(
    configurations: pd.DataFrame, models: Models, output: Path
) -> tuple[dict[str, Shape], dict[str, Shape]]:
    """By model id: the shapes that predictors will be given, and those of them that the folder must be told."""
    own, file = own_architectures(output), shown(output / ARCHITECTURES)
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
