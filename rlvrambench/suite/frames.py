"""A suite's tables as typed DataFrames."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.files.table import Table, plain_name
from rlvrambench.files.values import Kind, parse_column
from rlvrambench.states import Floats
from rlvrambench.suite.columns import CONFIG_KINDS, Schema


def typed_frame(table: Table, schema: Schema) -> pd.DataFrame:
    """The table with the schema's types, logging bad cells. Other columns get the type that fits."""
    columns: dict[str, Any] = {}
    for name in table.columns:
        if kind := schema.get(name):
            columns[name] = narrow(parse_column(table, name, kind), kind)
        elif name in CONFIG_KINDS:
            plain = {cell: plain_name(cell) for cell in set(table.columns[name])}
            columns[name] = np.array([plain[cell] for cell in table.columns[name]], dtype=object)
        elif name in schema or name.endswith("_id"):
            columns[name] = np.array(table.cells(name), dtype=object)
        else:
            columns[name] = _infer(table.cells(name))
    return pd.DataFrame(columns, copy=False)


def narrow(values: Floats, kind: Kind) -> Any:
    """Whole numbers as integers and switches as booleans, where no blank prevents it."""
    complete = not np.isnan(values).any()
    if kind is Kind.SWITCH:
        return values.astype(bool) if complete else pd.array(values.tolist(), dtype="boolean")
    return values.astype(np.int64) if complete and kind in (Kind.SIZE, Kind.COUNT) else values


def _infer(cells: list[str]) -> Any:
    text: NDArray[Any] = np.array(cells, dtype=object)
    codes, distinct = pd.factorize(text)
    words = [cell.casefold() for cell in distinct]
    if set(words) <= {"true", "false", ""}:
        return narrow(np.array([word == "true" if word else np.nan for word in words])[codes], Kind.SWITCH)
    try:
        return pd.to_numeric(distinct)[codes]
    except (ValueError, OverflowError):
        return text


def folded(frame: pd.DataFrame) -> pd.DataFrame:
    """Configuration columns with their text in one case, for telling which rows are the same."""
    text = [name for name in frame.columns if CONFIG_KINDS[name] is None]
    return frame.assign(**{name: frame[name].map(str.casefold) for name in text})
