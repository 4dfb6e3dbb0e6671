"""The one CSV reader, for files as people really save them."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import pandas as pd

from rlvrambench.files.disk import MIB, decode
from rlvrambench.problems import Log
from rlvrambench.states import Ints
from rlvrambench.text import listing, nearest, quote, snake, squash

HEADER_WITHIN = 100
MAX_LINES = 2_000_000
MAX_CELLS = 50_000_000
TAKES = "expected a CSV text file"

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_SIGNATURES = {
    b"PK\x03\x04": "an Excel .xlsx workbook or a zip archive",
    b"PK\x05\x06": "an empty zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel .xls workbook",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF file",
}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PADDING = " \t\r\n\u00a0\u200b\u202f\u3000\ufeff"


@dataclass
class Table:
    """Cells as typed, by column, with the line that each row starts on."""

    log: Log
    columns: dict[str, list[str]]
    lines: list[int] = field(default_factory=list)
    separator: str = ","
    unread: set[str] = field(default_factory=set)  # cells of the rows that were reported and left out

    def cells(self, column: str) -> list[str]:
        return [trim(cell) for cell in self.columns[column]]


class Ids:
    """Finds ids as typed or, where that is unambiguous, in another case or with spaces around them."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._exact = {id_: place for place, id_ in enumerate(ids)}
        self._folded: dict[str, int] = {}

    def find(self, cells: Sequence[str]) -> Ints:
        """Each cell's place among the ids, or -1."""
        places = [self._exact.get(cell, -1) for cell in cells]
        if -1 in places:
            exact, folded = self._exact, self._folded or self._fold()
            places = [exact.get(cell, folded.get(cell.casefold(), -1)) for cell in map(trim, cells)]
        return np.array(places, dtype=np.int64)

    def _fold(self) -> dict[str, int]:
        for id_, place in self._exact.items():
            key = id_.casefold()
            self._folded[key] = -1 if key in self._folded else place
        return self._folded


def trim(cell: str) -> str:
    return cell.strip(_PADDING)


def read_table(
    data: bytes, log: Log, required: Sequence[str], optional: Collection[str] = (), *, extra: bool = False
) -> Table | None:
    """Parse CSV bytes, logging their problems. None means that no row could be read.

    Columns beyond `required` and `optional` are kept only with `extra`.
    """
    lines = _split_lines(data, log)
    if lines is None:
        return None
    found = _find_header(lines, required, log)
    if found is None:
        return None
    start, separator, header = found
    places = _place_columns(header, start + 1, log, required, optional, extra)
    if places is None:
        return None
    if len(lines) * (max(places.values()) + 1) > MAX_CELLS:
        log.add("too_large", None, f"it has more cells than the limit of {MAX_CELLS:,}")
        return None
    if start:
        log.warn("title", 1, f"the header is on line {start + 1}; the lines above it were skipped")
    if separator != ",":
        log.warn("separator", start + 1, f"cells are separated by {_SEPARATORS[separator]}, not commas")
    table = Table(log, {name: [] for name in places}, separator=separator)
    _read_rows(table, lines, start, header, places, [places[name] for name in required])
    return None if _separator_changes(table, required) else table


def table_from_frame(frame: pd.DataFrame, log: Log, required: Sequence[str], optional: Collection[str]) -> Table | None:
    """A DataFrame as the table that its cells would make if they were typed out."""
    places = _place_columns([str(name) for name in frame.columns], None, log, required, optional, False)
    if places is None:
        return None
    columns = {name: [str(cell) for cell in frame.iloc[:, place].tolist()] for name, place in places.items()}
    return Table(log, columns, list(range(1, len(frame) + 1)))


def _split_lines(data: bytes, log: Log) -> list[str] | None:
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    blocks = (data[start : start + MIB] for start in range(0, len(data) - MIB + 1, MIB))
    if kind:
        log.add("not_csv", None, f"this is {kind}; {TAKES}")
    elif any(b"\n" not in block and b"\r" not in block for block in blocks):
        log.add("too_large", None, f"a line is longer than the limit of 1 MiB; {TAKES}")
    elif max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        log.add("too_large", None, f"it has more lines than the limit of {MAX_LINES:,}")
    elif (text := decode(data)) is None:
        log.add("not_csv", None, f"this is not text in UTF-8, UTF-16 or Windows-1252; {TAKES}")
    elif not text or text.isspace():
        log.add("empty_file", None, f"the file is empty; {TAKES}")
    else:
        if not data.isascii() and text.encode() != data:
            log.warn("encoding", None, "the file has a byte-order mark, or is not UTF-8")
        return _LINE.findall(text)
    return None


def _first_record(lines: Sequence[str], separator: str, skip_spaces: bool = True) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces), [])
    except csv.Error:
        return []


