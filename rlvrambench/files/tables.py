"""The one CSV reader, for files as people really save them."""

from collections.abc import Collection, Sequence

import pandas as pd

from rlvrambench.files.header import find_header, place_columns
from rlvrambench.files.lines import split_lines
from rlvrambench.files.rows import read_rows, separator_changes
from rlvrambench.files.table import SEPARATORS, Table
from rlvrambench.problems import Log

MAX_CELLS = 50_000_000


def read_table(
    data: bytes, log: Log, required: Sequence[str], optional: Collection[str] = (), *, extra: bool = False
) -> Table | None:
    """Parse CSV bytes, logging their problems. None means that no row could be read.

    Columns beyond `required` and `optional` are kept only with `extra`.
    """
    lines = split_lines(data, log)
    if lines is None:
        return None
    found = find_header(lines, required, log)
    if found is None:
        return None
    start, separator, header = found.start, found.separator, found.cells
    places = place_columns(header, start + 1, log, required, optional, extra)
    if places is None:
        return None
    if len(lines) * (max(places.values()) + 1) > MAX_CELLS:
        log.add("too_large", None, f"it has more cells than the limit of {MAX_CELLS:,}")
        return None
    if start:
        log.warn("title", 1, f"the header is on line {start + 1}; the lines above it were skipped")
    if separator != ",":
        log.warn("separator", start + 1, f"cells are separated by {SEPARATORS[separator]}, not commas")
    table = Table(log, {name: [] for name in places}, separator=separator)
    read_rows(table, lines, start, header, places, [places[name] for name in required])
    return None if separator_changes(table, required) else table


def table_from_frame(frame: pd.DataFrame, log: Log, required: Sequence[str], optional: Collection[str]) -> Table | None:
    """A DataFrame as the table that its cells would make if they were typed out."""
    places = place_columns([str(name) for name in frame.columns], None, log, required, optional, False)
    if places is None:
        return None
    columns = {name: [str(cell) for cell in frame.iloc[:, place].tolist()] for name, place in places.items()}
    return Table(log, columns, list(range(1, len(frame) + 1)))
