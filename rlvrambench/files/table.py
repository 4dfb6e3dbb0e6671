"""A table's cells as they were typed, and its columns of ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import numpy as np

from rlvrambench.problems import ProblemLog
from rlvrambench.states import Ints
from rlvrambench.text import listing, quote

PADDING = " \t\r\n\u00a0\u200b\u202f\u3000\ufeff"
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
TAKES = "expected a CSV text file"


@dataclass
class Table:
    """Cells as typed, by column, with the line that each row starts on."""

    log: ProblemLog
    columns: dict[str, list[str]]
    lines: list[int] = field(default_factory=list)
    separator: str = ","
    unread: set[str] = field(default_factory=set)  # cells of the rows that were reported and left out
    joined_lines: list[tuple[int, int]] = field(default_factory=list)  # those that a quoted cell spans, first and last

    def cells(self, column: str) -> list[str]:
        """A column's cells, without the spaces around them."""
        return [cell.strip(PADDING) for cell in self.columns[column]]

    def select(self, rows: list[int]) -> "Table":
        """A table of only these rows, which logs to the same place."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def warn_of_joined_lines(self) -> None:
        """A stray quote makes one cell of several rows. Only a reader that knows which rows there are can tell."""
        if self.joined_lines:
            where = listing(f"{first} to {last}" for first, last in self.joined_lines)
            why = f"a quoted cell spans lines {where}, so they were read as its text"
            fix = 'If they are rows, remove the stray quote or write it as """"'
            self.log.warn("quoted_rows", self.joined_lines[0][0], f"{why}. {fix}", everywhere=True)


def trim(cell: str) -> str:
    """A cell without spaces around it, of any of the kinds that spreadsheets leave."""
    return cell.strip(PADDING)


def plain_name(cell: str) -> str:
    """A name in one Unicode form, with single spaces. Otherwise two that look alike would count as two."""
    return " ".join(normalize("NFKC", trim(cell)).split())


class Ids:
    """Finds ids as typed or, if that is unambiguous, in another case, padded, or after a spreadsheet's apostrophe."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._exact = {id_: place for place, id_ in enumerate(ids)}
        self._folded: dict[str, int] = {}

    def find(self, cells: Sequence[str]) -> Ints:
        """Each cell's place among the ids, or -1."""
        places = [self._exact.get(cell, -1) for cell in cells]
        if -1 in places:
            exact, folded = self._exact, self._folded or self._fold()
            places = [exact.get(cell, folded.get(cell.removeprefix("'").casefold(), -1)) for cell in map(trim, cells)]
        return np.array(places, dtype=np.int64)

    def _fold(self) -> dict[str, int]:
        for id_, place in self._exact.items():
            key = id_.removeprefix("'").casefold()
            self._folded[key] = -1 if key in self._folded else place
        return self._folded


def check_filled(table: Table, column: str) -> list[str]:
    """A column's cells. Each empty one is logged."""
    cells = table.cells(column)
    empty = [row for row, cell in enumerate(cells) if not cell]
    table.log.add_rows("empty_cell", empty, cells, table.lines, lambda _: f"{column} is empty")
    return cells


def check_unique(table: Table, cells: Sequence[str], keys: Sequence[object]) -> None:
    """Log each row whose key an earlier row has. A key of None repeats nothing."""
    if len(set(keys)) == len(keys):
        return
    first: dict[object, int] = {}
    again = [row for row, key in enumerate(keys) if key is not None and first.setdefault(key, row) != row]

    def explain(row: int) -> str:
        earlier = table.log.place(table.lines[first[keys[row]]])
        return f"{quote(cells[row])} is repeated: it is also on {earlier}; keep one"

    table.log.add_rows("repeated_id", again, cells, table.lines, explain)


def check_key(table: Table, column: str) -> list[str]:
    """A column's cells. Each empty or repeated one is logged."""
    cells = check_filled(table, column)
    check_unique(table, cells, [cell or None for cell in cells])
    return cells
