"""submit and rerun."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import DataOption, chosen_or_all, progress, show
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.ranking import rerun as checking
from rlvrambench.ranking import submit as storing
from rlvrambench.ranking.entries import CODE, METADATA, SUBMISSIONS, LabelUse
from rlvrambench.suite.folder import ALL
from rlvrambench.suite.loading import shared_suite
from rlvrambench.text import listing, printable


def submit(
    name: Annotated[str, typer.Option(help="The entry's name on the board.")],
    path: Annotated[Path | None, typer.Argument(metavar="FILE|DIR", help="A file, or a folder of <suite>.csv.")] = None,
    predictor: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="FILE.py:NAME or MODULE:NAME, to run, audit and store in place of FILE|DIR."),
    ] = None,
    label_use: Annotated[
        LabelUse | None,
        typer.Option(
            help="blind: fixed without seeing the suite's labels. post_hoc: not known to have been. "
            "pooled: fitted on this benchmark's outcomes from outside each task."
        ),
    ] = None,
    blind_on: Annotated[
        list[str] | None, typer.Option(metavar="SUITE", help="It is blind on this suite, whatever --label-use is.")
    ] = None,
    outside_data: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Other measurements or simulations that it was trained on.")
    ] = None,
    description: Annotated[str | None, typer.Option(help="The method, in a sentence.")] = None,
    authors: Annotated[list[str] | None, typer.Option("--author", metavar="NAME", help="Repeat it for each.")] = None,
    link: Annotated[str | None, typer.Option(metavar="URL", help="Its code or paper.")] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this suite.  [default: all; core for FILE]")
    ] = None,
    data: DataOption = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the entry of this name, whole.")] = False,
    update: Annotated[bool, typer.Option("--update", help="Change only the suites and fields given.")] = False,
) -> None:
    """Add an entry under leaderboard/submissions/, or change one."""
    if replace and update:
        raise typer.BadParameter("pass --replace or --update, not both")
    if path is not None and predictor is not None:
        raise typer.BadParameter("pass FILE|DIR or --predictor, not both")
    has_answers = path is not None or predictor is not None
    if not update and not (has_answers and (label_use or blind_on)):
        raise typer.BadParameter("a new entry needs --label-use, and FILE|DIR or --predictor")
    if not (has_answers or authors or blind_on) and {label_use, description, link, outside_data} == {None}:
        raise typer.BadParameter("--update needs FILE|DIR, --predictor, or a field to change, such as --description")
    draft = storing.Draft(
        name=name,
        source=path,
        suites={loaded.name: loaded for loaded in map(shared_suite, chosen_or_all(suite, data))},
        predictor=predictor,
        label_use=label_use.value if label_use else None,
        blind_on=blind_on or (),
        description=description,
        authors=[author for author in authors if author.strip()] if authors else None,
        link=link,
        outside_data=outside_data,
        replace=replace,
        update=update,
    )
    receipt = storing.submit(draft, progress)
    for stored in receipt.written:
        scope = "all tracks" if stored.covers(ALL) else f"only {listing(stored.tracks())}"
        show(f"wrote {shown(receipt.folder / stored.queries.suite)}.csv ({scope})\n")
    for file in (*(Path(CODE, source) for source in receipt.code_files), Path(METADATA)):
        show(f"wrote {shown(receipt.folder / file)}\n")
    if receipt.code_files:
        show("The stored code gave the same answers by itself, and passed the audit.\n")
    if receipt.dropped:
        show(f"dropped from the old entry: {listing(receipt.dropped)}\n")
    show("Next: run `rlvrambench leaderboard`, and open a pull request with that folder\nand the rewritten board.\n")


def rerun(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME...]", help="Entries or baselines.  [default: every entry]")
    ] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.  [default: all]")] = None,
    data: DataOption = None,
) -> None:
    """Check that entries' code gives their predictions. It runs that code with your rights."""
    suites = {loaded.name: loaded for loaded in map(shared_suite, chosen_or_all(suite, data))}
    results = []
    for result in checking.rerun(names or [], suites):
        show(f"{printable(result.name)}: {'FAILED: ' if result.failed else ''}{result.text}\n")
        results.append(result)
    if not results:
        show(f"there are no entries in {shown(SUBMISSIONS)}\n")
    if failed := [result.name for result in results if result.failed]:
        raise RlvrambenchError(f"the rerun failed for {listing(failed)}")
