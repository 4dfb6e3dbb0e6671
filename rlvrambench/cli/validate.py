"""validate."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    DataOption,
    Format,
    FormatOption,
    SuiteOrAllOption,
    TrackOption,
    chosen,
    note,
    save,
    suite_inputs,
)
from rlvrambench.files.reading import STDIO, shown
from rlvrambench.files.writing import csv_text, json_text
from rlvrambench.submission import validation
from rlvrambench.suite.columns import PREDICTED, QUERY_ID


def validate(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Predictions, or folders of <suite>.csv.")],
    suite: SuiteOrAllOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    style: FormatOption = Format.table,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a clean two-column copy.")] = None,
) -> None:
    """Report every problem of some files; reads no label."""
    which = chosen(suite, data)
    valid, report = validation.check_all(list(files), which if suite or data else None, track, strict)
    if output and len(report.per_file) > 1:
        raise typer.BadParameter("--output takes one FILE at a time")
    if output and report.ready:
        clean = valid[0].to_frame()[[QUERY_ID, PREDICTED]]
        save([(output, csv_text(clean))], [*files, *report.per_file, *suite_inputs(which)])
    text = json_text(report.to_dict()) if style is Format.json else f"{report}\n"
    typer.echo(text, nl=False, err=str(output) == STDIO)
    if not report.ready:
        if output:
            note(f"{shown(output)} was not written")
        raise typer.Exit(1)
