"""The one CSV reader, for files as people really save them. Each row is either read or reported."""

import csv
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from rlvrambench.files.header import Header, Wanted, find_header, first_record, place_columns
from rlvrambench.files.reading import MIB, decode_text
from rlvrambench.files.table import PADDING, SEPARATORS, TAKES, Table, trim
from rlvrambench.problems import ProblemLog
from rlvrambench.text import listing, plural, quote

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
_ABSENT = -1  # the place of a column that a later header lacks: each row gets an empty last cell
_HOW_TO_QUOTE = "Quote a cell that holds the separator, and double a quote inside it: a backslash does not escape one"


def read_table(data: bytes, log: ProblemLog, wanted: Wanted) -> Table | None:
    """Parse CSV bytes, logging their problems. None means that no row could be read."""
    lines = _split_lines(data, log)
    header = find_header(lines, wanted, log) if lines else None
    places = place_columns(header.cells, header.start + 1, wanted, log) if header else None
    if lines is None or header is None or places is None:
        return None
    if len(lines) * (max(places.values(), default=0) + 1) > MAX_CELLS:
        log.add("too_large", None, f"it has more cells than the limit of {MAX_CELLS:,}")
        return None
    if header.start:
        # A skipped line with several cells may have been a row.
        may_be_rows = any(sum(map(bool, first_record([line], header.separator))) > 2 for line in lines[: header.start])
        message = f"the header is on line {header.start + 1}; the lines above it were skipped"
        log.warn("title", 1, message, everywhere=may_be_rows)
    if lines[header.start].startswith("#") and header.cells[0]:
        log.warn("header_spelling", header.start + 1, "the # before the header was skipped")
    if header.separator != ",":
        log.warn("separator", header.start + 1, f"cells are separated by {SEPARATORS[header.separator]}, not commas")
    return _RowReader(lines, header, wanted, places, log).read()


