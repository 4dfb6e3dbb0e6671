"""import-runs."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import note, show
from rlvrambench.files.reading import shown
from rlvrambench.lab import importing as runs
from rlvrambench.states import STATES
from rlvrambench.text import plural


def import_runs(
    file: Annotated[str, typer.Argument(metavar="RUNS.csv", help="One row per run: settings, peak_mib and oom.")],
    hold_out: Annotated[str, typer.Option(metavar="COLUMN", help="Make one task per value of this setting.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The suite's folder.")],
) -> None:
    """Make a suite from a lab's own runs."""
    made = runs.import_runs(file, hold_out, output)
    for warning in made.warnings:
        note(f"warning: {warning}")
    show(
        f"{plural(made.runs, 'run')} gave {plural(made.configurations, 'configuration')} in "
        f"{plural(made.tasks, 'task')}; {made.single_runs:,} rest on a single run.\n"
        f"Labels: {', '.join(f'{made.labels.get(state, 0):,} {state}' for state in STATES)}.\n"
        f"Wrote {shown(output)}. Pass --data {shown(output)} to any command.\n"
    )
