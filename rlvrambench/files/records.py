"""Lines as records of cells. A quote that runs on is reported, and never swallows a row in silence."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice

from rlvrambench.files.header import Header, first_record
from rlvrambench.files.table import Table, trim
from rlvrambench.text import quote

_NUMBER = re.compile(r"[+-]?\d[\d.,]*")


@dataclass
class Records:
    """The records under a header, each with the number of its first line.

    Attributes:
        lines: The whole file.
        header: Its header.
        table: Where problems are logged.
        keys: Places of the cells that never hold a line break.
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
                log.add("unclosed_quote", number, f"a quote is never closed: {quote(line.rstrip())}{escape_hint(line)}")
            else:
                if cells:
                    yield number, cells
                continue
            self.table.unread.update(cell.strip('"\r\n') for cell in line.split(separator, width)[:width])

    def report_lost_rows(self, values: Mapping[int, Collection[str]]) -> None:
        """Report lines that look like rows but were not read as rows: inside a quoted cell, or above the header.

        `values` has, by place, the cells that each column was seen to hold.
        """
        log = self.table.log
        for span in self.spanning:
            rows = [place for place in span if self._looks_like_a_row(self.lines[place], values)]
            if len(rows) > 1:
                why = f"a quote opens here and closes on line {span[-1] + 1}, so {len(rows)} rows read as one"
                fix = 'Remove the stray quote, or write it as """"'
                log.add(
                    "unclosed_quote", span[0] + 1, f"{why}: {quote(self.lines[span[0]].rstrip())}. {fix}", len(rows) - 1
                )
                self.table.unread.update(cell for place in rows for cell in self._loose_cells(self.lines[place]))
        for place in range(self.header.start):
            if self._looks_like_a_row(self.lines[place], values):
                why = f"this looks like a row, but the header is below it, on line {self.header.start + 1}"
                log.add("row_above_header", place + 1, f"{why}: {quote(self.lines[place].rstrip())}")
                self.table.unread.update(self._loose_cells(self.lines[place]))

    def _loose_cells(self, line: str) -> list[str]:
        """A line's cells, where a quote counts only if it closes within its own cell."""
        mark = re.escape(self.header.separator)
        cells = re.findall(f'(?:^|{mark})("[^"]*"(?={mark}|$)|[^{mark}]*)', line.rstrip("\r\n"))
        return [cell.strip('"') for cell in cells]

    def _looks_like_a_row(self, line: str, values: Mapping[int, Collection[str]]) -> bool:
        """Whether a line reaches the key columns, and enough of its cells are like others of their columns."""
        cells = self._loose_cells(line)
        if len(cells) <= max(self.keys) or len(cells) * 2 < len(self.header.cells):
            return False
        filled = [place for place in values if place < len(cells) and trim(cells[place])]
        alike = sum(_is_like_its_column(cells[place], values[place]) for place in filled)
        return len(filled) >= min(len(values), 2) and alike > 0 and alike * 3 >= len(filled)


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


def escape_hint(line: str) -> str:
    """Words for a line whose quotes are escaped as Spark writes them; otherwise none."""
    if '\\"' not in line:
        return ""
    return ". Its quotes are escaped with a backslash, where CSV doubles them; in Spark, write with escape='\"'"
