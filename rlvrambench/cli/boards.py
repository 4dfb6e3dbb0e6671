"""leaderboard and baseline-table."""

from collections.abc import Iterable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    CheckOption,
    DataOption,
    SeedOption,
    chosen,
    chosen_or_all,
    note,
    output_folder,
    progress,
    show,
)
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.predictors import baselines
from rlvrambench.problems import announce
from rlvrambench.ranking.board import build_board
from rlvrambench.ranking.entries import SUBMISSIONS
from rlvrambench.ranking.outputs import check_entries_kept, check_fresh, holds_bundled_results, write_results
from rlvrambench.render.baseline_table import baseline_files, baseline_report
from rlvrambench.render.board import printed_board
from rlvrambench.render.document import document
from rlvrambench.render.site import board_files
from rlvrambench.render.standings import check_metrics
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.scoring.scope import Scope, load_scope
from rlvrambench.suite.folder import ALL, BUNDLED
from rlvrambench.suite.loading import load_suite
from rlvrambench.text import listing, plural

_BASELINES = Path("baselines")


class BoardFormat(StrEnum):
    """The choices of --format."""

    table = "table"
    markdown = "markdown"
    latex = "latex"


def leaderboard(
    entries: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ENTRY...]",
            help="Files, folders of <suite>.csv, or names of baselines and entries, in place of the submissions.",
        ),
    ] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="The suite to print, and that files answer; or all.")
    ] = None,
    data: DataOption = None,
    track: Annotated[str | None, typer.Option(metavar="NAME", help="Print this track's board.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: leaderboard; none with ENTRY]")] = None,
    style: Annotated[BoardFormat, typer.Option("--format", case_sensitive=False)] = BoardFormat.table,
    sort: Annotated[str, typer.Option(metavar="COLUMN", help=f"{', '.join(SORTS)}.")] = "macro_f1",
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="NAME", help="A figure to print, such as any of --sort. Repeatable."),
    ] = None,
    no_baselines: Annotated[bool, typer.Option("--no-baselines", help="Rank the entries alone.")] = False,
    seed: SeedOption = 0,
    check: CheckOption = False,
) -> None:
    """Rank the entries, or your files, beside the baselines."""
    if check and entries and not output:
        raise typer.BadParameter("with paths, --check needs --output")
    metrics = check_metrics(metrics)
    which = chosen(suite, data) if suite or data else None
    to_print = _scope_to_print(which, track)
    to_print.require_labels()
    own_suite = None if which in (None, ALL, *BUNDLED) else to_print.suites[to_print.name]

    folder = output_folder(output) if output else None
    if not entries and not folder:
        folder = SUBMISSIONS.parent
    if own_suite and folder and not check:
        folder = _folder_for_labs_results(output, folder, own_suite.name)

    # The board of the submissions covers every bundled suite, so there --suite only picks what is printed.
    to_rank = own_suite or (which if entries else None)
    shown_progress = partial(_running_baselines, own_suite.name) if own_suite else iter
    board = build_board(entries or None, to_rank, not no_baselines, sort, RESAMPLES, seed, shown_progress)
    files = board_files(board, folder) if folder else {}
    if folder and check:
        check_fresh(files, "rlvrambench leaderboard")
        show(f"{shown(folder)} is up to date\n")
        return

    text = printed_board(board, None if to_print.is_overall else to_print.name, to_print.track, metrics, style)
    if folder:
        read = [submission.name for by_suite in board.submissions.values() for submission in by_suite.values()]
        check_entries_kept(files, entries or [], read)
        write_results(files, folder, "leaderboard")
        note(f"wrote {listing(path.name for path in files)} in {shown(folder)}")
    show(text, as_file=style is not BoardFormat.table)


def _scope_to_print(suite: PathLike | None, track: str | None) -> Scope:
    if suite is None or suite == ALL:
        return load_scope("core", track) if track else load_scope(ALL)  # a track without a suite is one of core's
    return load_scope(suite, track)


def _running_baselines(suite: str, names: list[str]) -> Iterable[str]:
    """On a lab's suite the baselines have no stored answers, and running them takes a while."""
    if names:
        note(f"running {plural(len(names), 'baseline')} on {shown(suite)}")
    return progress(names, "baselines")


def baseline_table(
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.  [default: all]")] = None,
    data: DataOption = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: baselines]")] = None,
    check: CheckOption = False,
) -> None:
    """Rerun every baseline, and write the table."""
    folder: Path | None = output_folder(output or _BASELINES)
    which = chosen_or_all(suite, data)
    suites = [load_suite(each) for each in which]
    for each in suites:
        each.require_labels()
    if which[0] not in BUNDLED and not check:
        folder = _folder_for_labs_results(output, _BASELINES, suites[0].name)
    results, skipped = baselines.score_baselines(progress(baselines.all_jobs(suites), "baselines"))
    announce(*(f"left out: {reason}" for reason in skipped))
    files = baseline_files(results, folder) if folder else {}
    if folder and check:
        check_fresh(files, "rlvrambench baseline-table")
        show(f"{shown(folder)} is up to date\n")
        return
    if folder:
        write_results(files, folder, "baseline-table")
        note(f"wrote {len(files)} files under {shown(folder)}")
    show(document(baseline_report(results)))


def _folder_for_labs_results(output: Path | None, default: Path, lab_suite: str) -> Path | None:
    """Where the board or the table of a lab's suite goes. It never replaces that of the bundled suites."""
    folder = output or default
    if not holds_bundled_results(folder, lab_suite):
        return folder
    why = f"{shown(folder)} holds the results of the bundled suites"
    if output:
        raise RlvrambenchError(f"{why}; choose another folder for those of yours")
    note(f"no files are written, since {why}; pass --output DIR to keep yours")
    return None
