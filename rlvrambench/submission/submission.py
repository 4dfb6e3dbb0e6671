"""Valid predictions, in the order of a suite's queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from rlvrambench.files.reading import PathLike
from rlvrambench.states import Floats, Ints, decode
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.queries import Queries

Predictions = PathLike | pd.DataFrame | Mapping[Any, Any]


@dataclass(frozen=True, eq=False)
class Submission:
    """Valid predictions, one for each query of the suite."""

    name: str  # the file, or the kind of object, that they came from
    queries: Queries
    states: Ints  # each label's place in STATES; -1 marks a query out of scope
    peaks: Floats | None = None
    probabilities: Floats | None = None  # shaped (queries, 3)
    others: dict[str, NDArray[Any]] = field(default_factory=dict)  # any further columns, by name
    notices: Sequence[str] = ()  # the warnings that every command shows

    def covers(self, track: str) -> bool:
        """Whether every query of a track, or of ALL, is answered."""
        return bool((self.states[self.queries.rows(track)] >= 0).all())

    def tracks(self) -> list[str]:
        """The tracks that are answered in full."""
        return [track for track in self.queries.by_track if self.covers(track)]

    def to_frame(self) -> pd.DataFrame:
        """The answered queries as a clean table, without the further columns."""
        columns: dict[str, Any] = {QUERY_ID: self.queries.ids, PREDICTED: decode(self.states)}
        if self.peaks is not None:
            columns[PREDICTED_PEAK] = self.peaks
        if self.probabilities is not None:
            columns.update(zip(PROBABILITIES, self.probabilities.T, strict=True))
        return pd.DataFrame(columns)[self.states >= 0].reset_index(drop=True)
