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
    progress,
    show,
)
from rlvrambench.files.drift import check_fresh
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import check_outputs, write_files
from rlvrambench.problems import announce
from rlvrambench.ranking.board import build_board
from rlvrambench.ranking.entries import SUBMISSIONS
from rlvrambench.render.board import printed_board
from rlvrambench.render.ownership import BOARD_MARKS, check_ours
from rlvrambench.scoring.evidence import load_scope
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.suite.folder import ALL, BUNDLED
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
    which = chosen(suite, data) if suite or data else None
    is_a_labs = which is not None and which not in (*BUNDLED, ALL)
    # A track without a suite is one of core's.
    printed = load_scope("core" if track and which in (None, ALL) else which or ALL, track)
    folder: Path | None = output or (None if entries else SUBMISSIONS.parent)
    if folder and is_a_labs and not check:
        folder = folder_for_labs_results(output, SUBMISSIONS.parent, printed.name)

    # The stored board always covers every bundled suite; --suite only picks what is printed.
    ranked_on = printed.suites[printed.name] if is_a_labs else which if entries else None
    shown_progress = partial(_running_baselines, suite=printed.name) if is_a_labs else iter
    board = build_board(entries or None, ranked_on, not no_baselines, sort, RESAMPLES, seed, shown_progress)
    announce(*board.warnings)
    files = board_files(board, folder) if folder else {}
    if folder and check:
        check_fresh(files, "rlvrambench leaderboard")
        show(f"{shown(folder)} is up to date\n")
        return
    text = printed_board(board, printed, style, every_suite=which == ALL)
    if folder:
        check_outputs(files, entries or [])
        check_ours(folder, files, BOARD_MARKS, "leaderboard")
        write_files(files, make_folders=True)
    show(text)
    if folder:
        note(f"wrote {listing(path.name for path in files)} in {shown(folder)}")


def _running_baselines(names: list[str], suite: str) -> Iterable[str]:
    """On a lab's suite the baselines have no stored answers, and running them takes a while."""
    if names:
        note(f"running {plural(len(names), 'baseline')} on {shown(suite)}")
    return progress(names, "baselines")
