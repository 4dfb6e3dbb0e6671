"""The files under leaderboard/, and filling the templates of its page and its picture."""

import json
import os
import re
import shlex
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rlvrambench.files.writing import spreadsheet_text
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.board import Board
from rlvrambench.render.board import best_blind, readme_text
from rlvrambench.render.document import interval_text, shorten
from rlvrambench.render.page.glossary import TERMS
from rlvrambench.render.page.table import blind_suites
from rlvrambench.render.page.views import line_of, main_view, views_of
from rlvrambench.render.standings import is_marked, mark_note, p_column
from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.resampling import MIN_SETTINGS
from rlvrambench.states import FAILURE, Floats
from rlvrambench.suite.folder import ALL, read_manifest
from rlvrambench.suite.queries import thresholds
from rlvrambench.text import listing, plural, printable

_MAX_POINTS = 1000  # of one suite, in the plot of peaks


def board_files(board: Board, folder: Path) -> dict[Path, str]:
    """The text of each file that shows a board, by its path in `folder`. Nothing is written."""
    views = views_of(board)
    own_suites = {name: suite for name, suite in board.suites.items() if not suite.bundled}
    values = {
        "board": board,
        "views": views,
        "main": main_view(views),
        "profiles": _profiles(board),
        "own_suites": {name: line_of(read_manifest(its.folder), "provenance") for name, its in own_suites.items()},
        "peaks": [_peaks(board, name) for name in board.suites],
        "in_a_clone": _is_in_a_clone(folder, board),
    }
    return {
        folder / "README.md": readme_text(board),
        folder / "leaderboard.csv": spreadsheet_text(board.to_frame()),
        folder / "leaderboard.json": _json_by_row(board.to_dict()) + "\n",
        folder / "index.html": _templates().get_template("templates/index.html").render(values),
        folder / "macro_f1.svg": _templates().get_template("templates/picture.svg").render(values),
    }


def _is_in_a_clone(folder: Path, board: Board) -> bool:
    """Whether the folder above has the files of rlvrambench's source that the page links to."""
    linked = ["README.md", "docs/tutorial.md", "docs/leaderboard.md"]
    linked += [f"data/{suite}/queries.csv" for suite in board.suites]
    above = Path(os.path.normpath(folder.absolute())).parent
    return all((above / name).is_file() for name in linked)


def _json_by_row(value: object, indent: str = "") -> str:
    """Indented JSON in which each item of a list has one line, so that a new entry changes few of them."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        items = [f"{inner}{json.dumps(key)}: {_json_by_row(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + json.dumps(item, allow_nan=False) for item in value) + f"\n{indent}]"
    return json.dumps(value)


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
    for function in (best_blind, interval_text, listing, mark_note, plural, shorten):
        templates.filters[function.__name__] = function
    templates.filters["name_parts"] = re.compile(r"(?<=[_+/])(?=.)").split
    templates.tests["marked"] = is_marked
    templates.globals.update(blind_suites=blind_suites, p_column=p_column)
    templates.globals.update(ALL=ALL, FAILURE=FAILURE, METRICS=METRICS, MIN_SETTINGS=MIN_SETTINGS, TERMS=TERMS)
    return templates


def _without_control_characters(value: object) -> object:
    """Every value that a template writes passes through here, so that none can be forgotten."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _profiles(board: Board) -> dict[str, dict[str, Any]]:
    """What the page says of each entry. A user's entry is never ours, whatever its name."""
    return {
        name: {
            **about,
            "number": number,
            "ours": about["baseline"] and BUILT_INS[name].ours,
            "rerun": shlex.join(["rlvrambench", "rerun", *_rerun_options(board, name), name]),
        }
        for number, (name, about) in enumerate(board.entries.items())
    }


def _rerun_options(board: Board, entry: str) -> list[str]:
    is_on_a_labs_suite = not all(suite.bundled for suite in board.suites.values())
    return (["--data", "SUITE_FOLDER"] if is_on_a_labs_suite else []) + (["--"] if entry.startswith("-") else [])


def _peaks(board: Board, name: str) -> dict[str, Any]:
    """The points of one suite that scripts/plots.js draws: an even sample of its queries, if it has too many."""
    suite = board.suites[name]
    # A failed run has no peak. It needed more than the capacity, so that is where it stands.
    _, capacity = thresholds(suite.configurations)
    measured = np.where(suite.observed == FAILURE, capacity[suite.target], suite.peaks)
    known = np.flatnonzero(~np.isnan(measured))
    points = known[np.linspace(0, len(known) - 1, min(len(known), _MAX_POINTS)).round().astype(np.int64)]

    def predicted_by(entry: str) -> list[int | None]:
        submission = board.submissions[entry].get(name)
        return [] if submission is None or submission.peaks is None else _whole_mib(submission.peaks[points])

    track_of = np.zeros(len(measured), dtype=np.int64)
    for number, rows in enumerate(suite.query_set.by_track.values()):
        track_of[rows] = number
    return {
        "name": printable(name),
        "tracks": [printable(track) for track in suite.query_set.by_track],
        "sample": len(points) < len(known),
        "track": track_of[points].tolist(),
        "label": suite.observed[points].tolist(),
        "measured": _whole_mib(measured[points]),
        "predicted": [predicted_by(entry) for entry in board.entries],
    }


def _whole_mib(peaks: Floats) -> list[int | None]:
    return [None if np.isnan(peak) else round(peak) for peak in peaks.tolist()]
