"""Numbers and switches as people type them. What could mean two things is refused, not guessed."""

import math
import re
from enum import Enum

import numpy as np

from rlvrambench.files.table import Table, trim
from rlvrambench.states import Floats
from rlvrambench.text import quote

# Empty cells, as R, pandas, SQL, Excel (in English and German) and nvidia-smi write them.
BLANKS = frozenset(
    {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a.", "<na>", "nan", "none", "null", "#n/a", "#nv"}
    | {"[n/a]", "[not supported]", "[not available]", "[unknown error]", "[insufficient permissions]"}
)
LARGEST = 1e15

# A spreadsheet saves TRUE and FALSE in its own language.
_TRUE = "true t yes y on 1 1.0 1,0"
_FALSE = "false f no n off 0 0.0 0,0"
_TRUE_ABROAD = "wahr ja vrai oui verdadero verdadeiro vero waar sant sann sand tosi pravda prawda igaz истина"
_FALSE_ABROAD = "falsch nein faux non falso onwaar falskt falsk usann epätosi nepravda fałsz hamis ложь"
_SWITCHES = {
    **dict.fromkeys(f"{_TRUE} {_TRUE_ABROAD}".split(), 1.0),
    **dict.fromkeys(f"{_FALSE} {_FALSE_ABROAD}".split(), 0.0),
}
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([., '_\u00a0\u202f\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", re.ASCII)


class Kind(Enum):
    """What a column holds; the value completes 'must be ...'."""

    SIZE = "a whole number, 1 or more"
    COUNT = "a whole number, 0 or more"
    NUMBER = "a number, 0 or more"
    MIB = "a number of MiB, 0 or more"
    MEASURED_MIB = "a measured number of MiB, 0 or more"  # at least 1,000, so 52,291 cannot be a decimal
    CAPACITY_MIB = "a number of MiB, 1 or more"  # likewise
    GIB = "a number of GiB, 0 or more"  # under 1,000, so 52,291 can only be a decimal
    SHARE = "a number from 0 to 1"
    SWITCH = "true or false (or yes or no, 1 or 0)"


_UNITS = {Kind.MIB: "mib", Kind.MEASURED_MIB: "mib", Kind.CAPACITY_MIB: "mib", Kind.GIB: "gib"}


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or one of the usual words for that."""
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
    lowest = 1 if kind in (Kind.SIZE, Kind.CAPACITY_MIB) else 0
    highest = 1 if kind is Kind.SHARE else LARGEST
    must_be_whole = kind in (Kind.SIZE, Kind.COUNT)
    return lowest <= value <= highest and (value.is_integer() or not must_be_whole)


def _number(cell: str, kind: Kind, separator: str) -> float:
    """A cell's number, or NaN if it is none."""
    if len(cell) > 400:
        return math.nan
    if kind is Kind.SHARE and cell.endswith("%"):
        return _as_decimal(trim(cell[:-1])) / 100
    cell = trim(cell.removesuffix(_UNITS.get(kind, "")))
    decimal, groups = _as_decimal(cell), _GROUPED.fullmatch(cell)
    if groups is None or kind in (Kind.SHARE, Kind.GIB):
        return decimal
    digits, mark, fraction = groups.groups()
    grouped = float(f"{digits.replace(mark, '')}.{fraction or 0}")
    # What is left has two readings, as 38,912 has.
    if math.isnan(decimal):
        return grouped
    if mark == "." and separator == ",":  # where points group digits, commas cannot separate cells
        return decimal
    if kind in (Kind.MEASURED_MIB, Kind.CAPACITY_MIB):
        return grouped
    if kind in (Kind.SIZE, Kind.COUNT) and not decimal.is_integer():
        return grouped
    raise ValueError(f"{quote(cell)} could mean {decimal:g} or {grouped:g}; leave out thousands separators")


def _as_decimal(cell: str) -> float:
    return float(cell.replace(",", ".")) if _PLAIN.fullmatch(cell) else math.nan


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
    """Log each blank cell of a column under `code`, with `why` at the end of its message."""
    cells = table.columns[column]
    blanks = {cell for cell in set(cells) if is_blank(cell)}
    rows = [row for row, cell in enumerate(cells) if cell in blanks]
    table.log.add_rows(code, rows, cells, table.lines, lambda row: f"{column} has no value ({quote(cells[row])}){why}")
