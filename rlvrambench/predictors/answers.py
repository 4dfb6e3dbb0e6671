"""Whatever a predictor returned, as a checked part of a submission."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError
from rlvrambench.files.values import is_blank
from rlvrambench.predictors.builtin.terms import Terms
from rlvrambench.states import STATES, decode, state_of_peak
from rlvrambench.submission.frames import from_polars, type_name
from rlvrambench.submission.reading import check
from rlvrambench.suite.columns import LIMITING_STAGE, PREDICTED, PREDICTED_PEAK, QUERY_ID
from rlvrambench.suite.queries import Queries
from rlvrambench.text import listing, squash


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
