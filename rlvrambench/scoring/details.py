"""A score, query by query: the table behind it, and its commonest mistakes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.scoring.evidence import Answered
from rlvrambench.states import FAILURE, STATES, WITHIN, decode
from rlvrambench.suite.columns import CONFIG_KINDS, MEASURED_PEAK, OBSERVED, QUERY_ID, SOURCE


def details_of(part: Answered) -> pd.DataFrame:
    """Every query, right or wrong, with its target's configuration and peak and its matched source's outcome."""
    suite, rows, evidence = part.suite, part.rows, part.evidence()
    answers = part.submission.to_frame()
    answers.insert(2, OBSERVED, decode(evidence.observed))
    answers.insert(3, "correct", evidence.observed == evidence.predicted)
    answers[MEASURED_PEAK] = evidence.measured_peak
    if evidence.peak_errors is not None:
        answers["peak_residual_mib"] = evidence.peak_errors
    configurations = suite.configurations[[name for name in CONFIG_KINDS if name in suite.configurations]]
    sides = [
        answers,
        suite.queries.drop(columns=[QUERY_ID, SOURCE]).iloc[rows],
        configurations.iloc[suite.target[rows]],
        suite.queries[[SOURCE]].iloc[rows],
        suite.outcomes[[OBSERVED, MEASURED_PEAK]].reindex(suite.matched[rows]).add_prefix("source_"),
    ]
    return pd.concat([side.reset_index(drop=True) for side in sides], axis=1)


@dataclass(frozen=True)
class Mistake:
    """Queries of one setting with the same wrong answer. `configuration` is that of the first."""

    configuration: dict[str, Any]
    observed: str
    predicted: str
    queries: int


def main_mistakes(part: Answered, limit: int = 3) -> list[Mistake]:
    """The commonest mistakes, approved failures first."""
    suite, evidence = part.suite, part.evidence()
    wrong = np.flatnonzero(evidence.observed != evidence.predicted)
    columns = (evidence.setting, evidence.observed, evidence.predicted)
    kinds = list(zip(*(column[wrong].tolist() for column in columns), strict=True))
    sizes = Counter(kinds)

    def urgency(kind: Sequence[int]) -> tuple[Any, ...]:
        _, observed, predicted = kind
        is_approved_failure = (observed, predicted) == (FAILURE, WITHIN)
        return not is_approved_failure, -sizes[tuple(kind)], kind

    mistakes = []
    for kind in sorted(sizes, key=urgency)[:limit]:
        _, observed, predicted = kind
        first_row = part.rows[wrong[kinds.index(kind)]]
        configuration = dict(suite.configurations.iloc[suite.target[first_row]])
        mistakes.append(Mistake(configuration, STATES[observed], STATES[predicted], sizes[kind]))
    return mistakes
