"""predict."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    DataOption,
    SuiteOrAllOption,
    TrackOption,
    chosen,
    note,
    output_folder,
    progress,
    save,
    suite_inputs,
)
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import check_outputs, csv_text
from rlvrambench.predictors.audit import LIMITS, run_audited
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.fresh import Run, run_afresh
from rlvrambench.predictors.runner import rounded, run
from rlvrambench.scoring.scope import load_scope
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
    paths = {name: output_folder(output) / f"{name}.csv" if scope.is_overall else output for name in scope.suites}
    _check_output(output, scope.is_overall)
    check_outputs(paths.values(), suite_inputs(which))

    tasks = {name: list(loaded.tasks(scope.track)) for name, loaded in scope.suites.items()}
    if predictor in BUILT_INS and not audit:  # it opens no file, and needs no process of its own
        result = Run({name: run(predictor, progress(tasks[name], shown(name))) for name in tasks})
    elif not audit:
        result = run_afresh(predictor, tasks, progress=progress)
        result.report()
    else:
        result = run_audited(predictor, scope.suites, tasks, progress)
        for name, answers in result.answers.items():
            note(f"audit passed on {shown(name)}: none of {len(answers):,} answers changed")
        note(LIMITS)

    if scope.is_overall:
        output.mkdir(parents=True, exist_ok=True)
    save([(paths[name], csv_text(rounded(answers))) for name, answers in result.answers.items()], result.trace.read)


def _check_output(output: Path, is_folder: bool) -> None:
    """What can be said before a long run is not left until after it."""
    if output.suffix.lower() == ".py" and output.is_file():
        why = "is Python source, which may be the predictor's and so also an input"
        raise RlvrambenchError(f"{shown(output)} {why}; choose another output path")
    if is_folder and output.is_file():
        raise RlvrambenchError(f"{shown(output)} is a file, but with --suite all the output is a folder")
    if not is_folder and not output.parent.is_dir():
        raise RlvrambenchError(f"cannot write {shown(output)}: its folder does not exist")
