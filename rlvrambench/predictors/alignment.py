"""Which target each row of an answer is for.

An answer without query ids has two readings: by position, and by its index. They differ after `sort_values` or
`groupby`, where the index is right, and after `sources.iloc[positions]`, where the position is, since that index
only happens to look like the targets'. Nothing in one answer tells the two apart. So in that case, and no other,
the predictor is asked again with the targets in another order, and the reading that stays the same is taken.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError, RlvrambenchError
from rlvrambench.files.values import is_blank
from rlvrambench.predictors.builtin.terms import Terms
from rlvrambench.problems import announce
from rlvrambench.states import STATES, decode, state_of_peak
from rlvrambench.submission.reading import check, from_polars, type_name
from rlvrambench.suite.columns import KEY, LIMITING_STAGE, PREDICTED, PREDICTED_PEAK, QUERY_ID, SOURCE
from rlvrambench.suite.queries import Queries
from rlvrambench.suite.tasks import Task
from rlvrambench.text import listing, plural, squash

_FAR_OFF = 10**9  # added to the targets' index, so that no other frame's can look like it


@dataclass(frozen=True)
class Reply:
    """What a predictor returned, and the targets as it left them, which it may have sorted in place."""

    table: pd.DataFrame
    targets_after: pd.DataFrame


def with_query_ids(ask: Callable[[Task], Reply], task: Task, who: str, where: str) -> pd.DataFrame:
    """The predictor's answer to a task, with a column of query ids."""
    reply, ids = ask(task), task.targets[QUERY_ID].tolist()
    table = reply.table
    if squash(QUERY_ID) in {squash(str(name)) for name in table.columns}:
        return table.reset_index(drop=True)
    for level in _index_levels(table):
        if level.name == QUERY_ID or level.isin(ids).any():
            return _labelled(table, level.tolist())
    if len(table) != len(ids):
        raise PredictorError(f"{where} returned {plural(len(table), 'answer')} for {plural(len(ids), 'target')}")

    by_position, by_index = _readings(reply, task.targets)
    if by_index is None or _alike(by_position, by_index):
        return by_position
    answered_again = False
    for probe in _probes(task):
        try:
            again = ask(probe)
        except RlvrambenchError:
            continue
        if len(again.table) != len(ids):
            continue
        answered_again = True
        if any(set(level) == set(range(_FAR_OFF, _FAR_OFF + len(ids))) for level in _index_levels(again.table)):
            return by_index  # its index is the targets'
        again_by_position, again_by_index = _readings(again, probe.targets)
        if _alike(by_position, again_by_position):
            return by_position
        if _alike(by_index, again_by_position if again_by_index is None else again_by_index):
            return by_index
    fix = f"return a {QUERY_ID} column, or a plain list in the order of the targets"
    if not answered_again:
        raise PredictorError(f"{where} returned answers whose index is in another order than the targets; {fix}")
    announce(f"{who} returned answers with a shuffled index, which were read by position; to be sure, {fix}")
    return by_position


def _probes(task: Task) -> Iterator[Task]:
    """The task with each target one row further on: first with an index of its own, then with the usual one."""
    rotated = task.targets.iloc[np.roll(np.arange(len(task.targets)), 1)].reset_index(drop=True)
    yield replace(task, targets=rotated.set_axis(rotated.index + _FAR_OFF))
    yield replace(task, targets=rotated)


def _index_levels(table: pd.DataFrame) -> list["pd.Index[Any]"]:
    """Innermost first: that is where `groupby` leaves the old index."""
    return [table.index.get_level_values(level) for level in reversed(range(table.index.nlevels))]


def _labelled(table: pd.DataFrame, ids: list[Any]) -> pd.DataFrame:
    return table.reset_index(drop=True).assign(**{QUERY_ID: ids})


