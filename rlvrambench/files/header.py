"""The second step of reading a table: where its header is, and which column is which."""

import csv
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rlvrambench.files.table import TAKES
from rlvrambench.problems import Log
from rlvrambench.text import listing, nearest, quote, snake, squash

HEADER_WITHIN = 100

_MARKS = ",;\t|"


@dataclass(frozen=True)
class Header:
    """A table's header. `start` counts the lines above it."""

    start: int
    separator: str
    cells: list[str]


def first_record(lines: Sequence[str], separator: str, skip_spaces: bool = True) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces), [])
    except csv.Error:
        return []


def find_header(lines: list[str], required: Sequence[str], log: Log) -> Header | None:
    """The first line that names every required column or, failing that, the one that names most."""
    wanted = {squash(name) for name in required}
    best, best_merit = None, (0, True)
    for start, line in enumerate(lines[:HEADER_WITHIN]):
        # Spaces separate only where nothing else could, so that a title may mention the columns.
        for separator in [mark for mark in _MARKS if mark in line] or [" "]:
            header = Header(start, separator, first_record(lines[start : start + 5], separator))
            named = len(wanted & {squash(cell) for cell in header.cells[:1000]})
            has_marks = separator != " "
            if named == len(wanted) and has_marks:
                return header
            # More names win. Among equals, a line with real separators beats one with only spaces.
            merit = (named, has_marks)
            if merit > best_merit:
                best, best_merit = header, merit
    number, first = next((n, line.strip()) for n, line in enumerate(lines, 1) if line.strip())
    if first.startswith(("{", "[")) and best_merit[0] < len(wanted):
        log.add("not_csv", None, f"this looks like JSON; {TAKES}")
        return None
    if best is None:
        log.add("no_header", number, _explain_no_header(first, required))
    return best


def _explain_no_header(first: str, required: Sequence[str]) -> str:
    cells = max((first_record([first], separator) for separator in _MARKS), key=len)
    found = f", with the columns {listing(map(quote, cells), 6)}" if len(cells) > 1 else ""
    return (
        f"no header was found in the first {HEADER_WITHIN} lines: it needs the columns "
        f"{listing(required)}, separated by commas, semicolons or tabs. The first line is {quote(first)}{found}"
    )


def place_columns(
    header: list[str],
    line: int | None,
    log: Log,
    required: Sequence[str],
    optional: Collection[str],
    extra: bool,
) -> dict[str, int] | None:
    known = {squash(name): name for name in (*required, *optional)}
    places: dict[str, int] = {}
    repeated = []
    for place, cell in enumerate(header):
        name = known.get(squash(cell))
        if name is None:
            name = snake(cell)
            if not extra or not name or name.startswith("unnamed:") or name in places:
                continue
        elif name != cell and name in required:
            log.warn("header_spelling", line, f"the column {quote(cell)} was read as {name}")
        if name in places:
            repeated.append(name)
        places[name] = place
    missing = [name for name in required if name not in places]
    if not repeated and not missing:
        return places
    context = f"found the columns {listing(map(quote, header), 30)}; it needs {listing(required)}"
    if repeated:
        log.add("repeated_column", line, f"{listing(dict.fromkeys(repeated))} occurs twice: {context}")
    if missing:
        near = nearest(missing[0], [cell for cell in header[:1000] if squash(cell) not in known])
        hint = f". Should {quote(near)} be {missing[0]}?" if near else ""
        log.add("missing_column", line, f"no column {listing(missing)}: {context}{hint}")
    return None
