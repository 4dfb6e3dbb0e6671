"""The built-in predictors' answers on a suite: bundled, or computed now."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import pandas as pd

from rlvrambench.errors import SuiteError
from rlvrambench.files.bundled import BASELINES
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.runner import predict, rounded, run
from rlvrambench.scoring.score import Score, score
from rlvrambench.submission.submission import Predictions
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import tasks_of


@dataclass(frozen=True, eq=False)
class Result:
    suite: Suite
    name: str
    predictions: pd.DataFrame
    score: Score


def baseline_predictions(name: str, suite: Suite) -> Predictions:
    return BASELINES / suite.name / f"{name}.csv" if suite.bundled else rounded(predict(name, suite=suite))


def all_jobs(suites: Iterable[Suite]) -> list[tuple[Suite, str]]:
    return [(suite, name) for suite in suites for name in BUILT_INS]


def rerun(jobs: Iterable[tuple[Suite, str]]) -> tuple[list[Result], list[str]]:
    """The results, and why any baseline was left out: a lab's suite may lack a column that it needs."""
    results, skipped = [], []
    tasks = cache(lambda suite: list(tasks_of(suite)))  # no built-in changes its task, so they can share them
    for suite, name in jobs:
        try:
            predictions = rounded(run(name, tasks(suite)))
        except SuiteError as error:
            skipped.append(str(error))
        else:
            results.append(Result(suite, name, predictions, score(predictions, suite=suite, resamples=0)))
    return results, skipped
