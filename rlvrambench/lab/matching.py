"""A target's matched source: the most similar one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rlvrambench.states import Floats, Ints


class Matcher:
    """Compares the rows of a table of configurations, one column after another.

    Args:
        configurations: Targets and sources.
        columns: The columns to compare, the weightiest first. Those that the table lacks are skipped.
    """

    def __init__(self, configurations: pd.DataFrame, columns: Sequence[str]) -> None:
        self._columns: list[tuple[Floats, bool]] = []
        for name in (name for name in columns if name in configurations):
            column = configurations[name]
            is_text = not pd.api.types.is_numeric_dtype(column)
            values = pd.factorize(column)[0] if is_text else column.to_numpy(dtype=float, na_value=-1)
            self._columns.append((np.asarray(values, dtype=np.float64), is_text))

    def most_similar(self, row: int, candidates: Ints) -> int:
        """Keep the candidates that are nearest to `row` in each column in turn, and return the first that is left."""
        for values, is_text in self._columns:
            gaps = np.abs(values[candidates] - values[row]).round(9)
            if is_text:  # names are only equal or not
                gaps = np.sign(gaps)
            candidates = candidates[gaps == gaps.min()]
        return int(candidates[0])
