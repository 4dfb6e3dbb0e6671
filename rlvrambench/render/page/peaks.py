"""Predicted and measured peaks, packed so that an entry adds under three bytes a query to the page."""

import base64
from typing import Any

import numpy as np

from rlvrambench.ranking.board import Board
from rlvrambench.states import FAILURE, Floats, Ints
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.queries import thresholds
from rlvrambench.suite.suite import Suite
from rlvrambench.text import printable

MAX_POINTS = 1000  # of one suite
STEP_MIB = 16  # far less than a pixel of the plot
_UNKNOWN = 0xFFFF


def peaks_of(board: Board) -> list[dict[str, Any]]:
    """What scripts/peak-plot.js draws.

    Args:
        board: The board.

    Returns:
        For each suite, its `name`, its `tracks` and whether the points are a `sample`. Then, for each point, its
        `track`, its observed `label` and its `measured` peak, and the `predicted` ones of each entry that has any.
    """
    return [_suite_peaks(board, name, suite) for name, suite in board.suites.items()]


def _suite_peaks(board: Board, name: str, suite: Suite) -> dict[str, Any]:
    # A failed run has no peak. It needed more than the capacity, so that is where it stands.
    _, capacity = thresholds(suite.configurations)
    measured = np.where(suite.observed == FAILURE, capacity[suite.target], suite.peaks)
    known = np.flatnonzero(~np.isnan(measured))
    points = known[np.linspace(0, len(known) - 1, min(len(known), MAX_POINTS)).round().astype(np.int64)]

    track_of = np.zeros(len(measured), dtype=np.int64)
    for number, rows in enumerate(suite.query_set.by_track.values()):
        track_of[rows] = number
    return {
        "name": printable(name),
        "tracks": [printable(track) for track in suite.query_set.by_track],
        "sample": len(points) < len(known),
        "track": track_of[points].tolist(),
        "label": suite.observed[points].tolist(),
        "measured": _packed(measured[points]),
        "predicted": [_predicted(board.submissions[entry].get(name), points) for entry in board.entries],
    }


def _predicted(submission: Submission | None, points: Ints) -> str:
    return "" if submission is None or submission.peaks is None else _packed(submission.peaks[points])


def _packed(peaks: Floats) -> str:
    """Each peak in steps, as two big-endian bytes, in Base64. The highest that fits is about 1 TiB."""
    steps = np.where(np.isnan(peaks), _UNKNOWN, np.clip(np.round(peaks / STEP_MIB), 0, _UNKNOWN - 1))
    return base64.b64encode(steps.astype(">u2").tobytes()).decode()
