"""Predictions joined to a suite's queries on their ids, or every reason why they cannot be."""

import bisect
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError, SubmissionError
from rlvrambench.files.header import Wanted
from rlvrambench.files.ids import check_unique
from rlvrambench.files.reading import STDIO, PathLike, Unreadable, read_bytes
from rlvrambench.files.table import TAKES, Table, trim
from rlvrambench.files.tables import read_table, table_from_frame
from rlvrambench.files.values import Kind, parse_column, require_filled
from rlvrambench.problems import EXAMPLES, Log, Report, SubmissionLog
from rlvrambench.states import STATES, Bools, Floats, Ints, decode, encode, explain_label
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.locations import ALL, BUNDLED
from rlvrambench.suite.queries import Queries, load_queries
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import did_you_mean, listing, plural, printable, quote, squash

Predictions = PathLike | pd.DataFrame | Mapping[Any, Any]

LIMIT_MIB = 128
SUM_TOLERANCE = 0.0101  # three probabilities, each rounded to two decimals

_REQUIRED, _OPTIONAL = (QUERY_ID, PREDICTED), (PREDICTED_PEAK, *PROBABILITIES)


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


def validate(
    *predictions: Predictions, suite: SuiteLike = "core", track: str | None = None, strict: bool = False
) -> Report:
    """Check files, DataFrames or mappings of id to label. Reads only the suite's queries.csv.

    With `strict`, a warning also makes the report not `ready`.
    """
    return check_all(list(predictions), suite, track, strict)[1]


def check_all(
    predictions: list[Predictions], suite: SuiteLike, track: str | None, strict: bool
) -> tuple[list[Submission], Report]:
    """The submissions that are valid, and the report on all of them."""
    if not predictions:
        raise RlvrambenchError("there are no predictions to validate")
    queries = suite.query_set if isinstance(suite, Suite) else load_queries(suite)
    named: dict[str, Predictions] = {}
    for number, source in enumerate(predictions, 1):
        numbered = len(predictions) > 1 and not isinstance(source, str | os.PathLike)
        named[name_of(source) + (f" {number}" if numbered else "")] = source
    results = [check(source, queries, queries.track(track), name=name) for name, source in named.items()]
    return [valid for valid, _ in results if valid], Report([log for _, log in results], strict)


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
    wanted = _scope(queries, track, places)
    foreign = _is_another_suite(table, places, queries)
    if not foreign:
        table, places = _drop_other_tracks(table, places, wanted)
        _check_ids(table, places, queries, wanted)
    states = _check_labels(table)
    findings.labels = Counter(dict(zip(STATES, np.bincount(states + 1, minlength=4)[1:].tolist(), strict=True)))
    peaks, probabilities = _check_peaks(table), _check_probabilities(table)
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


def _marks(queries: Queries, places: Ints) -> Bools:
    marked = np.zeros(len(queries.ids), dtype=bool)
    marked[places[places >= 0]] = True
    return marked


def _scope(queries: Queries, track: str | None, places: Ints) -> Bools:
    if track is not None:
        return _marks(queries, queries.rows(track))
    present = _marks(queries, places)
    begun = [rows for rows in queries.by_track.values() if present[rows].any()]
    return _marks(queries, np.concatenate(begun) if begun else queries.rows(ALL))


def _is_another_suite(table: Table, places: Ints, queries: Queries) -> bool:
    if (places >= 0).any():
        return False
    sample = table.columns[QUERY_ID][:100]
    for name in BUNDLED if sample else ():
        if (load_queries(name).index.find(sample) >= 0).mean() > 0.5:
            message = f"these are ids of the {name} suite, not {printable(queries.suite)}: pass --suite {name}"
            table.log.add("wrong_suite", table.lines[0], message)
            return True
    return False


def _drop_other_tracks(table: Table, places: Ints, wanted: Bools) -> tuple[Table, Ints]:
    keep = (places < 0) | wanted[places]
    if keep.all():
        return table, places
    table.log.warn("other_tracks", None, f"left out {plural(int((~keep).sum()), 'row')} of other tracks")
    rows = np.flatnonzero(keep).tolist()
    columns = {name: [cells[row] for row in rows] for name, cells in table.columns.items()}
    lines = [table.lines[row] for row in rows]
    return Table(table.log, columns, lines, table.separator, table.unread), places[keep]


