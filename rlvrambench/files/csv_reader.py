"""The one CSV reader, for files as people really save them. Each row is either read or reported."""

import csv
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import pandas as pd

from rlvrambench.files.header import (
    Header,
    Wanted,
    find_any_header,
    find_header,
    first_record,
    is_nameless,
    place_columns,
)
from rlvrambench.files.reading import MIB, decode_text
from rlvrambench.files.table import PADDING, SEPARATORS, TAKES, Table, trim
from rlvrambench.problems import Log
from rlvrambench.text import listing, plural, quote, squash

MAX_LINES = 2_000_000
MAX_CELLS = 50_000_000

_SIGNATURES = {
    b"PK\x03\x04": "an Excel .xlsx workbook or a zip archive",
    b"PK\x05\x06": "an empty zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel .xls workbook",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF file",
}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_NUMBER = re.compile(r"[+-]?\d[\d.,]*")
_STRAY_QUOTE = 'If the quote is a stray one, remove it or write it as """"'
_ABSENT = -1  # the place of a column that a later header lacks: each row gets an empty last cell


def read_table(
    data: bytes, log: Log, required: Sequence[str], optional: Collection[str] = (), *, extra: bool = False
) -> Table | None:
    """Parse CSV bytes, logging their problems. None means that no row could be read.

    Columns beyond `required` and `optional` are kept only with `extra`.
    """
    return read_wanted(data, log, Wanted(required, optional, extra))


def read_wanted(data: bytes, log: Log, wanted: Wanted) -> Table | None:
    """As `read_table`, for any choice of columns."""
    lines = _split_lines(data, log)
    header = find_header(lines, wanted, log) if lines else None
    return _read_body(lines, header, wanted, log) if lines and header else None


def read_any_table(data: bytes, log: Log, recognises: Callable[[str], bool]) -> Table | None:
    """Parse CSV bytes whose columns are not known beforehand. Each keeps its name as typed.

    The header is the line with most cells that `recognises` says yes to. Only such a name must not occur twice.
    """
    lines = _split_lines(data, log)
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
    return _RowReader(lines, header, wanted, places, log).read()


def table_from_frame(frame: pd.DataFrame, log: Log, wanted: Wanted) -> Table | None:
    """A DataFrame as the table that its cells would make if they were typed out."""
    places = place_columns([str(name) for name in frame.columns], None, wanted, log)
    if places is None:
        return None
    columns = {name: [str(cell) for cell in frame.iloc[:, place].tolist()] for name, place in places.items()}
    return Table(log, columns, list(range(1, len(frame) + 1)))


def _split_lines(data: bytes, log: Log) -> list[str] | None:
    """The lines of a file, each with its line end. None if it is not text, is empty or is too large."""
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if kind:
        log.add("not_csv", None, f"this is {kind}; {TAKES}")
        return None
    blocks = (data[start : start + MIB] for start in range(0, len(data) - MIB + 1, MIB))
    if any(b"\n" not in block and b"\r" not in block for block in blocks):
        log.add("too_large", None, f"a line is longer than the limit of 1 MiB; {TAKES}")
        return None
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        log.add("too_large", None, f"it has more lines than the limit of {MAX_LINES:,}")
        return None
    text = decode_text(data)
    if not text or text.isspace():
        log.add("empty_file", None, f"the file is empty; {TAKES}")
        return None
    if data.startswith((BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE)):
        log.warn("encoding", None, "the file has a byte-order mark")
    elif not data.isascii() and text.encode() != data:
        why = "its encoding is not UTF-8, so it was read as Windows-1252; if names look garbled, save it as UTF-8"
        log.warn("encoding", None, why, everywhere=True)
    return _LINE.findall(text)


