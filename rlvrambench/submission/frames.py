"""Predictions that are held in memory, as a pandas DataFrame."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rlvrambench.suite.columns import PREDICTED, QUERY_ID
from rlvrambench.text import squash


def from_polars(given: Any) -> Any:
    """A polars DataFrame or Series as that of pandas. Anything else is returned as it is."""
    if type(given).__module__.partition(".")[0] != "polars":
        return given
    if hasattr(given, "to_list"):
        return pd.Series(given.to_list())
    return pd.DataFrame(given.to_dict(as_series=False)) if hasattr(given, "to_dict") else given


def type_name(given: object) -> str:
    """Such as 'str' or 'pyarrow.Table': other libraries have a DataFrame too."""
    library = type(given).__module__.partition(".")[0]
    return type(given).__name__ if library == "builtins" else f"{library}.{type(given).__name__}"


def as_frame(given: Any) -> pd.DataFrame | None:
    """A frame with the ids as a column, from a frame or a mapping of id to label. None for anything else."""
    given = from_polars(given)
    if isinstance(given, Mapping | pd.Series):
        return pd.DataFrame(list(given.items()), columns=[QUERY_ID, PREDICTED], dtype=object)
    if not isinstance(given, pd.DataFrame):
        return None
    if squash(QUERY_ID) in {squash(str(name)) for name in given.columns}:
        return given
    if any(given.index.names):
        return given.reset_index(allow_duplicates=True)
    if given.index.nlevels == 1 and not pd.api.types.is_integer_dtype(given.index):
        return given.rename_axis(QUERY_ID).reset_index()
    return given
