"""The last step of reading a table: the rows under its header."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from rlvrambench.files.header import first_record
from rlvrambench.files.table import PADDING, SEPARATORS, Table, trim
from rlvrambench.text import quote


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
        cells = first_record([line.rstrip("\r\n") + "\n"], separator)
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


def read_rows(
    table: Table, lines: list[str], start: int, header: list[str], places: dict[str, int], keys: list[int]
) -> None:
    log, width, key = table.log, len(header), keys[0]
    typed = first_record(lines[start : start + 5], table.separator, skip_spaces=False)
    if any(cell.startswith(" ") for place, cell in enumerate(typed) if place in keys):
        log.warn("spaces", start + 1, "spaces before cells were ignored")
    filler = PADDING + "`" + ("-:" if table.separator == "|" else "")  # Markdown's fences and rules too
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


def separator_changes(table: Table, required: Sequence[str]) -> bool:
    """Report rows that all use another separator than their header as the one problem that they are."""
    filled = [cells for cells in table.columns.values() if any(cells)]
    if len(required) < 2 or len(filled) != 1:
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
