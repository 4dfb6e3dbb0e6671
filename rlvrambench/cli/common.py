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
from rlvrambench.files.writing import check_outputs, file_bytes, write_files
from rlvrambench.problems import LOGGER
from rlvrambench.suite.folder import ALL, BUNDLED, locate, suite_paths

T = TypeVar("T")

SuiteOption = Annotated[
    str | None, typer.Option("--suite", metavar="NAME", help=f"{', '.join(BUNDLED)}.  [default: core]")
]
SuiteOrAllOption = Annotated[
    str | None, typer.Option("--suite", metavar="NAME", help=f"{', '.join(BUNDLED)} or all.  [default: core]")
]
DataOption = Annotated[Path | None, typer.Option("--data", metavar="DIR", help="A suite's folder, instead.")]
TrackOption = Annotated[str | None, typer.Option("--track", metavar="NAME", help="Only this track.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="Seed of the resampling.")]
CheckOption = Annotated[bool, typer.Option("--check", help="Write nothing; exit 1 if the files are stale.")]


class Format(StrEnum):
    """The choices of --format for most commands."""

    table = "table"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False)]


def chosen(suite: str | None, data: Path | None) -> PathLike:
    """The suite that --suite or --data names."""
    if suite and data:
        raise typer.BadParameter("pass --suite or --data, not both")
    return data or (suite.lower() if suite and suite.lower() in (*BUNDLED, ALL) else suite) or "core"


def chosen_or_all(suite: str | None, data: Path | None) -> list[PathLike]:
    """For commands that cover every bundled suite unless told otherwise."""
    which = chosen(suite, data) if suite or data else ALL
    return list(BUNDLED) if which == ALL else [which]


def suite_inputs(which: PathLike) -> list[Path]:
    """The files of the chosen suites, which no output may overwrite."""
    return [path for each in (BUNDLED if which == ALL else [which]) for path in suite_paths(locate(each))]


def output_folder(path: Path) -> Path:
    """A folder to write to. Elsewhere '-' is standard output, so it is no folder's name."""
    if str(path) == STDIO:
        raise typer.BadParameter("the output is a folder here, so it cannot be - (standard output)")
    return path


def show(text: str, *, as_file: bool = False) -> None:
    """Print a result. One in a format for files is UTF-8, whatever the terminal's encoding is."""
    typer.echo(file_bytes(text) if as_file else text, nl=False)


def note(text: str) -> None:
    """Print a line that is no result, on standard error."""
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


def save(outputs: Iterable[tuple[Path, str | bytes]], inputs: Iterable[PathLike], *, quiet: bool = False) -> None:
    """Write files, where '-' is standard output, and never over an input."""
    pairs = list(outputs)
    files = [(path, text) for path, text in pairs if str(path) != STDIO]
    check_outputs([path for path, _ in files], inputs)
    write_files(dict(files))
    for path, text in pairs:
        if str(path) == STDIO:
            typer.echo(file_bytes(text), nl=False)
        elif not quiet:
            note(f"wrote {shown(path)}")


def progress(items: list[T], label: str) -> Iterator[T]:
    """The items, with a progress bar if someone is watching."""
    if not sys.stderr.isatty():
        yield from items
        return
    with typer.progressbar(items, label=label, show_pos=True, file=sys.stderr) as bar:
        yield from bar
