"""Predictions joined to a suite's queries on their ids, or every reason why they cannot be."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import SubmissionError
from rlvrambench.files.header import Wanted
from rlvrambench.files.reading import STDIO, Unreadable, read_bytes
from rlvrambench.files.table import TAKES, Table
from rlvrambench.files.tables import read_table, table_from_frame
from rlvrambench.problems import Log, Report, SubmissionLog
from rlvrambench.states import STATES
from rlvrambench.submission.answers import check_labels, check_peaks, check_probabilities
from rlvrambench.submission.joining import check_ids, drop_other_tracks, is_another_suite, wanted_queries
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.queries import Queries
from rlvrambench.text import squash

LIMIT_MIB = 128

_REQUIRED, _OPTIONAL = (QUERY_ID, PREDICTED), (PREDICTED_PEAK, *PROBABILITIES)


def load_submission(source: Predictions, queries: Queries, track: str | None = ALL) -> Submission:
    """As `check`, but raises SubmissionError for predictions that are not valid."""
    submission, log = check(source, queries, track)
    if submission is None:
        raise SubmissionError(Report([log]))
    return submission


def name_of(source: Predictions) -> str:
    if isinstance(source, str | os.PathLike):
        return "<stdin>" if source == STDIO else os.fspath(source)
    return f"<{type(source).__name__}>"


def check(
    source: Predictions, queries: Queries, track: str | None, name: str = ""
) -> tuple[Submission | None, SubmissionLog]:
    """Read predictions for `track` or, with None, for every track of which they hold any row."""
    log = Log(name or name_of(source), "line" if isinstance(source, str | os.PathLike) else "row")
    findings = SubmissionLog(log)
    table = _open(source, log)
    if table is None:
        return None, findings
    findings.n_rows = len(table.lines) + log.counts["wide_row"] + log.counts["unclosed_quote"]
    places = queries.index.find(table.columns[QUERY_ID])
    wanted = wanted_queries(queries, track, places)
    foreign = is_another_suite(table, places, queries)
    if not foreign:
        table, places = drop_other_tracks(table, places, wanted)
        check_ids(table, places, queries, wanted)
    states = check_labels(table)
    findings.labels = Counter(dict(zip(STATES, np.bincount(states + 1, minlength=4)[1:].tolist(), strict=True)))
    peaks, probabilities = check_peaks(table), check_probabilities(table)
    if log.counts:
        return None, findings

    def by_query(values: Any, filler: float) -> Any:
        if values is None:
            return None
        spread = np.full((len(queries.ids), *values.shape[1:]), filler, dtype=values.dtype)
        spread[places] = values
        return spread

    columns = by_query(states, -1), by_query(peaks, np.nan), by_query(probabilities, np.nan)
    return Submission(log.file, queries, *columns), findings


def _open(source: Predictions, log: Log) -> Table | None:
    if isinstance(source, str | os.PathLike):
        try:
            return read_table(read_bytes(source, LIMIT_MIB), log, _REQUIRED, _OPTIONAL)
        except Unreadable as error:
            log.add(error.code, None, error.why + ("" if error.code == "too_large" else f"; {TAKES}"))
            return None
    if isinstance(source, Mapping | pd.Series):
        frame = pd.DataFrame(list(source.items()), columns=list(_REQUIRED), dtype=object)
    elif isinstance(source, pd.DataFrame):
        frame = source
        if squash(QUERY_ID) not in {squash(str(name)) for name in frame.columns}:
            if any(frame.index.names):
                frame = frame.reset_index(allow_duplicates=True)
            elif frame.index.nlevels == 1 and not pd.api.types.is_integer_dtype(frame.index):
                frame = frame.rename_axis(QUERY_ID).reset_index()
    else:
        log.add("not_csv", None, "expected a path, a DataFrame or a mapping of query id to label")
        return None
    return table_from_frame(frame, log, Wanted(_REQUIRED, _OPTIONAL))
