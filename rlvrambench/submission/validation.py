"""Checking submissions without scoring them."""

import os

from rlvrambench.errors import RlvrambenchError
from rlvrambench.problems import Report
from rlvrambench.submission.reading import check, name_of
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.queries import load_queries
from rlvrambench.suite.suite import Suite, SuiteLike


def validate(
    *predictions: Predictions, suite: SuiteLike = "core", track: str | None = None, strict: bool = False
) -> Report:
    """Report every problem of some predictions, without reading any of the suite's labels.

    Args:
        predictions: Each a path, a DataFrame or a mapping of query id to label.
        suite: A bundled suite's name, a suite's folder or a `Suite`.
        track: Check only this track's rows. By default every query must be answered.
        strict: Whether a warning also makes the report not `ready`.

    Returns:
        A `Report`. Problems are in it, and are not raised.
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
