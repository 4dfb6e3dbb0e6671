"""Predictions joined to a suite's queries on their ids, or every reason why they cannot be."""

import os
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlvrambench.errors import SubmissionError
from rlvrambench.files.csv_reader import read_wanted, table_from_frame
from rlvrambench.files.header import Wanted
from rlvrambench.files.reading import STDIO, Unreadable, read_bytes
from rlvrambench.files.table import TAKES, Table
from rlvrambench.problems import Log, Report, SubmissionLog
from rlvrambench.states import STATES
from rlvrambench.submission.answers import check_labels, check_peaks, check_probabilities, labels_from_peaks
from rlvrambench.submission.frames import as_frame, type_name
from rlvrambench.submission.joining import check_ids, drop_other_tracks, is_another_suite, wanted_queries
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.queries import Queries

LIMIT_MIB = 128

ANSWER_COLUMNS = (QUERY_ID, PREDICTED, PREDICTED_PEAK, *PROBABILITIES)

_WANTED = Wanted(
    required=(QUERY_ID, PREDICTED),
    optional=(PREDICTED_PEAK, *PROBABILITIES),
    extra=True,
    stand_ins={PREDICTED: PREDICTED_PEAK},
)


def load_submission(source: Predictions, queries: Queries, track: str | None = ALL) -> Submission:
    """As `check`, but raises SubmissionError for predictions that are not valid."""
    submission, log = check(source, queries, track)
    if submission is None:
        raise SubmissionError(Report([log]))
    return submission


def name_of(source: object) -> str:
    """What messages call a file, or predictions in memory."""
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
    given = check_labels(table) if PREDICTED in table.columns else None
    peaks, probabilities = check_peaks(table), check_probabilities(table)
    states = labels_from_peaks(table, peaks, places, queries) if given is None else given
    findings.labels = Counter({state: int((states == code).sum()) for code, state in enumerate(STATES)})
    if log.counts:
        return None, findings

    def by_query(values: NDArray[Any], filler: object) -> NDArray[Any]:
        spread = np.full((len(queries.ids), *values.shape[1:]), filler, dtype=values.dtype)
        spread[places] = values
        return spread

    others = {name: cells for name, cells in table.columns.items() if name not in ANSWER_COLUMNS}
    submission = Submission(
        name=log.file,
        queries=queries,
        states=by_query(states, -1),
        peaks=None if peaks is None else by_query(peaks, np.nan),
        probabilities=None if probabilities is None else by_query(probabilities, np.nan),
        others={name: by_query(np.array(cells, dtype=object), "") for name, cells in others.items()},
        notices=log.notices,
    )
    return submission, findings


def _open(source: Predictions, log: Log) -> Table | None:
    if isinstance(source, str | os.PathLike):
        try:
            return read_wanted(read_bytes(source, LIMIT_MIB), log, _WANTED)
        except Unreadable as error:
            log.add(error.code, None, error.why + ("" if error.code == "too_large" else f"; {TAKES}"))
            return None
    frame = as_frame(source)
    if frame is None:
        takes = "a path, a pandas or polars DataFrame, or a mapping of query id to label"
        log.add("not_csv", None, f"expected {takes}, not {type_name(source)}")
        return None
    return table_from_frame(frame, log, _WANTED)
