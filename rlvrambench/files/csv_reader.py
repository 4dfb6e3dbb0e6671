"""The one CSV reader, for files as people really save them."""

from collections.abc import Callable, Collection, Sequence

import pandas as pd

from rlvrambench.files.header import Header, Wanted, find_any_header, find_header, is_nameless, place_columns
from rlvrambench.files.lines import split_lines
from rlvrambench.files.rows import RowReader
from rlvrambench.files.table import SEPARATORS, Table, trim
from rlvrambench.problems import Log

MAX_CELLS = 50_000_000


def read_table(
    data: bytes, log: Log, required: Sequence[str], optional: Collection[str] = (), *, extra: bool = False
) -> Table | None:
    """Parse CSV bytes, logging their problems. None means that no row could be read.

    Columns beyond `required` and `optional` are kept only with `extra`.
    """
    return read_wanted(data, log, Wanted(required, optional, extra))


def read_wanted(data: bytes, log: Log, wanted: Wanted) -> Table | None:
    """As `read_table`, for any choice of columns."""
    lines = split_lines(data, log)
    header = find_header(lines, wanted, log) if lines else None
    return _read_body(lines, header, wanted, log) if lines and header else None


def read_any_table(data: bytes, log: Log, recognises: Callable[[str], bool]) -> Table | None:
    """Parse CSV bytes whose columns are not known beforehand. Each keeps its name as typed.

    The header is the line with most cells that `recognises` says yes to. Only such a name must not occur twice.
    """
    lines = split_lines(data, log)
    header = find_any_header(lines, recognises, log) if lines else None
    if not lines or not header:
        return None
    names = [trim(cell) for cell in header.cells if not is_nameless(cell)]
    if not names:
        log.add("no_header", header.start + 1, "no column has a name")
        return None
    return _read_body(lines, header, Wanted((), list(filter(recognises, names)), extra=True, exact=True), log)


def _read_body(lines: list[str], header: Header, wanted: Wanted, log: Log) -> Table | None:
    places = place_columns(header.cells, header.start + 1, wanted, log)
    if places is None:
        return None
    if len(lines) * (max(places.values()) + 1) > MAX_CELLS:
        log.add("too_large", None, f"it has more cells than the limit of {MAX_CELLS:,}")
        return None
    if header.start:
        log.warn("title", 1, f"the header is on line {header.start + 1}; the lines above it were skipped")
    if lines[header.start].startswith("#") and not header.cells[0].startswith("#") and header.cells[0]:
        log.warn("header_spelling", header.start + 1, "the # before the header was skipped")
    if header.separator != ",":
        log.warn("separator", header.start + 1, f"cells are separated by {SEPARATORS[header.separator]}, not commas")
    return RowReader(lines, header, wanted, places, log).read()


def table_from_frame(frame: pd.DataFrame, log: Log, wanted: Wanted) -> Table | None:
    """A DataFrame as the table that its cells would make if they were typed out."""
    places = place_columns([str(name) for name in frame.columns], None, wanted, log)
    if places is None:
        return None
    columns = {name: [str(cell) for cell in frame.iloc[:, place].tolist()] for name, place in places.items()}
    return Table(log, columns, list(range(1, len(frame) + 1)))
