"""The cells of a file of runs as values: reading a column, joining several that hold one thing, and filling blanks."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.files.table import Table, plain_name
from rlvrambench.files.values import Kind, is_blank, parse, parse_column
from rlvrambench.lab.importing.headers import kind_of
from rlvrambench.problems import announce
from rlvrambench.suite.columns import FULL, LORA, narrow
from rlvrambench.suite.models import bundled_models
from rlvrambench.text import plural, quote

_SPELLINGS = {"algorithm": ("GRPO", "PPO"), "adaptation": (LORA, FULL)}  # those of the bundled suites

Values = list[Any]  # one for each run: a float or text, or None where it is blank
Columns = dict[str, Values]


def read_column(table: Table, header: str, kind: Kind | None) -> Values:
    """A column's values, as text if it has no kind. A bad cell is logged, and counts as blank."""
    if kind is None:
        texts = {cell: _plain_text(cell) for cell in set(table.columns[header])}
        return [texts[cell] for cell in table.columns[header]]
    return [None if math.isnan(number) else number for number in parse_column(table, header, kind).tolist()]


def _plain_text(cell: str) -> str | None:
    """A cell's text in one Unicode form, or None if it is blank."""
    text = plain_name(cell)
    return None if is_blank(text) else text


def merge_columns(table: Table, name: str, by_header: Columns) -> Values:
    """Join the columns that hold one thing. One may fill another's blanks, and a contradiction is logged."""
    merged: Values = [None] * len(table.lines)
    taken_from = [""] * len(merged)
    for header, values in by_header.items():
        clashes = {}
        for row, value in enumerate(values):
            if merged[row] is None:
                merged[row], taken_from[row] = value, header
            elif value is not None and not _is_same(value, merged[row]):
                first = f"{_shown(merged[row])} by {quote(taken_from[row])}"
                clashes[row] = f"{name} is {first}, but {_shown(value)} by {quote(header)}; choose one with --column"
        log_rows(table, "two_values", clashes)
    return merged


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values are equal, whatever the case of their text."""
    return one.casefold() == other.casefold() if isinstance(one, str) else bool(one == other)


def _shown(value: Any) -> str:
    return quote(value) if isinstance(value, str) else f"{value:.15g}"


def log_rows(table: Table, code: str, messages: Mapping[int, str]) -> None:
    """Log a problem for some rows of a table, given as a message by row."""
    if messages:
        by_row = [messages.get(row, "") for row in range(len(table.lines))]
        table.log.add_rows(code, list(messages), by_row, table.lines, by_row.__getitem__)


def with_constant(table: Table, name: str, values: Values, text: str | None) -> Values:
    """Fill the blanks with the value of a --set, if there is one. It never overrules the file."""
    if text is None:
        return values
    kind = kind_of(name)
    constant = _plain_text(text) if kind is None else parse(text, kind)
    others = sum(value is not None and not _is_same(value, constant) for value in values)
    if others and None not in values:
        why = f"--set {name} fills blanks only, and the file gives every run a value, {others:,} of them another"
        table.log.add("two_values", None, why)
    elif others:
        announce(f"--set {name} filled only the blanks: the file gives another value for {plural(others, 'run')}")
    return [constant if value is None else value for value in values]


def typed_column(name: str, values: Values) -> pd.Series:
    """A column as a suite holds it. Text that differs only in case gets the bundled spelling, or the commonest."""
    if kind := kind_of(name):
        return pd.Series(narrow(np.array(values, dtype=np.float64), kind))
    texts = [value or "" for value in values]
    commonest_last = [text for text, _ in reversed(Counter(sorted(texts)).most_common())]
    known = bundled_models() if name == "model_id" else _SPELLINGS.get(name, ())
    spelling = {text.casefold(): text for text in (*commonest_last, *known)}
    return pd.Series([spelling[text.casefold()] for text in texts], dtype=object)
