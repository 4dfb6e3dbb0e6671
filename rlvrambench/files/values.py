"""Numbers and switches as people type them. What could mean two things is refused, not guessed."""

import math
import re
from enum import Enum

import numpy as np

from rlvrambench.files.table import Table, trim
from rlvrambench.states import Floats
from rlvrambench.text import quote

BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"})
LARGEST = 1e15

_SWITCHES = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "1,0"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "0,0"), 0.0),
}
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([., '_\u00a0\u202f\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", re.ASCII)


class Kind(Enum):
    """What a column holds; the value completes 'must be ...'."""

    SIZE = "a whole number, 1 or more"
    COUNT = "a whole number, 0 or more"
    MIB = "a number of MiB, 0 or more"
    SHARE = "a number from 0 to 1"
    SWITCH = "true or false (or yes or no, 1 or 0)"


def is_blank(cell: str) -> bool:
    return trim(cell).casefold() in BLANKS


def parse(text: str, kind: Kind, separator: str = ",") -> float:
    """The value of one cell: NaN if it is blank. A ValueError says what is wrong with it."""
    cell = trim(text).casefold()
    if cell in BLANKS:
        return math.nan
    value = _SWITCHES.get(cell, math.nan) if kind is Kind.SWITCH else _number(cell, kind, separator)
    if kind is Kind.SHARE and 1 < value < 1 + 1e-6:  # a probability that float arithmetic pushed over
        return 1.0
    if not _in_range(value, kind):
        raise ValueError(f"must be {kind.value}, not {quote(text)}")
    return value + 0.0  # never a negative zero


def _in_range(value: float, kind: Kind) -> bool:
    """NaN, which stands for what is no number, is in no range."""
    lowest = 1 if kind is Kind.SIZE else 0
    highest = 1 if kind is Kind.SHARE else LARGEST
    must_be_whole = kind in (Kind.SIZE, Kind.COUNT)
    return lowest <= value <= highest and (value.is_integer() or not must_be_whole)


def _number(cell: str, kind: Kind, separator: str) -> float:
    if len(cell) > 400:
        return math.nan
    scale = 1
    if kind is Kind.SHARE and cell.endswith("%"):
        cell, scale = trim(cell[:-1]), 100
    elif kind is Kind.MIB:
        cell = trim(cell.removesuffix("mib"))
    decimal = float(cell.replace(",", ".")) / scale if _PLAIN.fullmatch(cell) else math.nan
    groups = _GROUPED.fullmatch(cell)
    if groups is None or kind is Kind.SHARE:
        return decimal
    grouped = float(f"{groups[1].replace(groups[2], '')}.{groups[3] or 0}")
    if math.isnan(decimal):
        return grouped
    if groups[2] == "." and separator == ",":  # where points group digits, commas cannot separate cells
        return decimal
    if kind is not Kind.MIB and decimal % 1:
        return grouped
    raise ValueError(f"{quote(cell)} could mean {decimal:g} or {grouped:g}; leave out thousands separators")


def parse_column(table: Table, column: str, kind: Kind) -> Floats:
    """A column's values, with NaN for blank cells and for bad ones, which are logged."""
    cells = table.columns[column]
    values: dict[str, float] = {}
    faults: dict[str, str] = {}
    for cell in set(cells):
        try:
            values[cell] = parse(cell, kind, table.separator)
        except ValueError as error:
            values[cell], faults[cell] = math.nan, f"{column} {error}"
    if faults:
        rows = [row for row, cell in enumerate(cells) if cell in faults]
        code = "bad_switch" if kind is Kind.SWITCH else "bad_number"
        table.log.add_rows(code, rows, cells, table.lines, lambda row: faults[cells[row]])
    return np.array([values[cell] for cell in cells], dtype=np.float64)


def require_filled(table: Table, column: str, why: str = "", code: str = "empty_cell") -> None:
    cells = table.columns[column]
    blanks = {cell for cell in set(cells) if is_blank(cell)}
    rows = [row for row, cell in enumerate(cells) if cell in blanks]
    table.log.add_rows(code, rows, cells, table.lines, lambda row: f"{column} has no value ({quote(cells[row])}){why}")
