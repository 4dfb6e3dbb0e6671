"""One value for each run, where several columns and a flag may claim to give it."""

import math
from dataclasses import dataclass
from typing import Any

from rlvrambench.files.table import Table, plain_name
from rlvrambench.files.values import Kind, is_blank, parse, parse_column
from rlvrambench.problems import announce
from rlvrambench.text import plural, quote

Values = list[Any]  # one for each run: a float or text, or None where it is blank


@dataclass(frozen=True)
class Claim:
    """The values that one column, or one set of keys, gives. `origin` names it in a message."""

    origin: str
    values: Values


def read_claim(table: Table, header: str, kind: Kind | None) -> Claim:
    """Read one column.

    Args:
        table: The runs. Bad cells are logged, and count as blank.
        header: The column.
        kind: What it holds; None is text.

    Returns:
        Its values.
    """
    if kind is None:
        texts = {cell: _plain_text(cell) for cell in set(table.columns[header])}
        return Claim(header, [texts[cell] for cell in table.columns[header]])
    numbers = parse_column(table, header, kind).tolist()
    return Claim(header, [None if math.isnan(number) else number for number in numbers])


def _plain_text(cell: str) -> str | None:
    text = plain_name(cell)
    return None if is_blank(text) else text


def agreed(table: Table, name: str, claims: list[Claim]) -> Values:
    """Join the claims on one name. One may fill another's blanks, but none may contradict another.

    Args:
        table: The runs. Each contradiction is logged.
        name: What is claimed.
        claims: Any number of claims.

    Returns:
        Each run's first value that is not blank.
    """
    values: Values = [None] * len(table.lines)
    origins = [""] * len(values)
    for claim in claims:
        clashes = {}
        for row, value in enumerate(claim.values):
            if values[row] is None:
                values[row], origins[row] = value, claim.origin
            elif value is not None and not _same(value, values[row]):
                first = f"{_shown(values[row])} by {quote(origins[row])}"
                clashes[row] = f"{name} is {first}, but {_shown(value)} by {quote(claim.origin)}"
        log_rows(table, "two_values", {row: f"{text}; choose one with --column" for row, text in clashes.items()})
    return values


def with_constant(table: Table, name: str, values: Values, text: str, kind: Kind | None) -> Values:
    """Apply a --set, which never overrules the file.

    Args:
        table: The runs. A flag that only contradicts them is logged.
        name: What the flag sets.
        values: What the file gives.
        text: The flag's value, which has been checked.
        kind: What it holds; None is text.

    Returns:
        The values, with the flag's where they were blank.
    """
    constant = _plain_text(text) if kind is None else parse(text, kind)
    others = sum(value is not None and not _same(value, constant) for value in values)
    if others and None not in values:
        why = f"--set {name} fills blanks only, and the file gives every run a value, {others:,} of them another"
        table.log.add("two_values", None, why)
    elif others:
        announce(f"--set {name} filled only the blanks: the file gives another value for {plural(others, 'run')}")
    return [constant if value is None else value for value in values]


def log_rows(table: Table, code: str, messages: dict[int, str]) -> None:
    """Log a problem for some rows of a table, given as a message by row."""
    if messages:
        by_row = [messages.get(row, "") for row in range(len(table.lines))]
        table.log.add_rows(code, list(messages), by_row, table.lines, by_row.__getitem__)


def _same(one: Any, other: Any) -> bool:
    return one.casefold() == other.casefold() if isinstance(one, str) else bool(one == other)


def _shown(value: Any) -> str:
    return quote(value) if isinstance(value, str) else f"{value:.15g}"