def _check_ids(table: Table, places: Ints, queries: Queries, wanted: Bools) -> None:
    log, cells, found = table.log, table.columns[QUERY_ID], places.tolist()
    check_unique(table, cells, [place if place >= 0 else None for place in found])
    respelled = (row for row, place in enumerate(found) if place >= 0 and cells[row] != queries.ids[place])
    if (row := next(respelled, None)) is not None:
        log.warn("id_spelling", table.lines[row], f"ids like {quote(cells[row])} differ in case or spaces")

    absent = wanted & ~_marks(queries, places) & ~_marks(queries, queries.index.find(list(table.unread)))
    missing = [queries.ids[place] for place in np.flatnonzero(absent).tolist()]

    def explain(row: int) -> str:
        typed = trim(cells[row])
        if not typed:
            return f"{QUERY_ID} is empty"
        # Comparing is slow, so among very many missing ids only the neighbours in sort order are tried.
        middle = bisect.bisect(missing, typed)
        near = did_you_mean(typed, missing[max(middle - 400, 0) : middle + 400], cutoff=0.85)
        return f"{quote(cells[row])} is not a query of {printable(queries.suite)}{near}"

    log.add_rows("unknown_id", np.flatnonzero(places < 0).tolist(), cells, table.lines, explain)
    if missing:
        log.add("missing_id", None, _explain_missing(missing, absent, wanted, queries), len(missing))


def _explain_missing(missing: list[str], absent: Bools, wanted: Bools, queries: Queries) -> str:
    tracks = {track: rows for track, rows in queries.by_track.items() if wanted[rows].any()}
    gaps = {track: int(absent[rows].sum()) for track, rows in tracks.items()}
    counts = listing(f"{track} {gap:,} of {len(tracks[track]):,}" for track, gap in gaps.items() if gap)
    complete = [f"--track {track}" for track, gap in gaps.items() if not gap]
    return (
        f"no prediction for {plural(len(missing), 'query', 'queries')} ({counts}): "
        + listing(missing, EXAMPLES)
        + (f". To score a complete track alone, pass {listing(complete)}" if complete else "")
    )


def _check_labels(table: Table) -> Ints:
    cells = table.columns[PREDICTED]
    states = encode(cells)
    unknown = np.flatnonzero(states < 0).tolist()
    table.log.add_rows("unknown_label", unknown, cells, table.lines, lambda row: explain_label(cells[row]))
    if not set(cells) <= set(STATES):
        row = next((row for row, cell in enumerate(cells) if cell not in STATES and states[row] >= 0), None)
        if row is not None:
            message = f"{quote(cells[row])} was read as {STATES[states[row]]}, and others likewise"
            table.log.warn("label_spelling", table.lines[row], message)
    return states


def _filled(table: Table, column: str) -> bool:
    return any(map(trim, table.columns.get(column, ())))


def _numbers(table: Table, column: str, kind: Kind) -> Floats:
    require_filled(table, column, "; fill it on every row, or leave the column out", "missing_number")
    return parse_column(table, column, kind)


def _check_peaks(table: Table) -> Floats | None:
    return _numbers(table, PREDICTED_PEAK, Kind.MIB) if _filled(table, PREDICTED_PEAK) else None


def _check_probabilities(table: Table) -> Floats | None:
    absent = [column for column in PROBABILITIES if not _filled(table, column)]
    if absent:
        if len(absent) < len(PROBABILITIES):
            table.log.add("missing_column", None, f"no {listing(absent)}: give all three probabilities or none")
        return None
    values = np.column_stack([_numbers(table, column, Kind.SHARE) for column in PROBABILITIES])
    sums = values.sum(axis=1)
    table.log.add_rows(
        "bad_probabilities",
        np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE).tolist(),
        table.columns[QUERY_ID],
        table.lines,
        lambda row: f"the probabilities sum to {sums[row]:g}, not 1",
    )
    return values
