"""Where a table's header is, and which column is which."""

import csv
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rlvrambench.files.table import TAKES, trim
from rlvrambench.problems import ProblemLog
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
    """The columns that a reader knows, whatever their case, spaces and punctuation. Others are kept in snake case."""

    required: Sequence[str] = ()
    optional: Collection[str] = ()
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # for a required column, an optional one that will do
    recognises: Callable[[str], bool] | None = None  # in place of those lists; every name then stays as it is typed

    @cached_property
    def _names(self) -> dict[str, str]:
        return {squash(name): name for name in (*self.required, *self.optional)}

    def known_name(self, cell: str) -> str | None:
        """The known column that a header's cell names, if any."""
        if self.recognises:
            return trim(cell) if self.recognises(trim(cell)) else None
        return self._names.get(squash(cell))

    def count_known(self, cells: Sequence[str]) -> int:
        """How many known columns these cells name."""
        return len(set(map(self.known_name, cells[:_MOST_COLUMNS_SEARCHED])) - {None})


def first_record(lines: Sequence[str], separator: str) -> list[str]:
    """The cells of the first row in these lines; none if it cannot be parsed."""
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def find_header(lines: list[str], wanted: Wanted, log: ProblemLog) -> Header | None:
    """The first line that names over half as many known columns as the best does. Joined files have several headers."""
    candidates = [
        Header(start, separator, first_record([_COMMENT_SIGN.sub("", line), *lines[start + 1 : start + 5]], separator))
        for start, line in enumerate(lines[:HEADER_WITHIN])
        for separator in [mark for mark in _MARKS if mark in line] or [" "]
    ]
    counts = [(wanted.count_known(header.cells), header) for header in candidates]
    # Spaces separate only where nothing else could, so that a title may mention the columns.
    most, best = max(counts, key=lambda pair: (pair[0] >= 2 and pair[1].separator != " ", pair[0]))
    number, first = next((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())
    if most < 2 and first.startswith(("{", "[")):
        log.add("not_csv", None, f"this looks like JSON; {TAKES}")
    elif most:
        return next(header for count, header in counts if count > most / 2 and header.separator == best.separator)
    elif "\0" in first:
        why = "it has zero bytes, so it is UTF-16 without a byte-order mark, or binary data; save it as UTF-8"
        log.add("not_csv", None, f"{why}; {TAKES}")
    elif wanted.recognises and (separated := [header for header in candidates if header.separator != " "]):
        return max(separated, key=lambda header: len(header.cells))  # its reader will say which columns it lacks
    else:
        cells = max((first_record([first], separator) for separator in _MARKS), key=len)
        needs = f"the columns {listing(wanted.required)}" if wanted.required else "a name for each column"
        message = f"no header was found in the first {HEADER_WITHIN} lines: it needs {needs}, separated by commas, "
        message += f"semicolons or tabs. The first line is {quote(first)}"
        log.add(
            "no_header", number, message + (f", with the cells {listing(map(quote, cells), 6)}" if cells[1:] else "")
        )
    return None


def place_columns(header: list[str], line: int | None, wanted: Wanted, log: ProblemLog) -> dict[str, int] | None:
    """Each named column's place in the header. None if a required one is missing, or a known one is repeated."""
    places: dict[str, int] = {}
    repeated = []
    for place, cell in enumerate(header):
        if name := wanted.known_name(cell):
            repeated += [name] if name in places else []
            if name != cell and name in wanted.required:
                log.warn("header_spelling", line, f"the column {quote(cell)} was read as {name}")
            places[name] = place
        elif snake(cell) and not snake(cell).startswith("unnamed:"):  # as pandas calls a column without a name
            name = trim(cell) if wanted.recognises else snake(cell)
            places[f"{name}_{place + 1}" if name in places else name] = place
    missing = [name for name in wanted.required if name not in places and wanted.stand_ins.get(name) not in places]
    context = f"found the columns {listing(map(quote, header), 30)}"
    context += f"; it needs {listing(wanted.required)}" if wanted.required else ""
    if repeated:
        log.add("repeated_column", line, f"{listing(dict.fromkeys(repeated))} occurs twice: {context}")
    if missing:
        near = nearest(missing[0], [cell for cell in header[:_MOST_COLUMNS_SEARCHED] if not wanted.known_name(cell)])
        hint = f". Should {quote(near)} be {missing[0]}?" if near else ""
        log.add("missing_column", line, f"no column {listing(missing)}: {context}{hint}")
    return None if repeated or missing else places
