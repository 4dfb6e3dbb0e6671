"""submit and leaderboard."""

from dataclasses import replace as updated
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    CheckOption,
    DataOption,
    SeedOption,
    SuiteOption,
    chosen,
    chosen_or_all,
    note,
    show,
)
from rlvrambench.files.drift import check_fresh
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import check_outputs, write_files
from rlvrambench.ranking import entries
from rlvrambench.ranking.board import rank
from rlvrambench.render.board import board_report, latex_table
from rlvrambench.render.document import document
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.suite.loading import load_suite, resolve
from rlvrambench.suite.locations import ALL
from rlvrambench.text import listing


class BoardFormat(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"


def submit(
    path: Annotated[Path, typer.Argument(metavar="FILE|DIR", help="A file, or a folder of <suite>.csv.")],
    name: Annotated[str, typer.Option(help="The entry's name on the board.")],
    label_use: Annotated[
        entries.LabelUse,
        typer.Option(
            help="blind: fixed without seeing the suite's labels. post_hoc: not known to have been. "
            "pooled: fitted on outcomes from outside each task."
        ),
    ],
    description: Annotated[str, typer.Option(help="The method, in a sentence.")] = "",
    suite: SuiteOption = None,
    data: DataOption = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the entry of this name, whole.")] = False,
) -> None:
    """Add an entry under leaderboard/submissions/."""
    suites = {loaded.name: loaded for loaded in map(load_suite, chosen_or_all(suite, data))}
    given = entries.entry_at(path, list(suites))
    entry = updated(given, name=name, description=description or given.description)
    folder, submissions = entries.submit(entry, suites, label_use.value, replace)
    for stored in submissions:
        scope = "all tracks" if stored.covers(ALL) else f"only {listing(stored.tracks())}"
        show(f"wrote {shown(folder / stored.queries.suite)}.csv ({scope})\n")
    show(
        f"Authors and a link can go in {shown(folder / entries.METADATA)}.\n"
        "Next: run `rlvrambench leaderboard`, and open a pull request with that folder\n"
        "and the rewritten board.\n"
    )


def leaderboard(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH...]", help="Files, or folders of <suite>.csv, in place of the submissions."),
    ] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="The suite to print, and that files answer.")
    ] = None,
    data: DataOption = None,
    track: Annotated[str | None, typer.Option(metavar="NAME", help="Print this track's board.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: leaderboard; none with paths]")] = None,
    style: Annotated[BoardFormat, typer.Option("--format", case_sensitive=False)] = BoardFormat.table,
    sort: Annotated[str, typer.Option(metavar="COLUMN", help=f"{', '.join(SORTS)}.")] = "macro_f1",
    no_baselines: Annotated[bool, typer.Option("--no-baselines", help="Rank the entries alone.")] = False,
    seed: SeedOption = 0,
    check: CheckOption = False,
) -> None:
    """Rank the entries, or your files, beside the baselines."""
    from rlvrambench.render.site import board_files  # the template engine, which no other command needs

    folder = output or (None if paths else entries.SUBMISSIONS.parent)
    if check and folder is None:
        raise typer.BadParameter("with paths, --check needs --output")
    only = load_suite(chosen(suite, data)) if data or suite not in (None, ALL) else None
    # The stored board always covers every bundled suite; --suite only picks what is printed.
    board = rank(paths or None, suite=only if paths or data else None, baselines=not no_baselines, sort=sort, seed=seed)
    printed = (
        (only.name if only else None),
        (only or resolve(next(iter(board.boards)))).query_set.track(track),
    )
    for warning in board.warnings:
        note(f"warning: {warning}")
    files = board_files(board, folder) if folder else {}
    if folder and check:
        check_fresh(files, "rlvrambench leaderboard")
        show(f"{shown(folder)} is up to date\n")
        return
    check_outputs(files, paths or [])
    write_files(files, make_folders=True)
    show(latex_table(board, *printed) if style is BoardFormat.latex else document(board_report(board, *printed), style))
    if folder:
        note(f"wrote {listing(path.name for path in files)} in {shown(folder)}")
