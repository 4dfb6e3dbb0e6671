"""Predictions joined to a suite's queries on their ids, or every reason why they cannot be."""

import bisect
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.errors import SubmissionError
from rlvrambench.files.csv_reader import read_table
from rlvrambench.files.header import Wanted, place_columns
from rlvrambench.files.reading import STDIO, Unreadable, is_folder, read_bytes
from rlvrambench.files.table import TAKES, Table, check_unique, trim
from rlvrambench.problems import EXAMPLES, ProblemLog, Report, SubmissionLog
from rlvrambench.states import STATES, Bools, Ints
from rlvrambench.submission.answers import (
    Numbers,
    check_labels,
    check_peaks,
    check_probabilities,
    labels_from_peaks,
    wrong_order,
)
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.folder import ALL, BUNDLED
from rlvrambench.suite.queries import Queries, load_queries
from rlvrambench.text import did_you_mean, listing, plural, printable, quote, squash

LIMIT_MIB = 128

ANSWER_COLUMNS = (QUERY_ID, PREDICTED, PREDICTED_PEAK, *PROBABILITIES)

_WANTED = Wanted(
    required=(QUERY_ID, PREDICTED),
    optional=(PREDICTED_PEAK, *PROBABILITIES),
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


def suite_files(folder: Path) -> dict[str, Path]:
    """A folder's <suite>.csv files, by suite name."""
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".csv")
    return {path.stem: path for path in files if not path.name.startswith(".")}


def by_suite(given: object, suites: Collection[str]) -> dict[str, Predictions] | None:
    """The predictions of a folder of <suite>.csv, or of a mapping of suites. None if `given` answers one suite.

    A name that is one of `suites` or a bundled suite's, in any case, gets that spelling. Any other stays as it is.
    """
    known = {name.casefold(): name for name in (*BUNDLED, *suites)}
    named: Mapping[Any, Predictions]
    if isinstance(given, str | os.PathLike) and is_folder(given):
        named = suite_files(Path(given))
    elif isinstance(given, Mapping) and len(given) <= 2 * len(known) and any(name in given for name in known.values()):
        named = given  # a longer one is of query ids, even if one of those is a suite's name
    else:
        return None
    return {known.get(str(name).casefold(), str(name)): predictions for name, predictions in named.items()}


def unreadable(name: str, why: str) -> SubmissionLog:
    """The report on a path or a name that leads to no predictions."""
    log = SubmissionLog(name)
    log.add("unreadable", None, why)
    return log


def holds_none_of(suites: Iterable[str]) -> str:
    """Say that a folder has a file for none of these suites."""
    return f"this is a folder, and holds none of {listing(f'{name}.csv' for name in suites)}"


def check(
    source: Predictions, queries: Queries, track: str | None, name: str = ""
) -> tuple[Submission | None, SubmissionLog]:
    """Read predictions for `track` or, with None, for every track of which they hold any row."""
    log = SubmissionLog(name or name_of(source), "line" if isinstance(source, str | os.PathLike) else "row")
    table, numbers = _open(source, log)
    if table is None:
        return None, log
    log.n_rows = len(table.lines) + log.counts["wide_row"] + log.counts["unclosed_quote"]
    places = queries.index.find(table.columns[QUERY_ID])
    wanted = _wanted_queries(queries, track, places)
    if not _is_another_suite(table, places, queries):
        keep = (places < 0) | wanted[places]
        if not keep.all():
            log.warn("other_tracks", None, f"left out {plural(int((~keep).sum()), 'row')} of other tracks")
            table, places = table.select(np.flatnonzero(keep).tolist()), places[keep]
            numbers = {name: values[keep] for name, values in numbers.items()}
        _check_ids(table, places, queries, wanted)
    if log.counts["missing_id"] or (track is None and not wanted.all()):
        table.warn_of_joined_lines()
    given = check_labels(table) if PREDICTED in table.columns else None
    peaks, probabilities = check_peaks(table, numbers), check_probabilities(table, numbers)
    states = labels_from_peaks(table, peaks, places, queries) if given is None else given
    log.labels = Counter({state: int((states == code).sum()) for code, state in enumerate(STATES)})
    if log.counts:
        return None, log
    if probabilities is not None and (why := wrong_order(states, probabilities)):
        log.warn("probability_order", None, why, everywhere=True)

    def by_query(values: NDArray[Any], filler: object) -> NDArray[Any]:
        spread = np.full((len(queries.ids), *values.shape[1:]), filler, dtype=values.dtype)
        spread[places] = values
        return spread

    others = {
        name: by_query(numbers[name], 0) if name in numbers else by_query(np.array(cells, dtype=object), "")
        for name, cells in table.columns.items()
        if name not in ANSWER_COLUMNS
    }
    submission = Submission(
        name=log.file,
        queries=queries,
        states=by_query(states, -1),
        peaks=None if peaks is None else by_query(peaks, np.nan),
        probabilities=None if probabilities is None else by_query(probabilities, np.nan),
        others=others,
        notices=log.notices,
    )
    return submission, log