class _RowReader:
    """Fills a table from the lines under its header."""

    def __init__(self, lines: list[str], header: Header, wanted: Wanted, places: dict[str, int], log: Log) -> None:
        self.lines, self.header, self.wanted = lines, header, wanted
        self.table = Table(log, {name: [] for name in places}, separator=header.separator)
        self._known = [name for name in places if name in wanted.required or name in wanted.optional]
        self._keys = [places[name] for name in wanted.required if name in places]
        self._names = {*header.cells, *places} - {""}
        self._short_rows: list[int] = []
        # Equal cells share one string, which keeps a long table small.
        self._distinct: dict[str, dict[str, str]] = {name: {} for name in places}
        self._follow(header.cells, places)

    def _follow(self, header: list[str], places: dict[str, int]) -> None:
        """Read the rows to come by this header."""
        self._places, self._width = places, len(header)
        self._cells_needed = max((places[name] for name in self._known), default=0) + 1
        self._targets = [
            (places.get(name, _ABSENT), column, self._distinct[name]) for name, column in self.table.columns.items()
        ]

    def read(self) -> Table | None:
        """The table, or None if its rows cannot be read by its header."""
        table, values = self.table, {place: distinct for place, _, distinct in self._targets}
        self._note_spaces_in_header()
        filler = PADDING + "`" + ("-:" if table.separator == "|" else "")  # Markdown's fences and rules too
        records = _Records(self.lines, self.header, table, self._keys)
        for line, cells in records:
            if not cells[0].strip(filler) and not "".join(cells).strip(filler):
                table.log.warn("empty_row", line, "rows with only separators or spaces were skipped")
            elif not self._names.isdisjoint(cells) and self._is_header(cells):
                if not self._read_later_header(line, cells):
                    return None
            elif len(cells) > self._width and trim("".join(cells[self._width :])):
                self._report_wide_row(line, cells)
            else:
                self._add_row(line, cells)
        if self._separator_changes():
            return None
        records.report_lost_rows(values)
        if self._short_rows:
            count = plural(len(self._short_rows), "row ends", "rows end")
            message = f"{count} before the header does; the missing cells were read as empty"
            table.log.warn("short_row", self._short_rows[0], message, everywhere=True)
        return table

    def _add_row(self, line: int, cells: list[str]) -> None:
        if len(cells) < self._cells_needed:
            self._short_rows.append(line)
        cells += [""] * (max(self._width - len(cells), 0) + 1)
        self.table.lines.append(line)
        for place, column, distinct in self._targets:
            cell = cells[place]
            column.append(distinct.setdefault(cell, cell))

    def _note_spaces_in_header(self) -> None:
        start = self.header.start
        typed = first_record(self.lines[start : start + 5], self.header.separator, skip_spaces=False)
        if any(cell.startswith(" ") for place, cell in enumerate(typed) if place in self._keys):
            self.table.log.warn("spaces", start + 1, "spaces before cells were ignored")

    def _is_header(self, cells: list[str]) -> bool:
        """Whether a row names every required column, or most of the known ones."""
        if self.wanted.required and not self.wanted.missing(cells):
            return True
        named = {squash(cell) for cell in cells}
        return sum(squash(name) in named for name in self._known) > max(len(self._known) / 2, 1)

    def _read_later_header(self, line: int, cells: list[str]) -> bool:
        """Where files were joined, the rows that follow are read by their own header, if it has our columns."""
        log = self.table.log
        cells = [cells[0].lstrip("# "), *cells[1:]]
        places = place_columns(cells, line, self.wanted, Log(log.file)) or {}
        lost = [name for name in self._known if name not in places]
        added = [name for name in places if name not in self.table.columns]
        # A reader that takes every column under its own name must not lose a new one either.
        needed = [name for name in added if self.wanted.exact or name in self.wanted.optional]
        if lost or needed:
            change = f"lacks or repeats {listing(lost)}" if lost else f"adds {listing(needed)}"
            log.add("changed_header", line, f"a second header starts here, and {change}; give all rows one header")
            return False
        if places == self._places:
            log.warn("repeated_header", line, "the header occurs again, and was skipped")
        else:
            left_out = f", without its {listing(added)}" if added else ""
            message = f"a second header has its columns in another order; the rows under it were read by it{left_out}"
            log.warn("reordered_header", line, message, everywhere=True)
        self._follow(cells, places)
        return True

    def _report_wide_row(self, line: int, cells: list[str]) -> None:
        text = self.lines[line - 1].rstrip()
        fix = _escape_hint(text)
        if not fix and len(cells) == self._width + 1 and cells[0].isdigit() and not is_nameless(self.header.cells[0]):
            fix = ". If the first is a row name, as R's write.table adds, name its column or pass row.names=FALSE"
        fix = fix or ". Name every column, and quote cells that hold the separator"
        self.table.log.add("wide_row", line, f"{len(cells)} cells under a header of {self._width}: {quote(text)}{fix}")
        id_place = self._keys[0] if self._keys else 0
        self.table.unread.update(cells[id_place : id_place + 2])  # after a row name, the id is one cell on

    def _separator_changes(self) -> bool:
        """Report rows that all use another separator than their header as the one problem that they are."""
        table = self.table
        filled = [cells for cells in table.columns.values() if any(cells)]
        if len(self._known) < 2 or len(filled) != 1 or len(self._short_rows) < len(table.lines):
            return False
        other = next((mark for mark in SEPARATORS if all(mark in trim(cell) for cell in filled[0])), None)
        if other:
            table.log.add(
                "wrong_separator",
                table.lines[0],
                f"the header is separated by {SEPARATORS[table.separator]}, but each row is one cell "
                f"with {SEPARATORS[other]} in it: {quote(filled[0][0])}",
            )
        return other is not None


