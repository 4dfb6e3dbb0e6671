"""baseline-table."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import (
    CheckOption,
    DataOption,
    chosen_or_all,
    folder_for_labs_results,
    note,
    output_folder,
    progress,
    show,
)
from rlvrambench.files.drift import check_fresh
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import write_files
from rlvrambench.predictors import baselines
from rlvrambench.render.baseline_table import baseline_files, summary
from rlvrambench.render.document import document
from rlvrambench.render.ownership import TABLE_MARKS, check_ours
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import load_suite

_BASELINES = Path("baselines")


def baseline_table(
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.  [default: all]")] = None,
    data: DataOption = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: baselines]")] = None,
    check: CheckOption = False,
) -> None:
    """Rerun every baseline, and write the table."""
    folder: Path | None = output_folder(output or _BASELINES)
    which = chosen_or_all(suite, data)
    suites = [load_suite(each) for each in which]
    for each in suites:
        each.require_labels()
    if which[0] not in BUNDLED and not check:
        folder = folder_for_labs_results(output, _BASELINES, suites[0].name)
    results, skipped = baselines.rerun(progress(baselines.all_jobs(suites), "baselines"))
    for reason in skipped:
        note(f"left out: {reason}")
    files = baseline_files(results, folder) if folder else {}
    if folder and check:
        check_fresh(files, "rlvrambench baseline-table")
        show(f"{shown(folder)} is up to date\n")
        return
    if folder:
        check_ours(folder, files, TABLE_MARKS, "baseline-table")
        write_files(files, make_folders=True)
        note(f"wrote {len(files)} files under {shown(folder)}")
    show(document(summary(results)))
