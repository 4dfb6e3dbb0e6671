"""Which target each row of an answer is for.

An answer without query ids can be read by position, or by its index. The index is right after `sort_values` or
`groupby`. The position is right after `sources.iloc[positions]`, whose index only happens to look like the targets'.
Nothing in one answer tells the two apart. So where the readings differ, the predictor is asked again with the
targets in other orders, and the reading that gives each target the same answer every time is taken.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError, RlvrambenchError
from rlvrambench.problems import announce
from rlvrambench.submission.reading import ANSWER_COLUMNS
from rlvrambench.suite.columns import KEY, QUERY_ID, SOURCE
from rlvrambench.suite.tasks import Task
from rlvrambench.text import plural, squash

Reading = list[str]  # a query id for each row of an answer

_BY_POSITION = "position"
_BY_INDEX = "the targets' index in level"
_BY_VALUES = "values"
_BY_VALUES_BACKWARDS = "values, with equal ones backwards"

_OFFSET = 10**9  # added to the targets' index, so that no other frame's can look like it
_ANSWER_NAMES = {squash(name) for name in ANSWER_COLUMNS}


@dataclass(frozen=True)
class Reply:
    """What a predictor returned, and the targets as it left them, which it may have sorted in place."""

    table: pd.DataFrame
    targets_after: pd.DataFrame


def is_answer_column(name: object) -> bool:
    """Whether a column is one of a submission's, however it is spelled."""
    return squash(str(name)) in _ANSWER_NAMES


def rotated(task: Task) -> Task:
    """The task with each target one row further on. Answers that stay in their rows then change, unless all agree."""
    return _reordered(task, np.roll(np.arange(len(task.targets)), 1))


def _reordered(task: Task, rows: Any) -> Task:
    return replace(task, targets=task.targets.iloc[rows].reset_index(drop=True))


def query_ids(reply: Reply, task: Task, ask: Callable[[Task], Reply], who: str, where: str) -> list[Any]:
    """The query that each row of the reply answers. `ask` is called only if that is in doubt."""
    table, ids = reply.table, task.targets[QUERY_ID].tolist()
    for name, column in table.items():
        if squash(str(name)) == squash(QUERY_ID):
            return column.tolist()
    for level in _index_levels(table):
        if level.name == QUERY_ID or level.isin(ids).any():
            return level.tolist()
    if len(table) != len(ids):
        raise PredictorError(f"{where} returned {plural(len(table), 'answer')} for {plural(len(ids), 'target')}")

    readings = _readings(reply, task.targets)
    if all(reading == ids or _alike(table, reading, table, ids) for reading in readings.values()):
        return ids
    if settled := _settle(table, readings, task, ask):
        return settled

    # No reading held. Unless the predictor is random, none is right.
    fix = f"return a {QUERY_ID} column, or a plain list in the order of the targets"
    again = _ask_again(ask, task)
    if again is None or _alike(table, ids, again.table, ids) or readings.get(_BY_VALUES, ids) != ids:
        raise PredictorError(
            f"{where} returned answers whose index is in another order than the targets, "
            f"and does not say which target each is for; {fix}"
        )
    announce(f"{who} returned answers with a shuffled index, which were read by position; to be sure, {fix}")
    return ids


def _settle(table: pd.DataFrame, readings: dict[str, Reading], task: Task, ask: Callable[[Task], Reply]) -> Reading:
    """The reading that other orders of the targets bear out, or an empty one."""
    marked = replace(task, targets=task.targets.set_axis(np.arange(len(task.targets)) + _OFFSET))
    if again := _ask_again(ask, marked):
        for way in _readings(again, marked.targets):
            if way.startswith(_BY_INDEX) and way in readings:
                return readings[way]  # it hands back the targets' own index

    # A rotation shows up answers that stay in their rows; a reversal, those that swap among equal index values.
    standing = list(readings)
    for probe in (rotated(task), _reordered(task, slice(None, None, -1))):
        again = _ask_again(ask, probe)
        if again is None:
            standing = []
            break
        theirs = _readings(again, probe.targets)
        standing = [way for way in standing if way in theirs and _alike(table, readings[way], again.table, theirs[way])]
    if standing:
        return readings[standing[0]]
    values_identify = readings.get(_BY_VALUES) == readings.get(_BY_VALUES_BACKWARDS)
    return readings.get(_BY_VALUES, []) if values_identify else []


