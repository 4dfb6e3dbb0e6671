"""import-runs."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import output_folder, show
from rlvrambench.files.reading import shown
from rlvrambench.lab.importing import suite as importing
from rlvrambench.lab.importing.headers import PeakUnit, read_flags
from rlvrambench.states import STATES
from rlvrambench.text import plural


def import_runs(
    file: Annotated[
        str, typer.Argument(metavar="RUNS", help="A folder of records, or a CSV file with one row per run.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The suite's folder.")],
    hold_out: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Make one task per value of it. Without, the bundled runs are the sources."
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="OURS=THEIRS", help="Read a column of the file as one of ours. Repeatable."),
    ] = None,
    constants: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="OURS=VALUE", help="A value for the runs that have none. Repeatable."),
    ] = None,
    peak_unit: Annotated[
        PeakUnit, typer.Option(case_sensitive=False, metavar="MiB|GiB|bytes", help="The unit of the peak alone.")
    ] = PeakUnit.MiB,
    failed: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="A value of the oom column that means out of memory. Repeatable."),
    ] = None,
) -> None:
    """Make a suite from a lab's own runs."""
    flags = read_flags(hold_out, columns or (), constants or (), peak_unit, failed or ())
    made = importing.import_runs(file, output_folder(output), flags)
    lines = [
        f"{plural(made.runs, 'run')} gave {plural(made.configurations, 'configuration')} in "
        f"{plural(made.tasks, 'task')}; {plural(made.single_runs, 'rests', 'rest')} on a single run."
    ]
    lines += [f"Left out: {plural(count, 'run')} {why}." for why, count in made.left_out.items()]
    lines.append(f"Labels: {', '.join(f'{made.labels[state]:,} {state}' for state in STATES)}.")
    if made.bundled_sources:
        lines.append(f"They are the targets; the sources are the {made.bundled_sources:,} bundled configurations.")
    lines.append(f"Wrote {shown(output)}. Pass --data {shown(output)} to any command.")
    show("\n".join(lines) + "\n")
