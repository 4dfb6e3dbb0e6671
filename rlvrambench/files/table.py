"""A table's cells, as they were typed."""

from dataclasses import dataclass, field
from unicodedata import normalize

from rlvrambench.problems import Log

PADDING = " \t\r\n\u00a0\u200b\u202f\u3000\ufeff"
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
TAKES = "expected a CSV text file"


@dataclass
class Table:
    """Cells as typed, by column, with the line that each row starts on."""

    log: Log
    columns: dict[str, list[str]]
    lines: list[int] = field(default_factory=list)
    separator: str = ","
    unread: set[str] = field(default_factory=set)  # cells of the rows that were reported and left out

    def cells(self, column: str) -> list[str]:
        """A column's cells, without the spaces around them."""
        return [cell.strip(PADDING) for cell in self.columns[column]]

    def select(self, rows: list[int]) -> "Table":
        """A table of only these rows, which logs to the same place."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return Table(self.log, columns, [self.lines[row] for row in rows], self.separator, self.unread)


def trim(cell: str) -> str:
    """A cell without spaces around it, of any of the kinds that spreadsheets leave."""
    return cell.strip(PADDING)


def plain_name(cell: str) -> str:
    """A name in one Unicode form, with single spaces. Otherwise two that look alike would count as two."""
    return " ".join(normalize("NFKC", trim(cell)).split())
