"""The built-in predictors' answers on a suite: bundled, or computed now."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import pandas as pd

from rlvrambench.errors import SuiteError
from rlvrambench.files.reading import BASELINES
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.runner import rounded, run
from rlvrambench.scoring.scope import Scope
from rlvrambench.scoring.score import Score
from rlvrambench.scoring.summary import Summary
from rlvrambench.submission.reading import load_submission
from rlvrambench.submission.submission import Predictions
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import Task


@dataclass(frozen=True, eq=False)
class BaselineResult:
    """One baseline's predictions for one suite, and their score."""

    suite: Suite
    name: str
    predictions: pd.DataFrame
    score: Score

    @property
    def summary(self) -> Summary:
        """The figures of the whole suite."""
        return self.score.per_suite[self.suite.name]


@lru_cache(maxsize=1)
def _tasks(suite: Suite) -> list[Task]:
    """Built once for all the baselines."""
    return list(suite.tasks())


def _compute(name: str, suite: Suite) -> pd.DataFrame:
    return rounded(run(name, _tasks(suite)))


def baseline_predictions(name: str, suite: Suite) -> Predictions:
    """A baseline's stored answers to a bundled suite, or its fresh ones to any other."""
    return BASELINES / suite.name / f"{name}.csv" if suite.bundled else _compute(name, suite)


def all_jobs(suites: Iterable[Suite]) -> list[tuple[Suite, str]]:
    """Every baseline on every one of these suites."""
    return [(suite, name) for suite in suites for name in BUILT_INS]


def score_baselines(jobs: Iterable[tuple[Suite, str]]) -> tuple[list[BaselineResult], list[str]]:
    """The results, and why any baseline was left out: a lab's suite may lack a column that it needs."""
    results, skipped = [], []
    for suite, name in jobs:
        try:
            predictions = _compute(name, suite)
        except SuiteError as error:
            skipped.append(str(error))
            continue
        submissions = {suite.name: load_submission(predictions, suite.query_set)}
        score = Score(name, Scope({suite.name: suite}), submissions, resamples=0, seed=0)
        results.append(BaselineResult(suite, name, predictions, score))
    return results, skipped