def _ask_again(ask: Callable[[Task], Reply], task: Task) -> Reply | None:
    """None if the predictor cannot answer this form of the task."""
    try:
        reply = ask(task)
    except RlvrambenchError:
        return None
    return reply if len(reply.table) == len(task.targets) else None


def _readings(reply: Reply, targets: pd.DataFrame) -> dict[str, Reading]:
    """Every way of matching the reply's rows to the targets, one to one."""
    ids = targets[QUERY_ID].tolist()
    readings = {_BY_POSITION: ids}
    keys = [column for name, column in reply.table.items() if name == KEY]
    for number, level in enumerate(_index_levels(reply.table)):
        by_row_number = _match(level, range(len(ids)), ids)
        readings[f"{_BY_INDEX} {number}"] = _match(level, targets.index, ids)
        readings[f"row numbers in level {number}"] = by_row_number
        if level.name is not None or not by_row_number:
            keys.append(level.to_series())

    # Several levels may identify a target only together.
    pairs = [pair for key in keys for pair in _same_values(key, targets)]
    if pairs:
        given, own = (list(zip(*side, strict=True)) for side in zip(*pairs, strict=True))
        readings[_BY_VALUES] = _match(given, own, ids)
        readings[_BY_VALUES_BACKWARDS] = _match(given, own[::-1], ids[::-1])

    if QUERY_ID in reply.targets_after:
        readings["sorted in place"] = _match(reply.targets_after[QUERY_ID].tolist(), ids, ids)
    return {way: reading for way, reading in readings.items() if reading}


def _index_levels(table: pd.DataFrame) -> list["pd.Index[Any]"]:
    """Innermost first: that is where `groupby` leaves the old index."""
    return [table.index.get_level_values(level) for level in reversed(range(table.index.nlevels))]


def _same_values(key: "pd.Series[Any]", targets: pd.DataFrame) -> Iterator[tuple[list[str], list[str]]]:
    """The key's values and those of the first column of the targets that has the same in any order, if one does."""
    given = list(map(repr, key.tolist()))  # as text, so that one NaN equals another
    for name in [key.name, SOURCE] if key.name in targets.columns else targets.columns:
        own = list(map(repr, targets[name].tolist()))
        if Counter(own) == Counter(given):
            yield given, own
            return


def _match(given: Iterable[Any], own: Iterable[Any], ids: list[str]) -> Reading:
    """The id of the target that has each given value, or nothing unless they pair off. Equal ones pair in order."""
    unused = defaultdict(list)
    for value, id_ in reversed(list(zip(own, ids, strict=True))):
        unused[value].append(id_)
    try:
        reading = [unused[value].pop() for value in given]
    except (IndexError, TypeError):
        return []
    return reading if len(reading) == len(ids) else []


def _alike(table: pd.DataFrame, reading: Reading, other: pd.DataFrame, other_reading: Reading) -> bool:
    """Whether two tables, so read, give each query the same answer, but for noise in the last digits."""

    def by_query(answer: pd.DataFrame, ids: Reading) -> pd.DataFrame:
        return answer.loc[:, [is_answer_column(name) for name in answer.columns]].set_axis(ids).sort_index()

    try:
        pd.testing.assert_frame_equal(
            by_query(table, reading), by_query(other, other_reading), check_dtype=False, rtol=1e-6
        )
    except AssertionError:
        return False
    return True