@dataclass
class _Records:
    """The records under a header, each with the number of its first line.

    Attributes:
        lines: The whole file.
        header: Its header.
        table: Where problems are logged.
        keys: Places of the required columns, whose cells never hold a line break.
    """

    lines: list[str]
    header: Header
    table: Table
    keys: list[int]

    def __post_init__(self) -> None:
        self.spanning: list[range] = []  # the lines, from 0, of each record that has several

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        lines, start = self.lines, self.header.start
        # A quote that is still open at the end of the file swallows the extra, empty line.
        source = chain(islice(lines, start, None), ["\n"])
        reader = csv.reader(source, delimiter=self.header.separator, skipinitialspace=self._must_skip_spaces())
        done = start
        try:
            for cells in reader:
                end = start + reader.line_num
                if end - done > 1:
                    if end > len(lines) or self._has_run_away(cells):
                        break
                    self.spanning.append(range(done, end))
                if done > start and cells:
                    yield done + 1, cells
                done = end
        except csv.Error:
            pass
        yield from self._line_by_line(done)

    def _must_skip_spaces(self) -> bool:
        """Spaces are skipped only if they would hide a quote; otherwise they stay in the text as typed."""
        separator = self.header.separator
        padded = re.compile(f'(?:^|{re.escape(separator)}) +"(?!")')
        body = islice(self.lines, self.header.start, None)
        skip = separator == " " or any(padded.search(line) for line in body if ' "' in line)
        if skip:
            self.table.log.warn("spaces", None, "spaces before cells were ignored")
        return skip

    def _has_run_away(self, cells: list[str]) -> bool:
        key_cells = [trim(cells[place]) for place in self.keys if place < len(cells)]
        return len(cells) > len(self.header.cells) or any("\n" in cell or "\r" in cell for cell in key_cells)

    def _line_by_line(self, done: int) -> Iterator[tuple[int, list[str]]]:
        """Past a runaway quote, every line is a row of its own, so that later problems are still found."""
        separator, width, log = self.header.separator, len(self.header.cells), self.table.log
        for number, line in enumerate(islice(self.lines, done, None), done + 1):
            cells = first_record([line.rstrip("\r\n") + "\n"], separator)
            if not cells and line.strip():
                limit = csv.field_size_limit()
                log.add("too_large", number, f"a cell is longer than the limit of {limit:,} characters")
            elif number == done + 1 or (cells and cells[-1].endswith("\n")):
                log.add(
                    "unclosed_quote", number, f"a quote is never closed: {quote(line.rstrip())}{_escape_hint(line)}"
                )
            else:
                if cells:
                    yield number, cells
                continue
            self.table.unread.update(cell.strip('"\r\n') for cell in line.split(separator, width)[:width])

    def report_lost_rows(self, values: Mapping[int, Collection[str]]) -> None:
        """Report lines that look like rows but were not read as rows: inside a quoted cell, or above the header.

        `values` has, by place, the cells that each column was seen to hold.
        """
        log, doubts = self.table.log, []
        for span in self.spanning:
            rows = [place for place in span if self._looks_like_a_row(self.lines[place], values)]
            if len(rows) > 1 and self._is_valid_csv(span):
                doubts.append(span)
            elif len(rows) > 1:
                why = f"a quote opens here and closes on line {span[-1] + 1}, so {len(rows)} rows read as one"
                message = f"{why}: {quote(self.lines[span[0]].rstrip())}. {_STRAY_QUOTE}"
                log.add("unclosed_quote", span[0] + 1, message, len(rows) - 1)
                self.table.unread.update(cell for place in rows for cell in self._loose_cells(self.lines[place]))
        if doubts:
            where = listing(f"{span[0] + 1} to {span[-1] + 1}" for span in doubts)
            why = f"lines {where} look like rows, but a quoted cell spans them, so they were read as its text"
            log.warn("quoted_rows", doubts[0][0] + 1, f"{why}. {_STRAY_QUOTE}", everywhere=True)
        for place in range(self.header.start):
            if self._looks_like_a_row(self.lines[place], values):
                why = f"this looks like a row, but the header is below it, on line {self.header.start + 1}"
                log.add("row_above_header", place + 1, f"{why}: {quote(self.lines[place].rstrip())}")
                self.table.unread.update(self._loose_cells(self.lines[place]))

    def _is_valid_csv(self, span: range) -> bool:
        """Whether these lines are one whole record, quoted as a program would quote it."""
        text = self.lines[span.start : span.stop]
        try:
            cells = next(csv.reader(text, delimiter=self.header.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return False
        return len(cells) == len(self.header.cells)

    def _loose_cells(self, line: str) -> list[str]:
        """A line's cells, where a quote counts only if it closes within its own cell."""
        mark = re.escape(self.header.separator)
        cells = re.findall(f'(?:^|{mark})("[^"]*"(?={mark}|$)|[^{mark}]*)', line.rstrip("\r\n"))
        return [cell.strip('"') for cell in cells]

    def _looks_like_a_row(self, line: str, values: Mapping[int, Collection[str]]) -> bool:
        """Whether a line is about as wide as a row, and its cells are like those of the rows that were read."""
        cells = self._loose_cells(line)
        reaches_the_keys = len(cells) > max(self.keys, default=0)
        if not reaches_the_keys or len(cells) < len(self.header.cells) / 2:
            return False
        filled = [place for place in values if place < len(cells) and trim(cells[place])]
        if len(filled) < min(len(values), 2):  # one cell alone may be a title
            return False
        # Ids and notes differ from row to row, so a third of the cells being familiar is enough.
        familiar = [place for place in filled if _is_like_its_column(cells[place], values[place])]
        return bool(familiar) and len(familiar) >= len(filled) / 3


def _is_like_its_column(cell: str, column: Collection[str]) -> bool:
    """Whether the column holds this cell, or others of its form: numbers, or ids that differ only in digits."""
    if cell in column:
        return True
    sample = list(islice(column, 20))
    if _NUMBER.fullmatch(cell):
        return any(_NUMBER.fullmatch(other) for other in sample)
    return any(map(str.isdigit, cell)) and _id_form(cell) in map(_id_form, sample)


def _id_form(cell: str) -> str:
    return re.sub(r"[0-9a-f]+$", "", cell)


def _escape_hint(line: str) -> str:
    """Words for a line whose quotes are escaped as Spark writes them; otherwise none."""
    if '\\"' not in line:
        return ""
    return ". Its quotes are escaped with a backslash, where CSV doubles them; in Spark, write with escape='\"'"
