"""The files under baselines/."""

from pathlib import Path

import pandas as pd

from rlvrambench.files.writing import csv_text, spreadsheet_text
from rlvrambench.predictors.baselines import BaselineResult
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.render.document import Grid, Heading, Part, document

_COUNTS = (
    "queries",
    "correct",
    "accuracy",
    "macro_f1",
    "approved_memory_failure",
    "approved_memory_failure_settings",
)
_COSTS = ("approved_above_margin", "rejected_within_margin")


def _by_suite(results: list[BaselineResult]) -> dict[str, list[BaselineResult]]:
    suites: dict[str, list[BaselineResult]] = {}
    for result in results:
        suites.setdefault(result.suite.name, []).append(result)
    return suites


def _grid(results: list[BaselineResult]) -> Grid:
    rows = [
        [
            result.name,
            f"{summary.correct}/{summary.queries}",
            f"{summary.accuracy:.4f}",
            f"{summary.macro_f1:.4f}",
            f"{summary.approved_memory_failure} ({summary.approved_memory_failure_settings})",
            *(getattr(summary, name) for name in _COSTS),
            *(f"{track.accuracy:.3f}" for track in result.score.per_track.values()),
            BUILT_INS[result.name].label_use(result.suite),
        ]
        for result, summary in ((result, result.summary) for result in results)
    ]
    tracks = list(results[0].score.per_track)
    costs = ["failures approved (settings)", "above-margin approved", "usable rejected"]
    headers = ["baseline", "right", "accuracy", "macro-F1", *costs, *tracks, "label_use"]
    return Grid(headers, rows, "l" + "r" * (len(headers) - 2) + "l")


def baseline_report(results: list[BaselineResult]) -> list[Part]:
    """What fits a terminal: the main columns of each suite's table."""
    parts: list[Part] = []
    for name, group in _by_suite(results).items():
        rows = [[row[0], row[1], row[3], row[4]] for row in _grid(group).rows]
        parts.append(Grid([f"\n{name}", "\nright", "\nmacro-F1", "failures\napproved"], rows, "lrrr"))
    return parts


def baseline_files(results: list[BaselineResult], folder: Path) -> dict[Path, str]:
    """Each baseline's predictions, and the table as CSV and as Markdown."""
    records = [
        {
            "suite": result.suite.name,
            "name": result.name,
            **{name: getattr(result.summary, name) for name in (*_COUNTS, *_COSTS)},
            "label_use": BUILT_INS[result.name].label_use(result.suite),
            **{f"accuracy_{track}": summary.accuracy for track, summary in result.score.per_track.items()},
        }
        for result in results
    ]
    parts: list[Part] = [
        Heading("Baselines", 1),
        "Written by rlvrambench baseline-table; do not edit. Each baseline sees one task at a time. A track's "
        "column is its accuracy. These are bare scores: the leaderboard says which gaps are more than noise.",
    ]
    for name, group in _by_suite(results).items():
        parts += [Heading(f"{name} (fingerprint {group[0].suite.fingerprint})"), _grid(group)]
    methods = [[name, BUILT_INS[name].description] for name in dict.fromkeys(result.name for result in results)]
    parts += [Heading("Methods"), Grid(["baseline", "method"], methods, "ll")]
    return {
        **{folder / r.suite.name / f"{r.name}.csv": csv_text(r.predictions) for r in results},
        folder / "table.csv": spreadsheet_text(pd.DataFrame(records)),
        folder / "README.md": document(parts, "markdown"),
    }
