"""predict."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    DataOption,
    SuiteOrAllOption,
    TrackOption,
    chosen,
    note,
    progress,
    save,
    suite_inputs,
)
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import check_outputs, csv_text
from rlvrambench.predictors import audit as auditing
from rlvrambench.predictors import runner
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.loading import predictor_files
from rlvrambench.scoring.evidence import load_scope
from rlvrambench.suite.folder import ALL


def predict(
    predictor: Annotated[
        str, typer.Argument(metavar="BASELINE|FILE.py:NAME|MODULE:NAME", help=f"Baselines: {', '.join(BUILT_INS)}.")
    ],
    output: Annotated[Path, typer.Option(metavar="PATH", help="A file; a folder with --suite all.")],
    suite: SuiteOrAllOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    audit: Annotated[bool, typer.Option("--audit", help="Rerun it to look for leaks; not a sandbox.")] = False,
) -> None:
    """Run a built-in predictor or your own, one task at a time."""
    which = chosen(suite, data)
    if which == ALL and track:
        raise typer.BadParameter("a track belongs to one suite, so --track cannot go with --suite all")
    scope = load_scope(which, track)
    paths = [output / f"{name}.csv" if scope.is_overall else output for name in scope.suites]
    inputs = [*suite_inputs(which), *predictor_files(predictor)]
    check_outputs(paths, inputs)
    if not scope.is_overall and not output.parent.is_dir():  # said before a long run, not after it
        raise RlvrambenchError(f"cannot write {shown(output)}: its folder does not exist")
    texts = {}
    for path, loaded in zip(paths, scope.suites.values(), strict=True):
        tasks = list(loaded.tasks(scope.track))
        with redirect_stdout(sys.stderr):  # what a predictor prints is not the result
            answers = runner.run(predictor, progress(tasks, shown(loaded.name)))
        if audit:
            auditing.audit(predictor, tasks, answers)
            note(f"audit passed on {shown(loaded.name)}: none of {len(answers):,} answers changed")
        texts[path] = csv_text(runner.rounded(answers))
    if audit:
        note(auditing.LIMITS)
    if scope.is_overall:
        output.mkdir(parents=True, exist_ok=True)
    save(texts.items(), inputs)
