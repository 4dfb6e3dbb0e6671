"""Valid predictions, in the order of a suite's queries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rlvrambench.files.reading import PathLike
from rlvrambench.states import Floats, Ints, decode
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.queries import Queries

Predictions = PathLike | pd.DataFrame | Mapping[Any, Any]


@dataclass(frozen=True, eq=False)
class Submission:
    """Valid predictions, one per query of the suite. A state of -1 marks a query out of scope."""

    name: str
    queries: Queries
    states: Ints
    peaks: Floats | None = None
    probabilities: Floats | None = None  # (queries, 3)

    def covers(self, track: str) -> bool:
        return bool((self.states[self.queries.rows(track)] >= 0).all())

    def tracks(self) -> list[str]:
        return [track for track in self.queries.by_track if self.covers(track)]

    def to_frame(self) -> pd.DataFrame:
        columns: dict[str, Any] = {QUERY_ID: self.queries.ids, PREDICTED: decode(self.states)}
        if self.peaks is not None:
            columns[PREDICTED_PEAK] = self.peaks
        if self.probabilities is not None:
            columns.update(zip(PROBABILITIES, self.probabilities.T, strict=True))
        return pd.DataFrame(columns)[self.states >= 0].reset_index(drop=True)
