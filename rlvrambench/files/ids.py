"""Columns of ids: finding them as people type them, and checking that they are filled and unique."""

from collections.abc import Sequence

import numpy as np

from rlvrambench.files.table import Table, trim
from rlvrambench.states import Ints
from rlvrambench.text import quote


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
        earlier = f"{table.log.unit} {table.lines[first[keys[row]]]}"
        return f"{quote(cells[row])} is repeated: it is also on {earlier}; keep one"

    table.log.add_rows("repeated_id", again, cells, table.lines, explain)


def check_key(table: Table, column: str) -> list[str]:
    """A column's cells. Each empty or repeated one is logged."""
    cells = check_filled(table, column)
    check_unique(table, cells, [cell or None for cell in cells])
    return cells
