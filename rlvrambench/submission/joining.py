"""Which query each row answers, and what is wrong with the ids."""

import bisect

import numpy as np

from rlvrambench.files.ids import check_unique
from rlvrambench.files.table import Table, trim
from rlvrambench.problems import EXAMPLES
from rlvrambench.states import Bools, Ints
from rlvrambench.suite.columns import QUERY_ID
from rlvrambench.suite.locations import ALL, BUNDLED
from rlvrambench.suite.queries import Queries, load_queries
from rlvrambench.text import did_you_mean, listing, plural, printable, quote


def _marks(queries: Queries, places: Ints) -> Bools:
    marked = np.zeros(len(queries.ids), dtype=bool)
    marked[places[places >= 0]] = True
    return marked


def wanted_queries(queries: Queries, track: str | None, places: Ints) -> Bools:
    """By query: whether it must be answered. Without a track, that is every track of which any row is there."""
    if track is not None:
        return _marks(queries, queries.rows(track))
    present = _marks(queries, places)
    begun = [rows for rows in queries.by_track.values() if present[rows].any()]
    return _marks(queries, np.concatenate(begun) if begun else queries.rows(ALL))


def is_another_suite(table: Table, places: Ints, queries: Queries) -> bool:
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


def drop_other_tracks(table: Table, places: Ints, wanted: Bools) -> tuple[Table, Ints]:
    """The table and its places without the rows of queries that are not wanted, with a warning."""
    keep = (places < 0) | wanted[places]
    if keep.all():
        return table, places
    table.log.warn("other_tracks", None, f"left out {plural(int((~keep).sum()), 'row')} of other tracks")
    return table.select(np.flatnonzero(keep).tolist()), places[keep]


def check_ids(table: Table, places: Ints, queries: Queries, wanted: Bools) -> None:
    """Log repeated, unknown and missing ids. `places` has each row's query, or -1."""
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
