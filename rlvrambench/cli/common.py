"""Options and printing that the commands share."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from rlvrambench.files.reading import STDIO, PathLike, shown
from rlvrambench.files.writing import check_outputs, write_files
from rlvrambench.problems import LOGGER
from rlvrambench.suite.locations import BUNDLED

T = TypeVar("T")

SuiteOption = Annotated[
    str | None, typer.Option("--suite", metavar="NAME", help=f"{', '.join(BUNDLED)}.  [default: core]")
]
DataOption = Annotated[Path | None, typer.Option("--data", metavar="DIR", help="A suite's folder, instead.")]
TrackOption = Annotated[str | None, typer.Option("--track", metavar="NAME", help="Only this track.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="Seed of the resampling.")]
CheckOption = Annotated[bool, typer.Option("--check", help="Write nothing; exit 1 if the files are stale.")]


class Format(StrEnum):
    table = "table"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False)]


def chosen(suite: str | None, data: Path | None) -> PathLike:
    if suite and data:
        raise typer.BadParameter("pass --suite or --data, not both")
    return data or (suite.lower() if suite and suite.lower() in BUNDLED else suite) or "core"


def chosen_or_all(suite: str | None, data: Path | None) -> list[PathLike]:
    """For commands that cover every bundled suite unless told otherwise."""
    return list(BUNDLED) if suite in (None, "all") and data is None else [chosen(suite, data)]


def show(text: str) -> None:
    typer.echo(text, nl=False)


def note(text: str) -> None:
    typer.echo(text, err=True)


class _WarningPrinter(logging.Handler):
    """Prints each of the library's warnings once."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._printed:
            self._printed.add(record.getMessage())
            note(f"warning: {record.getMessage()}")


@contextmanager
def printed_warnings() -> Iterator[None]:
    """While a command runs, print the library's warnings on standard error."""
    printer = _WarningPrinter()
    LOGGER.addHandler(printer)
    try:
        yield
    finally:
        LOGGER.removeHandler(printer)


def save(outputs: Iterable[tuple[Path, str]], inputs: Iterable[PathLike], *, quiet: bool = False) -> None:
    """Write files, where '-' is standard output, and never over an input."""
    pairs = list(outputs)
    files = [(path, text) for path, text in pairs if str(path) != STDIO]
    check_outputs([path for path, _ in files], inputs)
    write_files(dict(files))
    for path, text in pairs:
        if str(path) == STDIO:
            show(text)
        elif not quiet:
            note(f"wrote {shown(path)}")


def progress(items: list[T], label: str) -> Iterator[T]:
    if not sys.stderr.isatty():
        yield from items
        return
    with typer.progressbar(items, label=label, show_pos=True, file=sys.stderr) as bar:
        yield from bar
