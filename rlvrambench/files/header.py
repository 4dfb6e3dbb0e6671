"""Where a table's header is, and which column is which."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rlvrambench.files.table import TAKES, trim
from rlvrambench.problems import Log
from rlvrambench.text import listing, nearest, quote, snake, squash

HEADER_WITHIN = 100

_MARKS = ",;\t|"
_COMMENT_SIGN = re.compile(r"^#+ *")  # NumPy's savetxt puts one before the header
_MOST_COLUMNS_SEARCHED = 5000


@dataclass(frozen=True)
class Header:
    """A table's header. `start` counts the lines above it."""

    start: int
    separator: str
    cells: list[str]


@dataclass(frozen=True)
class Wanted:
    """The columns that a reader asks for.

    Attributes:
        required: Columns that must be there.
        optional: Columns that are read if they are there.
        extra: Whether to keep the other columns too, under their names in snake case.
        stand_ins: For a required column, an optional one that excuses its absence.
        exact: Whether names must be as typed. Otherwise their case, spaces and punctuation do not matter.
    """

    required: Sequence[str]
    optional: Collection[str] = ()
    extra: bool = False
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    exact: bool = False

    def missing(self, cells: Collection[str]) -> list[str]:
        """The required columns that a header of these cells lacks."""
        named = {squash(cell) for cell in cells}
        return [name for name in self.required if named.isdisjoint(map(squash, (name, self.stand_ins.get(name, name))))]


def first_record(lines: Sequence[str], separator: str, skip_spaces: bool = True) -> list[str]:
    """The cells of the first row in these lines; none if it cannot be parsed."""
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces), [])
    except csv.Error:
        return []


def _candidates(lines: list[str]) -> Iterator[Header]:
    """Each early line, split in each way that it could be."""
    for start, line in enumerate(lines[:HEADER_WITHIN]):
        record = [_COMMENT_SIGN.sub("", line), *lines[start + 1 : start + 5]]
        # Spaces separate only where nothing else could, so that a title may mention the columns.
        for separator in [mark for mark in _MARKS if mark in line] or [" "]:
            yield Header(start, separator, first_record(record, separator))


def find_header(lines: list[str], wanted: Wanted, log: Log) -> Header | None:
    """The first line that names every required column or, failing that, the one that names most."""
    needed = len(wanted.required)
    best, best_match = None, (0, True)
    for header in _candidates(lines):
        named = needed - len(wanted.missing(header.cells[:_MOST_COLUMNS_SEARCHED]))
        has_marks = header.separator != " "
        if named == needed and has_marks:
            return header
        # More names win. Among equals, a line with real separators beats one with only spaces.
        if (named, has_marks) > best_match:
            best, best_match = header, (named, has_marks)
    if best_match[0] < needed and _is_another_format(lines, log):
        return None
    if best is None:
        _report_no_header(lines, f"it needs the columns {listing(wanted.required)}", log)
    return best


def find_any_header(lines: list[str], recognises: Callable[[str], bool], log: Log) -> Header | None:
    """The first of the lines with most recognised cells or, if none is recognised, of those with most cells."""

    def likelihood(header: Header) -> tuple[int, bool, int]:
        cells = header.cells[:_MOST_COLUMNS_SEARCHED]
        recognised = sum(recognises(trim(cell)) for cell in cells)
        filled = sum(bool(trim(cell)) for cell in cells)
        return recognised, header.separator != " ", 0 if recognised else filled

    if _is_another_format(lines, log):
        return None
    best = max(_candidates(lines), key=likelihood)
    recognised, has_marks, _ = likelihood(best)
    if not recognised and not has_marks:
        _report_no_header(lines, "it needs a name for each column", log)
        return None
    # Where files were joined, a later header may name more columns. The table starts at the first.
    return next(header for header in _candidates(lines) if header == best or _is_like(header, best))


def _is_like(header: Header, other: Header) -> bool:
    names = {squash(cell) for cell in other.cells} - {""}
    shared = names.intersection(map(squash, header.cells))
    return header.separator == other.separator and len(shared) > max(len(names) / 2, 2)


def _first_text(lines: list[str]) -> tuple[int, str]:
    return next((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def _is_another_format(lines: list[str], log: Log) -> bool:
    _, first = _first_text(lines)
    if first.startswith(("{", "[")):
        log.add("not_csv", None, f"this looks like JSON; {TAKES}")
        return True
    if "\0" in first:
        why = "it has zero bytes, so it is UTF-16 without a byte-order mark, or binary data; save it as UTF-8"
        log.add("not_csv", None, f"{why}; {TAKES}")
        return True
    return False


def _report_no_header(lines: list[str], needs: str, log: Log) -> None:
    number, first = _first_text(lines)
    cells = max((first_record([first], separator) for separator in _MARKS), key=len)
    found = f", with the cells {listing(map(quote, cells), 6)}" if len(cells) > 1 else ""
    message = (
        f"no header was found in the first {HEADER_WITHIN} lines: {needs}, separated by commas, semicolons or "
        f"tabs, and no line has any of those. The first line is {quote(first)}{found}"
    )
    log.add("no_header", number, message)


def place_columns(header: list[str], line: int | None, wanted: Wanted, log: Log) -> dict[str, int] | None:
    """Each wanted column's place in the header, by our name for it. None if one is missing or repeated."""
    key_of = trim if wanted.exact else squash
    known = {key_of(name): name for name in (*wanted.required, *wanted.optional)}
    places: dict[str, int] = {}
    repeated = []
    for place, cell in enumerate(header):
        name = known.get(key_of(cell))
        if name is None:
            name = trim(cell) if wanted.exact else snake(cell)
            if not wanted.extra or is_nameless(cell):
                continue
            if name in places:
                name = f"{name}_{place + 1}"  # another column of this name is told apart by its place
        elif name != cell and name in wanted.required:
            log.warn("header_spelling", line, f"the column {quote(cell)} was read as {name}")
        if name in places:
            repeated.append(name)
        places[name] = place
    missing = wanted.missing(places)
    if not repeated and not missing:
        return places
    context = f"found the columns {listing(map(quote, header), 30)}"
    context += f"; it needs {listing(wanted.required)}" if wanted.required else ""
    if repeated:
        log.add("repeated_column", line, f"{listing(dict.fromkeys(repeated))} occurs twice: {context}")
    if missing:
        near = nearest(missing[0], [cell for cell in header[:_MOST_COLUMNS_SEARCHED] if squash(cell) not in known])
        hint = f". Should {quote(near)} be {missing[0]}?" if near else ""
        log.add("missing_column", line, f"no column {listing(missing)}: {context}{hint}")
    return None


def is_nameless(cell: str) -> bool:
    """Whether a header's cell is empty, or is what pandas calls an empty one."""
    name = snake(cell)
    return not name or name.startswith("unnamed:")
