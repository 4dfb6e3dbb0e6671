"""Checking submissions without scoring them."""

import os
from collections.abc import Mapping
from pathlib import Path

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.problems import Report, SubmissionLog, announce
from rlvrambench.submission.reading import by_suite, check, holds_none_of, name_of, unreadable
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.folder import ALL, BUNDLED, check_no_track_of_all, is_all
from rlvrambench.suite.queries import Queries, load_queries
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import listing

_Checked = tuple[Submission | None, SubmissionLog]


def validate(
    *predictions: Predictions, suite: SuiteLike | None = None, track: str | None = None, strict: bool = False
) -> Report:
    """Report every problem of some predictions, without reading any of the suite's labels.

    Args:
        predictions: Each a file, a DataFrame or a mapping of query id to label; or a folder of `<suite>.csv` or a
            mapping of suite to predictions.
        suite: A bundled suite's name, a suite's folder, a `Suite` or 'all'. By default a file answers core, and a
            folder is checked on every bundled suite that it has a file for.
        track: Check only this track's rows. By default every query must be answered.
        strict: Whether a warning also makes the report not `ready`.

    Returns:
        A `Report`. Problems are in it, and are not raised.
    """
    return check_all(list(predictions), suite, track, strict)[1]


def check_all(
    predictions: list[Predictions], suite: SuiteLike | None, track: str | None, strict: bool
) -> tuple[list[Submission], Report]:
    """The submissions that are valid, and the report on all of them."""
    if not predictions:
        raise RlvrambenchError("there are no predictions to validate")
    loaded: dict[SuiteLike, dict[str, Queries]] = {}  # each suite is read once, however many files there are
    checked: list[_Checked] = []
    for number, given in enumerate(predictions, 1):
        numbered = len(predictions) > 1 and not isinstance(given, str | os.PathLike)
        by_default = "core" if track or by_suite(given, ()) is None else ALL
        which = by_default if suite is None else suite
        if which not in loaded:
            loaded[which] = _queries_of(which, track)
        checked += _check_one(given, name_of(given) + (f" {number}" if numbered else ""), loaded[which], track)
    by_name = {log.file: (valid, log) for valid, log in checked}  # a file may have been named twice
    return [valid for valid, _ in by_name.values() if valid], Report([log for _, log in by_name.values()], strict)


def _check_one(given: Predictions, name: str, suites: dict[str, Queries], track: str | None) -> list[_Checked]:
    found = by_suite(given, suites)
    if found is None:
        # Among several suites, a file says by its name which one it answers.
        queries = suites.get(Path(name).stem.casefold(), next(iter(suites.values())))
        return [check(given, queries, queries.track(track), name)]

    if found.keys().isdisjoint(suites):
        return [(None, unreadable(name, holds_none_of(suites)))]
    if unchecked := [key for key in found if key not in suites]:
        announce(f"{shown(name)}: left out {listing(unchecked)}, since only {listing(suites)} can be checked here")
    if lacking := [key for key in suites if key not in found]:
        announce(f"{shown(name)} has no predictions for {listing(lacking)}, so it gets no overall result")
    return [
        check(found[key], queries, queries.track(track), f"{name} ({key})" if isinstance(given, Mapping) else "")
        for key, queries in suites.items()
        if key in found
    ]


def _queries_of(suite: SuiteLike, track: str | None) -> dict[str, Queries]:
    if is_all(suite):
        check_no_track_of_all(track)
        return {name: load_queries(name) for name in BUNDLED}
    queries = suite.query_set if isinstance(suite, Suite) else load_queries(suite)
    return {queries.suite: queries}