def _readings(reply: Reply, targets: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The answer read by position, and read by whatever suggests another order, if anything does."""
    ids = targets[QUERY_ID].tolist()
    order = next((order for order in _suggested_orders(reply, targets) if order and order != sorted(order)), None)
    return _labelled(reply.table, ids), None if order is None else _labelled(reply.table, [ids[row] for row in order])


def _suggested_orders(reply: Reply, targets: pd.DataFrame) -> Iterator[list[int] | None]:
    """For each key that the answer carries: the targets' rows that it names, if it names each once."""
    table = reply.table
    keys: list[Any] = [*_index_levels(table), *(column for name, column in table.items() if name == KEY)]
    for key in keys:
        columns = [targets[name] for name in (KEY, SOURCE, key.name) if name in targets.columns]
        for own in (targets.index, range(len(targets)), *columns):
            yield _rearrangement(list(key), list(own))
    if QUERY_ID in reply.targets_after:
        yield _rearrangement(reply.targets_after[QUERY_ID].tolist(), targets[QUERY_ID].tolist())


def _rearrangement(keys: list[Any], own: list[Any]) -> list[int] | None:
    """The place of each key in `own`, if the two hold the same values. Equal values keep their order."""
    places = defaultdict(list)
    for place in reversed(range(len(own))):
        places[own[place]].append(place)
    try:
        return [places[key].pop() for key in keys] if len(keys) == len(own) else None
    except (IndexError, TypeError):
        return None


def _alike(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Whether two readings give each query the same answer, but for noise in the last digits."""
    one, other = (table.set_index(QUERY_ID).sort_index() for table in (one, other))
    try:
        pd.testing.assert_frame_equal(one, other, check_dtype=False, rtol=1e-6)
    except AssertionError:
        return False
    return True


def as_table(answer: Any, where: str) -> pd.DataFrame:
    """The answer as a DataFrame, with whatever index it had."""
    answer = from_polars(answer)
    if isinstance(answer, Mapping):
        answer = pd.Series(list(answer.values()), index=pd.Index(list(answer), name=QUERY_ID, tupleize_cols=False))
    is_vector = isinstance(answer, np.ndarray) and answer.ndim == 1
    if is_vector or isinstance(answer, list | tuple | pd.api.extensions.ExtensionArray | pd.Index):
        answer = pd.Series(list(answer))
    if isinstance(answer, pd.Series):
        if answer.dtype.kind in "iu" and len(answer) and answer.isin(range(len(STATES))).all():
            raise PredictorError(f"{where} returned class numbers; return labels ({listing(STATES)}) or MiB")
        are_peaks = pd.api.types.is_numeric_dtype(answer) and not pd.api.types.is_bool_dtype(answer)
        answer = answer.to_frame(PREDICTED_PEAK if are_peaks else PREDICTED)
    if not isinstance(answer, pd.DataFrame):
        forms = "one label or peak per target, or a pandas or polars DataFrame"
        raise PredictorError(f"{where} returned {type_name(answer)}; return {forms}")
    if answer.columns.nlevels > 1:
        raise PredictorError(f"{where} returned columns with several levels; give each column one name")
    return answer


def has_only_peaks(table: pd.DataFrame) -> bool:
    """Whether the labels are to follow from the peaks."""
    names = {squash(str(name)) for name in table.columns}
    return squash(PREDICTED_PEAK) in names and squash(PREDICTED) not in names


def checked(table: pd.DataFrame, targets: pd.DataFrame, where: str) -> tuple[pd.DataFrame, list[str]]:
    """A table with query ids as a submission, in the order of `targets`; and the columns that were left out."""
    ids = targets[QUERY_ID].tolist()
    # Labels follow from the peaks only once those have been checked, so any label stands in until then.
    given = table.assign(**{PREDICTED: STATES[0]}) if has_only_peaks(table) else table
    submission, findings = check(given, Queries("this task", ids, ["targets"] * len(ids)), None, name=where)
    if submission is None:
        raise PredictorError(f"malformed answer from {findings.log}")
    result = submission.to_frame()
    if has_only_peaks(table):
        if submission.peaks is None:
            raise PredictorError(f"{where} returned no labels, and an empty {PREDICTED_PEAK}")
        terms = Terms(targets)
        result[PREDICTED] = decode(state_of_peak(submission.peaks, limit=terms.M, capacity=terms.C))
    if LIMITING_STAGE in submission.others:
        result[LIMITING_STAGE] = ["" if is_blank(cell) else cell for cell in submission.others[LIMITING_STAGE]]
    return result, [name for name in submission.others if name != LIMITING_STAGE]
