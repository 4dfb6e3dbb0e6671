"""`rlvrambench record`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import note
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.recording.record import Record
from rlvrambench.text import plural, printable

CONTEXT_SETTINGS = {"allow_interspersed_args": False}  # every flag after the command's name is the command's


def record(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="After --, as in: record -- bash run.sh")],
    into: Annotated[Path, typer.Option("--into", metavar="DIR", help="The folder of records.")] = Path("runs"),
    config: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="The run's config, in place of Hydra's saved one.")
    ] = None,
) -> None:
    """Run a training command, and record its peak GPU memory, its config and how it ended."""
    from rlvrambench.recording.recorder import CannotStart, record_run  # the help loads no GPU library

    try:
        recorded = record_run(command, into, config)
    except CannotStart as error:
        note(f"error: {error}")
        raise typer.Exit(error.exit_code) from None
    with suppress(Exception, KeyboardInterrupt):  # nothing may change the command's exit code
        note("")  # a progress bar leaves its line unended
        for line in _summary(recorded.record):
            note(f"rlvrambench: {line}")
        if recorded.write_error:
            note(f"rlvrambench: the record is not up to date: {recorded.write_error}")
        else:
            note(f"rlvrambench: wrote {shown(recorded.path)}")
        if recorded.record.config and recorded.record.device_capacity_mib:
            note(f"rlvrambench: {_estimate(recorded.record)}")
    raise typer.Exit(recorded.exit_code)


def _summary(run: Record) -> Iterator[str]:
    stage = f" in {run.failing_stage}" if run.failing_stage else ""
    tokens = f", with {run.mean_tokens:,.0f} tokens to a sequence" if run.mean_tokens else ""
    yield f"{run.status}{stage} after {plural(run.steps, 'step')}{tokens}"
    if run.gpu_count:
        gpus = f"{run.gpu_count} x {printable(str(run.accelerator))}"
        yield f"peak {run.peak_mib:,} of {run.device_capacity_mib:,} MiB, on {gpus}"
    yield from (f"problem: {problem}" for problem in run.problems)


def _estimate(run: Record) -> str:
    from rlvrambench.advice.verdict import advise

    try:
        advice = advise(run.config or {}, gpu=run.accelerator, device_mib=run.device_capacity_mib)
    except RlvrambenchError as error:
        return f"advise has no estimate: {str(error).splitlines()[0]}"
    return f"advise had estimated a peak of {advice.peak_mib:,.0f} MiB ({advice.verdict})"
