"""A score, query by query: the table behind it, and its commonest mistakes."""

import heapq
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.scoring.evidence import Answered
from rlvrambench.states import FAILURE, STATES, WITHIN, Ints, decode
from rlvrambench.suite.columns import CONFIG_KINDS, MEASURED_PEAK, OBSERVED, QUERY_ID, SOURCE
from rlvrambench.suite.setting_ids import setting_ids

_PLAIN_NUMBER = re.compile(r"(-?(0|[1-9]\d{0,14})(\.\d+)?(e[+-]?\d+)?|nan)?")


def details_of(part: Answered) -> pd.DataFrame:
    """Every query, right or wrong, with its target's configuration and peak and its matched source's outcome."""
    suite, rows, evidence = part.suite, part.rows, part.evidence()
    answers = part.submission.to_frame()  # it has only the rows in scope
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
    table = pd.concat([side.reset_index(drop=True) for side in sides], axis=1)
    table["setting_id"] = setting_ids(suite)[rows]
    for name, cells in part.submission.others.items():
        table[f"submitted_{name}" if name in table else name] = _typed(cells[rows])
    return table


def _typed(cells: NDArray[Any]) -> NDArray[Any]:
    """A column of plain numbers as numbers. Any other stays as it was typed, as a code like 007 must."""
    numbers = all(_PLAIN_NUMBER.fullmatch(cell) for cell in set(cells))
    return np.asarray(pd.to_numeric(cells, errors="coerce")) if numbers else cells


@dataclass(frozen=True)
class Mistake:
    """Queries of one setting with the same wrong answer. `configuration` is that of the first."""

    configuration: dict[str, Any]
    observed: str
    predicted: str
    queries: int


def main_mistakes(parts: Sequence[Answered], setting: Ints, limit: int = 3) -> list[Mistake]:
    """The commonest mistakes, approved failures first. `setting` numbers the queries of all parts, in order."""
    observed = np.concatenate([part.suite.observed[part.rows] for part in parts])
    predicted = np.concatenate([part.submission.states[part.rows] for part in parts])
    wrong = np.flatnonzero(observed != predicted)
    kinds = list(zip(setting[wrong].tolist(), observed[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    sizes = Counter(kinds)

    def urgency(kind: tuple[int, int, int]) -> tuple[Any, ...]:
        is_approved_failure = kind[1:] == (FAILURE, WITHIN)
        return not is_approved_failure, -sizes[kind], kind

    mistakes = []
    for kind in heapq.nsmallest(limit, sizes, key=urgency):
        first = wrong[kinds.index(kind)]
        configuration = _configuration_of(parts, first)
        mistakes.append(Mistake(configuration, STATES[observed[first]], STATES[predicted[first]], sizes[kind]))
    return mistakes


def _configuration_of(parts: Sequence[Answered], query: int) -> dict[str, Any]:
    """The target of a query, counted through all the parts."""
    for part in parts:
        if query < len(part.rows):
            break
        query -= len(part.rows)
    return dict(part.suite.configurations.iloc[part.suite.target[part.rows[query]]])
