"""leaderboard."""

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
    folder_for_labs_results,
    note,
    output_folder,
    progress,
    show,
)
from rlvrambench.files.drift import check_fresh
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.files.writing import write_files
from rlvrambench.problems import announce
from rlvrambench.ranking.board import Progress, build_board
from rlvrambench.ranking.entries import SUBMISSIONS
from rlvrambench.render.board import printed_board
from rlvrambench.render.ownership import BOARD_MARKS, check_entries_kept, check_ours
from rlvrambench.scoring.evidence import Scope, load_scope
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.suite.folder import ALL, BUNDLED
from rlvrambench.suite.suite import SuiteLike
from rlvrambench.text import listing, plural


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
    no_baselines: Annotated[bool, typer.Option("--no-baselines", help="Rank the entries alone.")] = False,
    seed: SeedOption = 0,
    check: CheckOption = False,
) -> None:
    """Rank the entries, or your files, beside the baselines."""
    from rlvrambench.render.site import board_files  # the template engine, which no other command needs

    if check and entries and not output:
        raise typer.BadParameter("with paths, --check needs --output")
    if output:
        output_folder(output)
    which = chosen(suite, data) if suite or data else None
    to_print = _scope_to_print(which, track)
    to_print.require_labels()
    folder = output or (None if entries else SUBMISSIONS.parent)  # loose files replace no board unasked

    progress_of: Progress = iter
    if which in (None, ALL, *BUNDLED):
        # The board of the submissions covers every bundled suite, so there --suite only picks what is printed.
        to_rank: SuiteLike | None = which if entries else None
    else:
        to_rank, progress_of = to_print.suites[to_print.name], partial(_running_baselines, to_print.name)
        if folder and not check:
            folder = folder_for_labs_results(output, SUBMISSIONS.parent, to_print.name)
    board = build_board(entries or None, to_rank, not no_baselines, sort, RESAMPLES, seed, progress_of)
    announce(*board.warnings)

    if folder and check:
        check_fresh(board_files(board, folder), "rlvrambench leaderboard")
        show(f"{shown(folder)} is up to date\n")
        return
    text = printed_board(board, to_print, style, every_suite=which == ALL and not track)
    if folder:
        files = board_files(board, folder)
        read = [submission.name for by_suite in board.submissions.values() for submission in by_suite.values()]
        check_entries_kept(files, entries or [], read)
        check_ours(folder, files, BOARD_MARKS, "leaderboard")
        write_files(files, make_folders=True)
    show(text, as_file=style is not BoardFormat.table)
    if folder:
        note(f"wrote {listing(path.name for path in files)} in {shown(folder)}")


def _scope_to_print(suite: PathLike | None, track: str | None) -> Scope:
    if suite is None or suite == ALL:
        return load_scope("core", track) if track else load_scope(ALL)  # a track without a suite is one of core's
    return load_scope(suite, track)


def _running_baselines(suite: str, names: list[str]) -> Iterable[str]:
    """On a lab's suite the baselines have no stored answers, and running them takes a while."""
    if names:
        note(f"running {plural(len(names), 'baseline')} on {shown(suite)}")
    return progress(names, "baselines")
