"""A score taken apart: query by query, by its commonest mistakes, and by the value of a column."""

import heapq
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring.evidence import Answered
from rlvrambench.states import FAILURE, STATES, WITHIN, Ints, decode
from rlvrambench.suite.columns import CONFIG_KINDS, MEASURED_PEAK, OBSERVED, QUERY_ID, SOURCE
from rlvrambench.suite.suite import setting_ids
from rlvrambench.text import squash, unknown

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
