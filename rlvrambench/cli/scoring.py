"""validate, score and compare."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench import api
from rlvrambench.cli.common import (
    DataOption,
    Format,
    FormatOption,
    SeedOption,
    SuiteOrAllOption,
    TrackOption,
    chosen,
    note,
    save,
    show,
    suite_inputs,
)
from rlvrambench.files.reading import STDIO, shown
from rlvrambench.files.writing import csv_text, json_text, spreadsheet_text
from rlvrambench.ranking.outputs import check_entries_kept
from rlvrambench.render.comparison import comparison_report
from rlvrambench.render.document import document
from rlvrambench.render.score import score_report
from rlvrambench.submission import validation
from rlvrambench.suite.columns import PREDICTED, QUERY_ID
from rlvrambench.suite.folder import BUNDLED


class ScoreFormat(StrEnum):
    """The choices of --format."""

    table = "table"
    json = "json"
    markdown = "markdown"


_BY_SUFFIX = {".json": ScoreFormat.json, ".md": ScoreFormat.markdown}
_PLOT_KINDS = ("png", "pdf", "svg")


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
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Score apart by track, a configuration column or your own. Repeatable."),
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a figure: .png, .pdf or .svg.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Add each track or suite, and more figures.")] = False,
) -> None:
    """Score a file of predictions."""
    plot_kind = plot.suffix.lower().removeprefix(".") if plot else ""
    if plot and plot_kind not in _PLOT_KINDS:
        raise typer.BadParameter("--plot takes a file that ends in .png, .pdf or .svg")
    which = chosen(suite, data)
    result = api.score(file, suite=which, track=track, seed=seed)
    style = style or _BY_SUFFIX.get(output.suffix.lower(), ScoreFormat.table)
    if style is ScoreFormat.json:
        report = json_text(result.to_dict(by or None))
    else:
        # Markdown is for a file or a page, which has no screen to fit.
        report = document(score_report(result, by or (), verbose=verbose or style is ScoreFormat.markdown), style)

    is_for_the_terminal = style is ScoreFormat.table and str(output) == STDIO
    outputs: list[tuple[Path, str | bytes]] = [] if is_for_the_terminal else [(output, report)]
    if details:
        outputs.append((details, spreadsheet_text(result.details())))
    if plot:
        os.environ["MPLBACKEND"] = "agg"  # a notebook passes on its own, and Matplotlib fails on one that it lacks
        from rlvrambench.render.figure import figure_bytes  # matplotlib, which only --plot needs

        outputs.append((plot, figure_bytes(result.plot(), plot_kind)))
    check_entries_kept([path for path, _ in outputs], [file], result.files())
    save(outputs, suite_inputs(which))
    if is_for_the_terminal:
        show(report)


def compare(
    a: Annotated[
        str, typer.Argument(metavar="A", help="A file, a folder of <suite>.csv, or a baseline's or entry's name.")
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise.")],
    suite: SuiteOrAllOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    style: FormatOption = Format.table,
    seed: SeedOption = 0,
    verbose: Annotated[bool, typer.Option("--verbose", help="Add each track or suite, and how to read it.")] = False,
) -> None:
    """Test whether two entries differ by more than noise."""
    which = chosen(suite, data)
    result = api.compare(a, b, suite=which, track=track, seed=seed)
    if style is Format.json:
        show(json_text(result.to_dict()), as_file=True)
    else:
        show(document(comparison_report(result, could_pool=which in BUNDLED, verbose=verbose)))
