"""predict and baseline-table."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    CheckOption,
    DataOption,
    SuiteOption,
    TrackOption,
    chosen_or_all,
    note,
    progress,
    save,
    show,
)
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.drift import check_fresh
from rlvrambench.files.formats import csv_text
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import check_outputs, write_files
from rlvrambench.predictors import audit as auditing
from rlvrambench.predictors import baselines, runner
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.render.baseline_table import baseline_files, summary
from rlvrambench.render.document import document
from rlvrambench.suite.loading import load_suite
from rlvrambench.suite.locations import suite_paths
from rlvrambench.suite.tasks import tasks_of


def predict(
    predictor: Annotated[str, typer.Argument(metavar="NAME|FILE.py:FUNCTION", help=f"{', '.join(BUILT_INS)}.")],
    output: Annotated[Path, typer.Option(metavar="PATH", help="A file; a folder with --suite all.")],
    suite: SuiteOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    audit: Annotated[bool, typer.Option("--audit", help="Rerun it to look for leaks; not a sandbox.")] = False,
) -> None:
    """Run a built-in predictor or your own, one task at a time."""
    if suite == "all" and track:
        raise typer.BadParameter("a track belongs to one suite, so --track cannot go with --suite all")
    suites = [load_suite(which) for which in chosen_or_all(suite or (None if data else "core"), data)]
    paths = [output / f"{loaded.name}.csv" if suite == "all" else output for loaded in suites]
    inputs = [path for loaded in suites for path in suite_paths(loaded.folder)]
    check_outputs(paths, [*inputs, *filter(None, [runner.predictor_file(predictor)])])
    if suite != "all" and not output.parent.is_dir():  # said before a long run, not after it
        raise RlvrambenchError(f"cannot write {shown(output)}: its folder does not exist")
    texts = {}
    for path, loaded in zip(paths, suites, strict=True):
        scope = loaded.query_set.track(track)
        with redirect_stdout(sys.stderr):  # what a predictor prints is not the result
            answers = runner.run(predictor, progress(list(tasks_of(loaded, scope)), shown(loaded.name)))
        if audit:
            auditing.audit(predictor, list(tasks_of(loaded, scope)), answers)
            note(f"audit passed on {shown(loaded.name)}: none of {len(answers):,} answers changed")
        texts[path] = csv_text(runner.rounded(answers))
    if audit:
        note(auditing.LIMITS)
    if suite == "all":
        output.mkdir(parents=True, exist_ok=True)
    save(texts.items(), inputs)


def baseline_table(
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.  [default: all]")] = None,
    data: DataOption = None,
    output: Annotated[Path, typer.Option(metavar="DIR")] = Path("baselines"),
    check: CheckOption = False,
) -> None:
    """Rerun every baseline, and write the table."""
    suites = [load_suite(which) for which in chosen_or_all(suite, data)]
    results, skipped = baselines.rerun(progress(baselines.all_jobs(suites), "baselines"))
    for reason in skipped:
        note(f"left out: {reason}")
    files = baseline_files(results, output)
    if check:
        check_fresh(files, "rlvrambench baseline-table")
        show(f"{shown(output)} is up to date\n")
    else:
        write_files(files, make_folders=True)
        show(document(summary(results)))
        note(f"wrote {len(files)} files under {shown(output)}")
