"""suites and withhold."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import DataOption, TrackOption, chosen, chosen_or_all, note, output_folder, show
from rlvrambench.files.reading import shown
from rlvrambench.render.document import document
from rlvrambench.render.suites import suites_report
from rlvrambench.suite.folder import ALL
from rlvrambench.suite.loading import load_suite, write_manifests
from rlvrambench.text import plural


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


def withhold(
    output: Annotated[Path, typer.Option(metavar="DIR", help="The copy's folder.")],
    data: DataOption = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="A bundled suite, to rehearse with.")] = None,
    track: TrackOption = None,
) -> None:
    """Copy a suite without its targets' labels, for a blind test."""
    from rlvrambench.lab import withholding  # `suites` needs nothing of a lab's

    if not suite and not data:
        raise typer.BadParameter("give --data DIR or --suite NAME")
    private = load_suite(chosen(suite, data))
    track = private.query_set.track(track)
    repeats = withholding.withhold(private, track, output_folder(output))

    flags = ["--data", str(data)] if data else ["--suite", private.name]
    flags += [] if track == ALL else ["--track", track]
    queries = plural(len(private.query_set.rows(track)), "query", "queries")
    next_step = f"Take out the {plural(repeats, 'repeat')} before you hand it out" if repeats else "Hand it out"
    show(f"Wrote {shown(output)}, with {queries} and none of their labels. {next_step}.\n")
    show(f"Score what comes back with: rlvrambench score predictions.csv {shown(shlex.join(flags))}\n")
