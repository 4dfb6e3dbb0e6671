"""A scope's queries, split by the value of one configuration column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring.evidence import Answered
from rlvrambench.text import squash, unknown

MAX_GROUPS = 1000


def find_column(parts: Sequence[Answered], typed: str) -> str:
    """The name of a column that every part's configurations have, however it was cased or spaced."""
    first, *others = (part.suite.configurations.columns for part in parts)
    names = {squash(name): name for name in first if all(name in columns for columns in others)}
    if squash(typed) not in names:
        raise RlvrambenchError(unknown("configuration column", typed, names.values()))
    return names[squash(typed)]


def split_by(parts: Sequence[Answered], column: str) -> dict[Any, list[Answered]]:
    """The queries whose targets have each value, in order of value. Blank cells come last, under None."""
    by_part = [part.suite.configurations[column].iloc[part.suite.target[part.rows]] for part in parts]
    cells = pd.concat(by_part, ignore_index=True)
    if not pd.api.types.is_numeric_dtype(cells):
        # Text in another case is the same value, as it is the same setting.
        cells = cells.groupby(cells.str.casefold()).transform("min").replace("", None)
    codes, values = pd.factorize(cells, sort=True)
    if len(values) > MAX_GROUPS:
        raise RlvrambenchError(f"{column} has {len(values):,} values, past the limit of {MAX_GROUPS:,} groups")

    ends = np.cumsum([len(part.rows) for part in parts])
    codes_by_part = np.split(codes, ends[:-1])
    groups = {}
    for code, value in [*enumerate(values.tolist()), (-1, None)]:
        chosen = [replace(part, rows=part.rows[its == code]) for part, its in zip(parts, codes_by_part, strict=True)]
        if answered := [part for part in chosen if len(part.rows)]:
            groups[value] = answered
    return groups


def value_text(value: Any) -> str:
    """A group's value as a JSON key: 2 and not 2.0, and nothing for a blank."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
