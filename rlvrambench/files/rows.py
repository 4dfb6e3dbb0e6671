"""The last step of reading a table: the rows under its header. Each is either read or reported."""

from rlvrambench.files.header import Header, Wanted, first_record, is_nameless, place_columns
from rlvrambench.files.records import Records, escape_hint
from rlvrambench.files.table import PADDING, SEPARATORS, Table, trim
from rlvrambench.problems import Log
from rlvrambench.text import listing, plural, quote, squash

_ABSENT = -1  # the place of a column that a later header lacks: each row gets an empty last cell


class RowReader:
    """Fills a table from the lines under its header."""

    def __init__(self, lines: list[str], header: Header, wanted: Wanted, places: dict[str, int], log: Log) -> None:
        self.lines, self.header, self.wanted = lines, header, wanted
        self.table = Table(log, {name: [] for name in places}, separator=header.separator)
        self._known = [name for name in places if name in wanted.required or name in wanted.optional]
        self._keys = [places[name] for name in wanted.required if name in places] or [0]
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
        records = Records(self.lines, self.header, table, self._keys)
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
        fix = escape_hint(text)
        if not fix and len(cells) == self._width + 1 and cells[0].isdigit() and not is_nameless(self.header.cells[0]):
            fix = ". If the first is a row name, as R's write.table adds, name its column or pass row.names=FALSE"
        fix = fix or ". Name every column, and quote cells that hold the separator"
        self.table.log.add("wide_row", line, f"{len(cells)} cells under a header of {self._width}: {quote(text)}{fix}")
        self.table.unread.update(cells[self._keys[0] : self._keys[0] + 2])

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