def _open(source: Predictions, log: ProblemLog) -> tuple[Table | None, Numbers]:
    """The cells as text and, of a DataFrame, the columns that are all numbers. Those have blank cells in the table."""
    if isinstance(source, str | os.PathLike):
        try:
            return read_table(read_bytes(source, LIMIT_MIB), log, _WANTED), {}
        except Unreadable as error:
            log.add(error.code, None, error.why + ("" if error.code == "too_large" else f"; {TAKES}"))
            return None, {}
    frame = _as_frame(source)
    if frame is None:
        takes = "a path, a pandas or polars DataFrame, or a mapping of query id to label"
        log.add("not_csv", None, f"expected {takes}, not {type_name(source)}")
        return None, {}
    places = place_columns([str(name) for name in frame.columns], None, _WANTED, log)
    if places is None:
        return None, {}

    cells, numbers = {}, {}
    for name, place in places.items():
        column = frame.iloc[:, place]
        typed = column.infer_objects()
        if name not in _WANTED.required and typed.dtype.kind in "fiu" and not typed.hasnans:
            cells[name], numbers[name] = [""] * len(frame), np.array(typed.tolist())
        else:
            cells[name] = [str(cell) for cell in column.tolist()]
    return Table(log, cells, list(range(1, len(frame) + 1))), numbers


def from_polars(given: Any) -> Any:
    """A polars DataFrame or Series as that of pandas. Anything else is returned as it is."""
    if type(given).__module__.partition(".")[0] != "polars":
        return given
    if hasattr(given, "to_list"):
        return pd.Series(given.to_list())
    return pd.DataFrame(given.to_dict(as_series=False)) if hasattr(given, "to_dict") else given


def type_name(given: object) -> str:
    """Such as 'str' or 'pyarrow.Table': other libraries have a DataFrame too."""
    library = type(given).__module__.partition(".")[0]
    return type(given).__name__ if library == "builtins" else f"{library}.{type(given).__name__}"


def _as_frame(given: Any) -> pd.DataFrame | None:
    """A frame with the ids as a column, from a frame or a mapping of id to label. None for anything else."""
    given = from_polars(given)
    if isinstance(given, Mapping | pd.Series):
        return pd.DataFrame(list(given.items()), columns=[QUERY_ID, PREDICTED], dtype=object)
    if not isinstance(given, pd.DataFrame):
        return None
    if squash(QUERY_ID) in {squash(str(name)) for name in given.columns}:
        return given
    if any(given.index.names):
        return given.reset_index(allow_duplicates=True)
    if given.index.nlevels == 1 and not pd.api.types.is_integer_dtype(given.index):
        return given.rename_axis(QUERY_ID).reset_index()
    return given


def _as_mask(queries: Queries, places: Ints) -> Bools:
    marked = np.zeros(len(queries.ids), dtype=bool)
    marked[places[places >= 0]] = True
    return marked


def _wanted_queries(queries: Queries, track: str | None, places: Ints) -> Bools:
    """By query: whether it must be answered. Without a track, that is every track of which any row is there."""
    if track is not None:
        return _as_mask(queries, queries.rows(track))
    present = _as_mask(queries, places)
    begun = [rows for rows in queries.by_track.values() if present[rows].any()]
    return _as_mask(queries, np.concatenate(begun) if begun else queries.rows(ALL))


def _is_another_suite(table: Table, places: Ints, queries: Queries) -> bool:
    """Whether the ids are those of another bundled suite, which is then logged as their one problem."""
    if (places >= 0).any():
        return False
    sample = table.columns[QUERY_ID][:100]
    for name in BUNDLED if sample else ():
        if (load_queries(name).index.find(sample) >= 0).mean() > 0.5:
            message = f"these are ids of the {name} suite, not {printable(queries.suite)}: pass --suite {name}"
            table.log.add("wrong_suite", table.lines[0], message)
            return True
    return False


def _check_ids(table: Table, places: Ints, queries: Queries, wanted: Bools) -> None:
    """Log repeated, unknown and missing ids. `places` has each row's query, or -1."""
    log, cells, found = table.log, table.columns[QUERY_ID], places.tolist()
    check_unique(table, cells, [place if place >= 0 else None for place in found])
    respelled = (row for row, place in enumerate(found) if place >= 0 and cells[row] != queries.ids[place])
    if (row := next(respelled, None)) is not None:
        log.warn("id_spelling", table.lines[row], f"ids like {quote(cells[row])} differ in case or spaces")

    absent = wanted & ~_as_mask(queries, places) & ~_as_mask(queries, queries.index.find(list(table.unread)))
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
