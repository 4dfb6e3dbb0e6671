"""The ids of an imported suite. Each is a hash of what it stands for, so the order of the runs changes none."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd


def make_id(kind: str, *content: Any) -> str:
    """An id such as 'task-0a1b...', from anything that JSON can hold."""
    return f"{kind}-{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}"


def plain(value: Any) -> str | float | None:
    """A cell as an id takes it: text in one case, a float, or None if it is missing."""
    if pd.isna(value):
        return None
    return value.casefold() if isinstance(value, str) else float(value)


def configuration_id(kind: str, cells: Mapping[Hashable, Any]) -> str:
    """The id of a configuration, from its identifying columns. A blank cell counts as an absent column."""
    values = {name: plain(value) for name, value in cells.items()}
    return make_id(kind, {name: value for name, value in values.items() if value not in (None, "")})