def _find_header(lines: list[str], required: Sequence[str], log: Log) -> tuple[int, str, list[str]] | None:
    """The first line that names every required column or, failing that, the one that names most."""
    wanted = {squash(name) for name in required}
    best: tuple[int, int, str, list[str]] = (0, 0, ",", [])
    for start, line in enumerate(lines[:HEADER_WITHIN]):
        # Spaces separate only where nothing else could, so that a title may mention the columns.
        for separator in [mark for mark in ",;\t|" if mark in line] or [" "]:
            cells = _first_record(lines[start : start + 5], separator)
            hits = len(wanted & {squash(cell) for cell in cells[:1000]})
            if hits == len(wanted) and separator != " ":
                return start, separator, cells
            if hits > best[0] or (hits and hits == best[0] and best[2] == " " != separator):
                best = (hits, start, separator, cells)
    number, first = next((n, line.strip()) for n, line in enumerate(lines, 1) if line.strip())
    if first.startswith(("{", "[")) and best[0] < len(wanted):
        log.add("not_csv", None, f"this looks like JSON; {TAKES}")
    elif best[0]:
        return best[1:]
    else:
        cells = max((_first_record([first], separator) for separator in ",;\t|"), key=len)
        found = f", with the columns {listing(map(quote, cells), 6)}" if len(cells) > 1 else ""
        log.add(
            "no_header",
            number,
            f"no header was found in the first {HEADER_WITHIN} lines: it needs the columns "
            f"{listing(required)}, separated by commas, semicolons or tabs. "
            f"The first line is {quote(first)}{found}",
        )
    return None


def _place_columns(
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


def _records(
    lines: list[str], start: int, table: Table, width: int, keys: list[int]
) -> Iterator[tuple[int, list[str]]]:
    """The header and each row, with its first line. A row with an open quote is reported instead."""
    separator = table.separator
    # Spaces are skipped only if they would hide a quote; otherwise they stay in the text as typed.
    padded = re.compile(f'(?:^|{re.escape(separator)}) +"(?!")')
    skip = separator == " " or any(padded.search(line) for line in islice(lines, start, None) if ' "' in line)
    if skip:
        table.log.warn("spaces", None, "spaces before cells were ignored")
    # A quote that is still open at the end of the file swallows the extra, empty line.
    reader = csv.reader(chain(islice(lines, start, None), ["\n"]), delimiter=separator, skipinitialspace=skip)
    done = start
    try:
        for cells in reader:
            end = start + reader.line_num
            if end - done > 1 and (
                end > len(lines) or len(cells) > width or any(_spans(cells[k : k + 1]) for k in keys)
            ):
                break
            yield done + 1, cells
            done = end
    except csv.Error:
        pass
    # Past a runaway quote, every line is a row of its own, so that later problems are still found.
    for number, line in enumerate(islice(lines, done, None), done + 1):
        cells = _first_record([line.rstrip("\r\n") + "\n"], separator)
        if not cells and line.strip():
            limit = csv.field_size_limit()
            table.log.add("too_large", number, f"a cell is longer than the limit of {limit:,} characters")
        elif number == done + 1 or (cells and cells[-1].endswith("\n")):
            table.log.add("unclosed_quote", number, f"a quote is never closed: {quote(line.rstrip())}")
        else:
            yield number, cells
            continue
        table.unread.update(cell.strip('"\r\n') for cell in line.split(separator, width)[:width])


def _spans(cells: list[str]) -> bool:
    return any("\n" in cell or "\r" in cell for cell in map(trim, cells))


def _read_rows(
    table: Table, lines: list[str], start: int, header: list[str], places: dict[str, int], keys: list[int]
) -> None:
    log, width, key = table.log, len(header), keys[0]
    typed = _first_record(lines[start : start + 5], table.separator, skip_spaces=False)
    if any(cell.startswith(" ") for place, cell in enumerate(typed) if place in keys):
        log.warn("spaces", start + 1, "spaces before cells were ignored")
    filler = _PADDING + "`" + ("-:" if table.separator == "|" else "")  # Markdown's fences and rules too
    key_name, needed = trim(header[key]), max(places.values()) + 1
    # Equal cells share one string, which keeps a long table small.
    columns: list[tuple[int, list[str], dict[str, str]]] = [
        (place, table.columns[name], {}) for name, place in places.items()
    ]
    for line, cells in _records(lines, start, table, width, keys):
        if line == start + 1 or not cells:
            continue
        cells += [""] * (needed - len(cells))
        first = cells[key].strip(filler)
        if not first and not "".join(cells).strip(filler):
            log.warn("empty_row", line, "rows with only separators or spaces were skipped")
        elif first == key_name and all(trim(cells[k]) == trim(header[k]) for k in keys):
            log.warn("repeated_header", line, "the header occurs again, and was skipped")
        elif len(cells) > width and trim("".join(cells[width:])):
            why = f"{len(cells)} cells under a header of {width}: {quote(lines[line - 1].rstrip())}"
            log.add("wide_row", line, f"{why}. Name every column, and quote cells that hold the separator")
            table.unread.update(cells[key : key + 2])
        else:
            table.lines.append(line)
            for place, column, seen in columns:
                column.append(seen.setdefault(cells[place], cells[place]))


def _separator_changes(table: Table, required: Sequence[str]) -> bool:
    """Report rows that all use another separator than their header as the one problem that they are."""
    filled = [cells for cells in table.columns.values() if any(cells)]
    if len(required) < 2 or len(filled) != 1:
        return False
    other = next((mark for mark in _SEPARATORS if all(mark in trim(cell) for cell in filled[0])), None)
    if other:
        table.log.add(
            "wrong_separator",
            table.lines[0],
            f"the header is separated by {_SEPARATORS[table.separator]}, but each row is one cell "
            f"with {_SEPARATORS[other]} in it: {quote(filled[0][0])}",
        )
    return other is not None
