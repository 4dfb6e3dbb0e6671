"""Run a predictor one task at a time, and check each answer as a submission."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, overload

import pandas as pd

from rlvrambench.errors import PredictorError, SuiteError
from rlvrambench.predictors.alignment import Reply, as_table, checked, has_only_peaks, with_query_ids
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.loading import loaded, user_errors
from rlvrambench.problems import announce
from rlvrambench.scoring.evidence import load_scope
from rlvrambench.submission.answers import wrong_unit
from rlvrambench.submission.reading import ANSWER_COLUMNS
from rlvrambench.suite.columns import LIMITING_STAGE, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.suite import SuiteLike
from rlvrambench.suite.tasks import Predictor, Task
from rlvrambench.text import listing, printable, unknown


@overload
def predict(predictor: Any, *, suite: Literal["all"]) -> dict[str, pd.DataFrame]: ...
@overload
def predict(predictor: Any, *, suite: SuiteLike = "core", track: str | None = None) -> pd.DataFrame: ...
def predict(
    predictor: Any, *, suite: SuiteLike = "core", track: str | None = None
) -> pd.DataFrame | dict[str, pd.DataFrame]:
    """Run a predictor on each task of a suite.

    Args:
        predictor: A function of one `Task`, a scikit-learn estimator, a baseline's name, 'file.py:name' or
            'package.module:name'.
        suite: A bundled suite's name, a suite's folder, a `Suite`, or 'all' for every bundled suite.
        track: Run only this track's tasks.

    Returns:
        A submission, sorted by `query_id`: `predicted_state` and, if the predictor gave them, `predicted_peak_mib`,
        the three probabilities and `limiting_stage`. For 'all', a dict of those by suite.

    Raises:
        PredictorError: It raised an exception, or gave a malformed answer, on any task.
    """
    scope = load_scope(suite, track)
    answers = {name: run(predictor, each.tasks(scope.track)) for name, each in scope.suites.items()}
    return answers if scope.is_overall else answers[scope.name]


def baseline(name: str) -> Predictor:
    """A built-in predictor, to call, wrap or combine with others.

    Args:
        name: Such as 'stage_model' or 'logistic'.

    Returns:
        A function of one `Task`. It returns a DataFrame with the order and index of `task.targets`, and the columns
        that `predict` gives.

    Raises:
        PredictorError: There is no baseline of this name.
    """
    if not isinstance(name, str) or name not in BUILT_INS:
        raise PredictorError(unknown("baseline", str(name), BUILT_INS))

    def predictor(task: Task) -> pd.DataFrame:
        return _Runner(BUILT_INS[name].predict, name).answer(task).set_axis(task.targets.index)

    predictor.__name__ = name
    return predictor


def run(predictor: Any, tasks: Iterable[Task]) -> pd.DataFrame:
    """As `predict`, on any tasks."""
    name = printable(predictor if isinstance(predictor, str) else getattr(predictor, "__name__", "the predictor"))
    with loaded(predictor) as function:
        runner = _Runner(function, name)
        submission = pd.concat([runner.answer(task) for task in tasks]).sort_values(QUERY_ID, ignore_index=True)
    if runner.left_out:
        kept = listing([*ANSWER_COLUMNS, LIMITING_STAGE])
        announce(f"left out these columns of {name}'s answer: {listing(runner.left_out, 6)}. It keeps {kept}")
    is_built_in = isinstance(predictor, str) and predictor in BUILT_INS  # whose formulas are known to be in MiB
    if PREDICTED_PEAK in submission and not is_built_in and (why := wrong_unit(submission[PREDICTED_PEAK].to_numpy())):
        if runner.derived_labels:
            raise PredictorError(f"{name} returned no labels, and {why}")
        announce(f"{name}: {why}")
    return submission


@dataclass
class _Runner:
    """Asks one predictor, and remembers what its answers so far were like."""

    function: Predictor
    name: str
    columns: list[str] = field(default_factory=list)
    left_out: dict[str, None] = field(default_factory=dict)  # a set, in order
    derived_labels: bool = False

    def answer(self, task: Task) -> pd.DataFrame:
        """The checked answer to one task, in the order of its targets."""
        where = f"{self.name} on task {printable(task.task_id)}"

        def ask(task: Task) -> Reply:
            its_own = replace(task, sources=task.sources.copy(), targets=task.targets.copy())
            with user_errors(where):
                answer = self.function(its_own)
                answer = list(answer) if isinstance(answer, Iterator) else answer
            return Reply(as_table(answer, where), its_own.targets)

        table = with_query_ids(ask, task, self.name, where)
        try:
            answer, left_out = checked(table, task.targets, where)
        except SuiteError as error:
            raise SuiteError(f"cannot run {where}: {error}") from None
        self.derived_labels |= has_only_peaks(table)
        self.left_out |= dict.fromkeys(left_out)
        self.columns = self.columns or list(answer.columns)
        if list(answer.columns) != self.columns:
            raise PredictorError(
                f"{where} returned {listing(answer.columns)}, but on earlier tasks {listing(self.columns)}"
            )
        return answer


def rounded(predictions: pd.DataFrame) -> pd.DataFrame:
    """Without the last digits, which differ from machine to machine."""
    return predictions.round({PREDICTED_PEAK: 4, **dict.fromkeys(PROBABILITIES, 6)})
