"""record."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import note, output_folder
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.lab.recording.record import Record
from rlvrambench.text import plural, printable

CONTEXT_SETTINGS = {"allow_interspersed_args": False}  # every flag after the command's name is the command's


def record(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="After --, as in: record -- bash run.sh")],
    into: Annotated[Path, typer.Option("--into", metavar="DIR", help="The folder of records.")] = Path("runs"),
    config: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="The run's config, in place of Hydra's saved one.")
    ] = None,
) -> None:
    """Record a run's peak GPU memory, config and ending."""
    from rlvrambench.lab.recording.recorder import CannotStart, record_run  # the help loads no GPU library

    try:
        recorded = record_run(command, output_folder(into), config)
    except CannotStart as error:
        note(f"error: {error}")
        raise typer.Exit(error.exit_code) from None
    try:
        _report(recorded.record, recorded.path, recorded.write_error)
    except (Exception, KeyboardInterrupt):  # nothing may change the command's exit code
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # if writing failed, Python would fail on it again as it exits
    raise typer.Exit(recorded.exit_code)


def _report(run: Record, path: Path, write_error: str | None) -> None:
    note("")  # a progress bar leaves its line unended
    for line in _summary(run):
        note(f"rlvrambench: {line}")
    note("rlvrambench: " + (f"the record is not current: {write_error}" if write_error else f"wrote {shown(path)}"))
    if run.config and run.device_capacity_mib:
        note(f"rlvrambench: {_estimate(run)}")


def _summary(run: Record) -> Iterator[str]:
    stage = f" in {run.failing_stage}" if run.failing_stage else ""
    tokens = f", with {run.mean_tokens:,.0f} tokens to a sequence" if run.mean_tokens else ""
    yield f"{run.status}{stage} after {plural(run.steps, 'step')}{tokens}"
    if run.gpu_count:
        gpus = f"{run.gpu_count} x {printable(str(run.accelerator))}"
        yield f"peak {run.peak_mib:,} of {run.device_capacity_mib:,} MiB, on {gpus}"
    yield from (f"problem: {problem}" for problem in run.problems)


def _estimate(run: Record) -> str:
    from rlvrambench.lab.advice.answer import estimate_beforehand

    try:
        peak, verdict = estimate_beforehand(run)
    except RlvrambenchError as error:
        cause = " ".join(str(error).split()).partition(". ")[0]  # what follows names flags that only `advise` has
        return f"advise has no estimate: {cause}"
    return f"advise had estimated a peak of {peak:,.0f} MiB ({verdict})"
