"""rerun."""

from typing import Annotated

import typer

from rlvrambench.cli.common import DataOption, chosen_or_all, show
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.ranking import rerun as checking
from rlvrambench.ranking.entries import SUBMISSIONS
from rlvrambench.suite.loading import load_suite
from rlvrambench.text import listing, printable


def rerun(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME...]", help="Entries or baselines.  [default: every entry]")
    ] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.  [default: all]")] = None,
    data: DataOption = None,
) -> None:
    """Check that entries' code gives their predictions. It runs that code with your rights."""
    suites = {loaded.name: loaded for loaded in map(load_suite, chosen_or_all(suite, data))}
    results = []
    for result in checking.rerun(names or [], suites):
        show(f"{printable(result.name)}: {'FAILED: ' if result.failed else ''}{result.text}\n")
        results.append(result)
    if not results:
        show(f"there are no entries in {shown(SUBMISSIONS)}\n")
    if failed := [result.name for result in results if result.failed]:
        raise RlvrambenchError(f"the rerun failed for {listing(failed)}")