def _split_lines(data: bytes, log: ProblemLog) -> list[str] | None:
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

    def __init__(
        self, lines: list[str], header: Header, wanted: Wanted, places: dict[str, int], log: ProblemLog
    ) -> None:
        self.lines, self.header, self.wanted, self.log = lines, header, wanted, log
        self.table = Table(log, {name: [] for name in places}, separator=header.separator)
        self._known = [name for name in places if wanted.known_name(name)]
        self._keys = [places[name] for name in wanted.required if name in places]
        self._names = {*header.cells, *places} - {""}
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
        filler = PADDING + "`" + ("-:" if self.header.separator == "|" else "")  # Markdown's fences and rules too
        short_rows = []
        for line, cells in self._records():
            if not cells[0].strip(filler) and not "".join(cells).strip(filler):
                self.log.warn("empty_row", line, "rows with only separators or spaces were skipped")
            elif not self._names.isdisjoint(cells) and self._is_header(cells):
                if not self._read_later_header(line, cells):
                    return None
            elif len(cells) > self._width and trim("".join(cells[self._width :])):
                counts = f"{len(cells)} cells under a header of {self._width}"
                self._report("wide_row", line, counts, f"Name every column, that of row names too. {_HOW_TO_QUOTE}")
            else:
                short_rows += [line] if len(cells) < self._cells_needed else []
                self._add_row(line, cells)
        if short_rows and len(short_rows) == len(self.table.lines) and self._has_another_separator(short_rows[0]):
            return None
        if short_rows:
            message = f"{plural(len(short_rows), 'row ends', 'rows end')} before the header does"
            self.log.warn(
                "short_row", short_rows[0], f"{message}; the missing cells were read as empty", everywhere=True
            )
        return self.table

    def _add_row(self, line: int, cells: list[str]) -> None:
        cells += [""] * (max(self._width - len(cells), 0) + 1)
        self.table.lines.append(line)
        for place, column, distinct in self._targets:
            cell = cells[place]
            column.append(distinct.setdefault(cell, cell))

    def _report(self, code: str, line: int, fault: str, fix: str) -> None:
        text = self.lines[line - 1].rstrip()
        self.log.add(code, line, f"{fault}: {quote(text)}. {fix}")
        self.table.unread.update(cell.strip('"') for cell in text.split(self.header.separator, self._width))

    def _is_header(self, cells: list[str]) -> bool:
        names_required = self.wanted.required and set(self.wanted.required) <= set(map(self.wanted.known_name, cells))
        return bool(names_required) or self.wanted.count_known(cells) > max(len(self._known) / 2, 1)

    def _read_later_header(self, line: int, cells: list[str]) -> bool:
        """Where files were joined, the rows that follow are read by their own header, if it has our columns."""
        cells = [cells[0].lstrip("# "), *cells[1:]]
        places = place_columns(cells, line, self.wanted, ProblemLog(self.log.file)) or {}
        lost = [name for name in self._known if name not in places]
        added = [name for name in places if name not in self.table.columns]
        # A reader that takes every column under its own name must not lose a new one either.
        needed = [name for name in added if self.wanted.recognises or self.wanted.known_name(name)]
        if lost or needed:
            change = f"lacks or repeats {listing(lost)}" if lost else f"adds {listing(needed)}"
            self.log.add("changed_header", line, f"a second header starts here, and {change}; give all rows one header")
            return False
        if places == self._places:
            self.log.warn("repeated_header", line, "the header occurs again, and was skipped")
        else:
            left_out = f", without its {listing(added)}" if added else ""
            message = f"a second header has its columns in another order; the rows under it were read by it{left_out}"
            self.log.warn("reordered_header", line, message, everywhere=True)
        self._follow(cells, places)
        return True

    def _has_another_separator(self, line: int) -> bool:
        """Rows that are all short, since they use another separator than their header, are one problem."""
        text, separator = self.lines[line - 1], self.header.separator
        other = next((mark for mark in SEPARATORS if mark in trim(text) and separator not in text), None)
        if other:
            fault = f"the header is separated by {SEPARATORS[separator]}, but the rows by {SEPARATORS[other]}"
            self._report("wrong_separator", line, fault, "Use one separator")
        return other is not None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The records under the header, each with the number of its first line."""
        lines, start, separator = self.lines, self.header.start, self.header.separator
        # A quote that is still open at the end of the file swallows the extra, empty line.
        source = chain(islice(lines, start, None), ["\n"])
        reader, done = csv.reader(source, delimiter=separator, skipinitialspace=self._must_skip_spaces()), start
        with suppress(csv.Error):
            for cells in reader:
                end = start + reader.line_num
                if end - done > 1 and (end > len(lines) or self._has_run_away(cells)):
                    break
                if end - done > 1 and any(separator in cell and len(cell.splitlines()) > 1 for cell in cells):
                    self.table.joined_lines.append((done + 1, end))
                if done > start and cells:
                    yield done + 1, cells
                done = end
        # Past a runaway quote, every line is a row of its own, so that later problems are still found.
        for number, line in enumerate(islice(lines, done, None), done + 1):
            cells = first_record([line.rstrip("\r\n") + "\n"], separator)
            if not cells and line.strip():
                self._report("too_large", number, f"a cell is past {csv.field_size_limit():,} characters", "Shorten it")
            elif number == done + 1 or (cells and cells[-1].endswith("\n")):
                self._report("unclosed_quote", number, "a quote is never closed", _HOW_TO_QUOTE)
            elif cells:
                yield number, cells

    def _must_skip_spaces(self) -> bool:
        """Spaces are skipped only if they would hide a quote; otherwise they stay in the text as typed."""
        separator, header = self.header.separator, self.lines[self.header.start]
        padded = re.compile(f'(?:^|{re.escape(separator)}) +"(?!")')
        body = islice(self.lines, self.header.start, None)
        skip = separator == " " or any(padded.search(line) for line in body if ' "' in line)
        if skip or any(f"{separator} {self.header.cells[place]}" in header for place in self._keys):
            self.log.warn("spaces", None, "spaces before cells were ignored")
        return skip

    def _has_run_away(self, cells: list[str]) -> bool:
        """A required column's cells never hold a line break."""
        key_cells = [trim(cells[place]) for place in self._keys if place < len(cells)]
        return len(cells) > len(self.header.cells) or any("\n" in cell or "\r" in cell for cell in key_cells)
