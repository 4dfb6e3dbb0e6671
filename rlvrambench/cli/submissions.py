"""score, validate and compare."""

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
    TrackOption,
    chosen,
    note,
    save,
    show,
)
from rlvrambench.files.formats import csv_text, json_text, spreadsheet_text
from rlvrambench.files.reading import STDIO, shown
from rlvrambench.ranking import comparison
from rlvrambench.render.document import document
from rlvrambench.render.reports import comparison_report, score_report
from rlvrambench.scoring import score as scoring
from rlvrambench.submission import validation as submission
from rlvrambench.suite.columns import PREDICTED, QUERY_ID
from rlvrambench.suite.locations import locate, suite_paths


class ScoreFormat(StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"


_BY_SUFFIX = {".json": ScoreFormat.json, ".md": ScoreFormat.markdown}


def score(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Predictions; - is standard input.")],
    suite: SuiteOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    style: Annotated[
        ScoreFormat | None,
        typer.Option("--format", case_sensitive=False, help="[default: table, or what --output ends in]"),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Write the report here.")] = Path(STDIO),
    seed: SeedOption = 0,
    details: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every query here, as CSV.")] = None,
) -> None:
    """Score a file of predictions."""
    which = chosen(suite, data)
    result = scoring.score(file, suite=which, track=track, seed=seed)
    style = style or _BY_SUFFIX.get(output.suffix.lower(), ScoreFormat.table)
    report = json_text(result.to_dict()) if style is ScoreFormat.json else document(score_report(result), style)
    extra = [(details, spreadsheet_text(result.details()))] if details else []
    save([(output, report), *extra], [file, *suite_paths(locate(which))])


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
        save([(output, csv_text(clean))], [*files, *suite_paths(locate(which))])
    text = json_text(report.to_dict()) if style is Format.json else f"{report}\n"
    typer.echo(text, nl=False, err=str(output) == STDIO)
    if not report.ready:
        if output:
            note(f"{shown(output)} was not written")
        raise typer.Exit(1)


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A file, or a baseline's name.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise.")],
    suite: SuiteOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    style: FormatOption = Format.table,
    seed: SeedOption = 0,
) -> None:
    """Test whether two files differ by more than noise."""
    result = comparison.compare(a, b, suite=chosen(suite, data), track=track, seed=seed)
    show(json_text(result.to_dict()) if style is Format.json else document(comparison_report(result)))
