"""suites."""

from typing import Annotated

import typer

from rlvrambench.cli.common import DataOption, chosen_or_all, note, show
from rlvrambench.files.reading import shown
from rlvrambench.render.document import document
from rlvrambench.render.suites import suites_report
from rlvrambench.suite.loading import load_suite, write_manifests


def suites(
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.  [default: all]")] = None,
    data: DataOption = None,
    write_manifest: Annotated[
        bool,
        typer.Option("--write-manifest", help="Write manifest.json in --data, or in each suite under ./data."),
    ] = False,
) -> None:
    """List the suites, with their counts and fingerprints."""
    which = chosen_or_all(suite, data)
    if write_manifest:
        which = list(write_manifests(which))
        for folder in which:
            note(f"wrote manifest.json in {shown(folder)}")
    show(document(suites_report([load_suite(name) for name in which])))
