"""The formats of upstream's benchmark.py (protocol 1.1), for scripts that were written against it."""

import statistics
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.api import score
from rlvrambench.errors import SuiteError
from rlvrambench.files.table import Ids
from rlvrambench.scoring.summary import Summary
from rlvrambench.states import FAILURE, STATES, WITHIN, Ints
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.columns import KEY, SOURCE
from rlvrambench.suite.folder import ALL, open_folder
from rlvrambench.suite.suite import Suite
from rlvrambench.text import quote


class Rule(StrEnum):
    """The baselines that upstream has as a command."""

    source_label = "source_label"
    always_approve = "always_approve"
    always_reject = "always_reject"


def _as_typed(suite: Suite, name: str, key: str, ids: list[str]) -> list[dict[str, str]]:
    """The rows of a table that have these ids, with every cell as a string."""
    table = open_folder(suite.folder).table(name, [key])
    places = Ids(table.cells(key)).find(ids).tolist()
    return [{column: cells[place] for column, cells in table.columns.items()} for place in places]


def verify(suite: Suite, track: str) -> dict[str, Any]:
    """Check what loading the suite did not: the other listed files, and each query's cases."""
    folder = open_folder(suite.folder)
    for name in folder.manifest["files"]:
        folder.read(name)
    rows = suite.query_set.rows(track)
    if "case_id" in suite.configurations:
        cases = suite.configurations["case_id"].tolist()
        queries = _as_typed(suite, "queries.csv", "query_id", suite.query_set.ids)
        for row in rows[suite.matched[rows] >= 0].tolist():
            source, target = cases[suite.matched[row]], cases[suite.target[row]]
            stated = queries[row].get("source_case_id", source), queries[row].get("target_case_id", target)
            if source == target or stated != (source, target):
                raise SuiteError(f"query {quote(queries[row]['query_id'])} has wrong or equal cases")
    listed = folder.table("configurations.csv", [KEY])
    return {"status": "passed", "queries": len(rows), "configurations": len(listed.lines)}


def inputs(suite: Suite, track: str) -> list[dict[str, Any]]:
    """Each task of a track, with its sources' and targets' cells as they were typed."""
    settings = _as_typed(suite, "configurations.csv", KEY, suite.configurations[KEY].tolist())
    measured = _as_typed(suite, "outcomes.csv", KEY, suite.outcomes[KEY].tolist())
    outcomes = dict(zip(suite.outcomes.index, measured, strict=True))
    ids, tracks, matched = (suite.queries[name].tolist() for name in ("query_id", "track", SOURCE))
    return [
        {
            "task_id": task,
            "track": tracks[rows[0]],
            "source": [{"settings": settings[i], "measurements": outcomes[i]} for i in suite.sources_of(task)],
            "targets": [
                {
                    "query_id": ids[row],
                    "matched_source_configuration_id": matched[row],
                    "settings": settings[suite.target[row]],
                }
                for row in rows
            ],
        }
        for task, rows in suite.by_task.items()
        if track in (ALL, tracks[rows[0]])
    ]


def baseline(suite: Suite, track: str, rule: Rule) -> pd.DataFrame:
    """A rule's predictions for a track."""
    constant = {Rule.always_approve: WITHIN, Rule.always_reject: FAILURE}.get(rule)
    states = suite.source_labels if constant is None else np.full(len(suite.queries), constant)
    if states is None:
        raise SuiteError(f"source_label needs a {SOURCE} for every query")
    return Submission(rule, suite.query_set, states).to_frame().iloc[suite.query_set.rows(track)]


def evaluate(predictions: Predictions, suite: Suite, track: str) -> dict[str, Any]:
    """The scores of some predictions, under upstream's keys."""
    scored = score(predictions, suite=suite, track=track, resamples=0)
    sources = {task: suite.sources_of(task) for task in scored.per_task}

    def describe(summary: Summary, tasks: list[str]) -> dict[str, Any]:
        rows = np.concatenate([suite.by_task[task] for task in tasks])
        return _upstream_keys(suite, summary, rows, np.unique(np.concatenate([sources[task] for task in tasks])))

    per_track = {}
    for name, summary in scored.per_track.items():
        tasks = sorted(set(suite.queries["task_id"].iloc[suite.query_set.rows(name)]))
        per_track[name] = describe(summary, tasks) | {
            "tasks": len(tasks),
            "macro_task_three_state_accuracy": statistics.mean(scored.per_task[t].accuracy for t in tasks),
        }
    return {
        "protocol_version": "1.1",
        "selected_track": track,
        "rate_with_zero_denominator": None,
        "cost_scope": "Source costs count each source once per block.",
        "cost_warning": "They say what a predictor was given, not what it used or saved. Blocks share "
        "sources, so their costs cannot be summed. Declare any further runs that you measured.",
        "evaluation_warning": "The labels are public and queries share targets, so these scores are neither "
        "blind nor drawn from independent cases.",
        "overall": describe(scored.per_suite[suite.name], list(sources)),
        "per_track": per_track,
        "per_task": {task: describe(summary, [task]) for task, summary in scored.per_task.items()},
    }


def _upstream_keys(suite: Suite, summary: Summary, rows: Ints, sources: Ints) -> dict[str, Any]:
    within, above, failure = (summary.per_class[state]["support"] for state in STATES)
    approved, usable = summary.approved, summary.confusion[STATES[WITHIN]][STATES[WITHIN]]

    def ratio(top: int, bottom: int) -> float | None:
        return top / bottom if bottom else None

    def cost(column: str) -> int | None:
        total = suite.outcomes[column].to_numpy()[sources].sum() if column in suite.outcomes else np.nan
        return None if np.isnan(total) else int(total)

    return {
        "queries": summary.queries,
        "distinct_target_configurations": len(np.unique(suite.target[rows])),
        "correct_three_state": summary.correct,
        "three_state_accuracy": summary.accuracy,
        "approved": approved,
        "approved_within_margin": usable,
        "within_margin_recall": ratio(usable, within),
        "within_margin_approval_precision": ratio(usable, approved),
        "approved_memory_failure": summary.approved_memory_failure,
        "approved_above_margin": summary.approved_above_margin,
        "rejected_within_margin": summary.rejected_within_margin,
        "target_within_margin": within,
        "target_above_margin": above,
        "target_memory_failure": failure,
        "memory_failure_among_approved": ratio(summary.approved_memory_failure, approved),
        "above_margin_among_approved": ratio(summary.approved_above_margin, approved),
        "approval_rate_on_memory_failure_targets": ratio(summary.approved_memory_failure, failure),
        "approval_rate_on_above_margin_targets": ratio(summary.approved_above_margin, above),
        "rejection_rate_on_within_margin_targets": ratio(summary.rejected_within_margin, within),
        "confusion_matrix_predicted_rows_observed_columns": {
            predicted: {observed: summary.confusion[observed][predicted] for observed in STATES} for predicted in STATES
        },
        "distinct_source_configurations": len(sources),
        "eligible_source_processes": cost("eligible_processes"),
        "recorded_source_attempts": cost("recorded_attempts"),
        "macro_f1": summary.macro_f1,
    }
