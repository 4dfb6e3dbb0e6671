"""Upstream's four commands. As there, each takes every flag, and ignores those that it has no use for."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench import upstream
from rlvrambench.cli.common import DataOption, SuiteOption, TrackOption, chosen, save, show
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.writing import csv_text, json_text
from rlvrambench.suite.folder import suite_paths
from rlvrambench.suite.loading import load_suite


def _command(name: str, summary: str) -> Callable[..., None]:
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
        tables = suite_paths(loaded.folder)
        if name == "verify" or output is None:
            show(json.dumps(upstream.verify(loaded, scope)) + "\n")
        elif name == "evaluate" and predictions is not None:
            scores = upstream.evaluate(predictions, loaded, scope)
            save([(output, json_text(scores))], [predictions, *tables], quiet=True)
            show(json_text(scores["per_track"]))
        elif name == "inputs":
            save([(output, json_text(upstream.inputs(loaded, scope)))], tables, quiet=True)
        else:
            save([(output, csv_text(upstream.baseline(loaded, scope, rule)))], tables, quiet=True)

    run.__doc__ = summary
    return run


inputs = _command("inputs", "Write each task as JSON.")
baseline = _command("baseline", "Write the predictions of a --rule.")
evaluate = _command("evaluate", "Score --predictions as JSON.")
verify = _command("verify", "Check every file of the manifest.")
