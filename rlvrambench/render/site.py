"""The files under leaderboard/, and filling the templates of its page and its picture."""

import base64
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rlvrambench.files.writing import spreadsheet_text
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.board import Board
from rlvrambench.render.board import readme_text
from rlvrambench.render.document import shorten, span
from rlvrambench.render.page.columns import TERMS, p_key, p_text, support
from rlvrambench.render.page.views import View, line_of, main_view, views_of
from rlvrambench.render.standings import mark_note
from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.resampling import MIN_SETTINGS
from rlvrambench.states import FAILURE, Floats
from rlvrambench.suite.folder import ALL, read_manifest
from rlvrambench.suite.queries import thresholds
from rlvrambench.text import listing, plural, printable

_PHONE_LINE = 15  # the characters of a name that fit beside the figures
_MAX_POINTS = 1000  # of one suite, in the plot of peaks
_STEP_MIB = 16  # far less than a pixel of that plot
_UNKNOWN_PEAK = 0xFFFF


def board_files(board: Board, folder: Path) -> dict[Path, str]:
    """The text of each file that shows a board, by its path in `folder`. Nothing is written."""
    views = views_of(board)
    return {
        folder / "README.md": readme_text(board),
        folder / "leaderboard.csv": spreadsheet_text(board.to_frame()),
        folder / "leaderboard.json": _json_by_row(board.to_dict()) + "\n",
        folder / "index.html": page_text(board, views),
        folder / "macro_f1.svg": picture_text(board, views),
    }


def _json_by_row(value: object, indent: str = "") -> str:
    """Indented JSON in which each item of a list has one line, so that a new entry changes few of them."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        items = [f"{inner}{json.dumps(key)}: {_json_by_row(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + json.dumps(item, allow_nan=False) for item in value) + f"\n{indent}]"
    return json.dumps(value)


def page_text(board: Board, views: list[View]) -> str:
    """The text of index.html, for a board and its views."""
    main = main_view(views)
    own_suites = {name: suite for name, suite in board.suites.items() if not suite.bundled}
    return _filled(
        "index.html",
        board=board,
        views=views,
        main=main,
        profiles=_profiles(board),
        own_suites={name: line_of(read_manifest(suite.folder), "provenance") for name, suite in own_suites.items()},
        peaks={"stepMib": _STEP_MIB, "suites": [_peaks(board, name) for name in board.suites]},
    )


def picture_text(board: Board, views: list[View]) -> str:
    """The text of macro_f1.svg, for a board and its views. It shows the view that the page opens on."""
    return _filled("picture.svg", board=board, view=main_view(views), profiles=_profiles(board))


def _filled(template: str, **values: Any) -> str:
    return _templates().get_template(f"templates/{template}").render(values)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("rlvrambench.render", "page"),
        autoescape=True,
        finalize=_without_control_characters,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    for function in (listing, mark_note, p_key, p_text, plural, shorten, span, support):
        templates.filters[function.__name__] = function
    templates.filters["name_parts"] = _name_parts
    templates.globals.update(ALL=ALL, FAILURE=FAILURE, METRICS=METRICS, MIN_SETTINGS=MIN_SETTINGS, TERMS=TERMS)
    return templates


def _without_control_characters(value: object) -> object:
    """Every value that a template writes passes through here, so that none can be forgotten."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _name_parts(name: str) -> list[str]:
    """A name, cut after separators into parts that fit a phone's line where they can."""
    parts = [""]
    for word in re.split(r"(?<=[_+/])", name):
        if parts[-1] and len(parts[-1] + word) > _PHONE_LINE:
            parts.append("")
        parts[-1] += word
    return parts


def _profiles(board: Board) -> dict[str, dict[str, Any]]:
    """What the board says of each entry, its number, and whether it is ours, which a user's entry never is."""
    return {
        name: about | {"number": number, "ours": about["baseline"] and BUILT_INS[name].ours}
        for number, (name, about) in enumerate(board.entries.items())
    }


def _peaks(board: Board, name: str) -> dict[str, Any]:
    """The points of one suite that scripts/plots.js draws: an even sample of its queries, if it has too many."""
    suite = board.suites[name]
    # A failed run has no peak. It needed more than the capacity, so that is where it stands.
    _, capacity = thresholds(suite.configurations)
    measured = np.where(suite.observed == FAILURE, capacity[suite.target], suite.peaks)
    known = np.flatnonzero(~np.isnan(measured))
    points = known[np.linspace(0, len(known) - 1, min(len(known), _MAX_POINTS)).round().astype(np.int64)]

    def predicted_by(entry: str) -> str:
        submission = board.submissions[entry].get(name)
        return "" if submission is None or submission.peaks is None else _packed(submission.peaks[points])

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
        "predicted": [predicted_by(entry) for entry in board.entries],
    }


def _packed(peaks: Floats) -> str:
    """Each peak in steps, as two big-endian bytes, in Base64: under three characters, for up to about 1 TiB."""
    steps = np.where(np.isnan(peaks), _UNKNOWN_PEAK, np.clip(np.round(peaks / _STEP_MIB), 0, _UNKNOWN_PEAK - 1))
    return base64.b64encode(steps.astype(">u2").tobytes()).decode()
