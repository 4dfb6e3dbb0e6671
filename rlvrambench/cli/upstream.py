"""Upstream's four commands. As there, each takes every flag, and ignores those that it has no use for."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench import upstream
from rlvrambench.cli.common import DataOption, SuiteOption, TrackOption, chosen, save, show
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.formats import csv_text, json_text
from rlvrambench.suite.loading import load_suite
from rlvrambench.suite.locations import suite_paths

COMMANDS = {
    "inputs": "write each task as JSON.",
    "baseline": "write the predictions of a --rule.",
    "evaluate": "score --predictions as JSON.",
    "verify": "check every file of the manifest.",
}


def command_first(arguments: list[str]) -> list[str]:
    """Upstream also takes its flags before the command."""
    place = 0
    while place < len(arguments) and arguments[place].startswith("--") and arguments[place] != "--help":
        place += 1 if "=" in arguments[place] else 2
    if place < len(arguments) and arguments[place] in COMMANDS:
        return [arguments[place], *arguments[:place], *arguments[place + 1 :]]
    return arguments


def command(name: str) -> Callable[..., None]:
    def run(
        data: DataOption = None,
        suite: SuiteOption = None,
        track: TrackOption = None,
        rule: upstream.Rule = upstream.Rule.source_label,
        predictions: Annotated[str | None, typer.Option(metavar="FILE")] = None,
        output: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    ) -> None:
        if name != "verify" and output is None:
            raise typer.BadParameter(f"{name} needs --output")
        if name == "evaluate" and predictions is None:
            raise typer.BadParameter("evaluate needs --predictions")
        loaded = load_suite(chosen(suite, data))
        try:
            scope = loaded.query_set.track(track)
        except RlvrambenchError as error:
            raise typer.BadParameter(str(error)) from None
        inputs = suite_paths(loaded.folder)
        if name == "verify" or output is None:
            show(json.dumps(upstream.verify(loaded, scope)) + "\n")
        elif name == "evaluate" and predictions is not None:
            scores = upstream.evaluate(predictions, loaded, scope)
            save([(output, json_text(scores))], [predictions, *inputs], quiet=True)
            show(json_text(scores["per_track"]))
        elif name == "inputs":
            save([(output, json_text(upstream.inputs(loaded, scope)))], inputs, quiet=True)
        else:
            save([(output, csv_text(upstream.baseline(loaded, scope, rule)))], inputs, quiet=True)

    return run
