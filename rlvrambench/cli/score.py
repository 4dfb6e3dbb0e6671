"""score and validate."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    DataOption,
    Format,
    FormatOption,
    SeedOption,
    SuiteOption,
    SuiteOrAllOption,
    TrackOption,
    chosen,
    note,
    save,
    suite_inputs,
)
from rlvrambench.files.formats import csv_text, json_text, spreadsheet_text
from rlvrambench.files.reading import STDIO, shown
from rlvrambench.ranking import score_entry
from rlvrambench.ranking.metadata import METADATA
from rlvrambench.render.document import document
from rlvrambench.render.score import score_report
from rlvrambench.submission import validation as submission
from rlvrambench.suite.columns import PREDICTED, QUERY_ID


class ScoreFormat(StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"


_BY_SUFFIX = {".json": ScoreFormat.json, ".md": ScoreFormat.markdown}


_PLOT_KINDS = ("png", "pdf", "svg")


def score(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="Predictions (- is standard input), a folder of <suite>.csv, or an entry's name."
        ),
    ],
    suite: SuiteOrAllOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    style: Annotated[
        ScoreFormat | None,
        typer.Option("--format", case_sensitive=False, help="[default: table, or what --output ends in]"),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Write the report here.")] = Path(STDIO),
    seed: SeedOption = 0,
    details: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every query here, as CSV.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Score each value of this column apart.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a figure: .png, .pdf or .svg.")] = None,
) -> None:
    """Score a file of predictions."""
    plot_kind = plot.suffix.lower().removeprefix(".") if plot else ""
    if plot and plot_kind not in _PLOT_KINDS:
        raise typer.BadParameter("--plot takes a file that ends in .png, .pdf or .svg")
    which = chosen(suite, data)
    result = score_entry.score(file, suite=which, track=track, seed=seed)
    style = style or _BY_SUFFIX.get(output.suffix.lower(), ScoreFormat.table)
    report = json_text(result.to_dict(by)) if style is ScoreFormat.json else document(score_report(result, by), style)
    outputs: list[tuple[Path, str | bytes]] = [(output, report)]
    if details:
        outputs.append((details, spreadsheet_text(result.details())))
    if plot:
        from rlvrambench.scoring.figure import figure_bytes  # matplotlib, which only --plot needs

        outputs.append((plot, figure_bytes(result.plot(), plot_kind)))
    save(outputs, [file, Path(file, METADATA), *result.files(), *suite_inputs(which)])


def validate(
    files: Annotated[list[str], typer.Argument(metavar="FILE...")],
    suite: SuiteOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    style: FormatOption = Format.table,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a clean two-column copy.")] = None,
) -> None:
    """Report every problem of some files; reads no label."""
    if output and len(files) > 1:
        raise typer.BadParameter("--output takes one FILE at a time")
    which = chosen(suite, data)
    valid, report = submission.check_all(list(files), which, track, strict)
    if output and report.ready:
        clean = valid[0].to_frame()[[QUERY_ID, PREDICTED]]
        save([(output, csv_text(clean))], [*files, *suite_inputs(which)])
    text = json_text(report.to_dict()) if style is Format.json else f"{report}\n"
    typer.echo(text, nl=False, err=str(output) == STDIO)
    if not report.ready:
        if output:
            note(f"{shown(output)} was not written")
        raise typer.Exit(1)
