"""Run a predictor one task at a time, and check each answer as a submission."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError, SuiteError
from rlvrambench.files.values import is_blank
from rlvrambench.predictors.alignment import Reply, is_answer_column, query_ids
from rlvrambench.predictors.builtin.quantities import Quantities
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.loading import loaded, user_errors
from rlvrambench.problems import announce
from rlvrambench.scoring.scope import load_scope
from rlvrambench.states import STATES, decode, encode, state_of_peak
from rlvrambench.submission.answers import explain_odd_peak, odd_peaks, wrong_order, wrong_unit
from rlvrambench.submission.reading import ANSWER_COLUMNS, check, from_polars, type_name
from rlvrambench.suite.columns import LIMITING_STAGE, PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.queries import Queries
from rlvrambench.suite.suite import SuiteLike
from rlvrambench.suite.tasks import Predictor, Task
from rlvrambench.text import listing, plural, printable, squash, unknown


@overload
def predict(predictor: Any, *, suite: Literal["all"], audit: bool = False) -> dict[str, pd.DataFrame]: ...
@overload
def predict(
    predictor: Any, *, suite: SuiteLike = "core", track: str | None = None, audit: bool = False
) -> pd.DataFrame: ...
def predict(
    predictor: Any, *, suite: SuiteLike = "core", track: str | None = None, audit: bool = False
) -> pd.DataFrame | dict[str, pd.DataFrame]:
    """Run a predictor on each task of a suite.

    Args:
        predictor: A function of one `Task`, a scikit-learn estimator, a baseline's name, 'file.py:name' or
            'package.module:name'.
        suite: A bundled suite's name, a suite's folder, a `Suite`, or 'all' for every bundled suite.
        track: Run only this track's tasks.
        audit: Run it in fresh processes, and look for leaks. It must then be named by its file or module.

    Returns:
        A submission, sorted by `query_id`: `predicted_state` and, if the predictor gave them, `predicted_peak_mib`,
        the three probabilities, `limiting_stage` and any other columns of its own. For 'all', a dict of those by suite.

    Raises:
        PredictorError: It raised an exception, or gave a malformed answer, on any task; or it failed the audit.
    """
    scope = load_scope(suite, track)
    if not audit:
        answers = {name: run(predictor, each.tasks(scope.track)) for name, each in scope.suites.items()}
    elif isinstance(predictor, str):
        from rlvrambench.predictors.audit import run_audited  # which is built on this module

        tasks = {name: list(each.tasks(scope.track)) for name, each in scope.suites.items()}
        answers = run_audited(predictor, scope.suites, tasks).answers
    else:
        raise PredictorError("the audit loads a predictor afresh, so name it as 'file.py:name' or 'module:name'")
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
    """As `predict`, on any tasks, in this process."""
    name = printable(predictor if isinstance(predictor, str) else getattr(predictor, "__name__", "the predictor"))
    with loaded(predictor) as function:
        runner = _Runner(function, name)
        submission = _stacked([runner.answer(task) for task in tasks])
    is_built_in = isinstance(predictor, str) and predictor in BUILT_INS  # whose formulas are known to be in MiB
    if PREDICTED_PEAK in submission and not is_built_in and (why := _doubt_about_peaks(submission)):
        if runner.derived_labels:
            raise PredictorError(f"{name} returned no labels, and {why}")
        announce(f"{name}: {why}")
    if set(PROBABILITIES) <= set(submission) and not is_built_in:
        labels, probabilities = encode(submission[PREDICTED].tolist()), submission[list(PROBABILITIES)].to_numpy()
        if why := wrong_order(labels, probabilities):
            announce(f"{name}: {why}")
    return submission


def rounded(predictions: pd.DataFrame) -> pd.DataFrame:
    """Without the last digits, which differ from machine to machine."""
    return predictions.round({PREDICTED_PEAK: 4, **dict.fromkeys(PROBABILITIES, 6)})


def _doubt_about_peaks(submission: pd.DataFrame) -> str | None:
    """Why some or all of the peaks do not seem to be estimates in MiB."""
    peaks = submission[PREDICTED_PEAK].to_numpy()
    odd, why = np.flatnonzero(odd_peaks(peaks)), wrong_unit(peaks)
    if why or not len(odd):
        return why
    first = printable(submission[QUERY_ID][odd[0]])
    return f"for {first}, {explain_odd_peak(peaks[odd[0]])} ({plural(len(odd), 'query', 'queries')} in all)"


def _stacked(answers: list[pd.DataFrame]) -> pd.DataFrame:
    """One table of the tasks' answers. A predictor's own column is blank for any task that lacks it."""
    # As objects, so that pandas need not guess the type of a column that is all blank in some task.
    table = pd.concat([answer.astype(object) for answer in answers]).infer_objects()
    first = [name for name in (*ANSWER_COLUMNS, LIMITING_STAGE) if name in table]
    return table[[*first, *table.columns.drop(first)]].sort_values(QUERY_ID, ignore_index=True)


@dataclass
class _Runner:
    """Asks one predictor, and remembers what its answers so far were like."""

    function: Predictor
    name: str
    columns: list[str] = field(default_factory=list)
    derived_labels: bool = False

    def answer(self, task: Task) -> pd.DataFrame:
        """The checked answer to one task, in the order of its targets."""
        where = f"{self.name} on task {printable(task.task_id)}"

        def ask(task: Task) -> Reply:
            its_own = replace(task, sources=task.sources.copy(), targets=task.targets.copy())
            with user_errors(where):
                answer = self.function(its_own)
                answer = list(answer) if isinstance(answer, Iterator) else answer
            return Reply(_as_table(answer, where), its_own.targets)

        reply = ask(task)
        ids = query_ids(reply, task, ask, self.name, where)
        try:
            answer = _checked(reply.table, ids, task.targets, where)
        except SuiteError as error:
            raise SuiteError(f"cannot run {where}: {error}") from None
        self.derived_labels |= not _has(reply.table, PREDICTED)
        columns = [name for name in answer.columns if name in ANSWER_COLUMNS]
        self.columns = self.columns or columns
        if columns != self.columns:
            raise PredictorError(f"{where} returned {listing(columns)}, but on earlier tasks {listing(self.columns)}")
        return answer


def _as_table(answer: Any, where: str) -> pd.DataFrame:
    """The answer as a DataFrame, with whatever index it had."""
    answer = from_polars(answer)
    if isinstance(answer, Mapping):
        answer = pd.Series(list(answer.values()), index=pd.Index(list(answer), name=QUERY_ID, tupleize_cols=False))
    is_vector = isinstance(answer, np.ndarray) and answer.ndim == 1
    if is_vector or isinstance(answer, list | tuple | pd.api.extensions.ExtensionArray | pd.Index):
        answer = pd.Series(list(answer))
    if isinstance(answer, pd.Series):
        if answer.dtype.kind in "iu" and len(answer) and answer.isin(range(len(STATES))).all():
            raise PredictorError(f"{where} returned class numbers; return labels ({listing(STATES)}) or MiB")
        are_peaks = pd.api.types.is_numeric_dtype(answer) and not pd.api.types.is_bool_dtype(answer)
        answer = answer.to_frame(PREDICTED_PEAK if are_peaks else PREDICTED)
    if not isinstance(answer, pd.DataFrame):
        forms = "one label or peak per target, or a pandas or polars DataFrame"
        raise PredictorError(f"{where} returned {type_name(answer)}; return {forms}")
    if answer.columns.nlevels > 1:
        raise PredictorError(f"{where} returned columns with several levels; give each column one name")
    return answer


def _has(table: pd.DataFrame, column: str) -> bool:
    return squash(column) in {squash(str(name)) for name in table.columns}


def _checked(table: pd.DataFrame, row_ids: list[Any], targets: pd.DataFrame, where: str) -> pd.DataFrame:
    """A table whose rows answer the queries `row_ids`, as a submission in the order of `targets`."""
    has_only_peaks = _has(table, PREDICTED_PEAK) and not _has(table, PREDICTED)
    given = table if _has(table, QUERY_ID) else table.assign(**{QUERY_ID: row_ids})
    if has_only_peaks:  # labels follow from the peaks only once those are checked, so any label stands in until then
        given = given.assign(**{PREDICTED: STATES[0]})
    queries = Queries("this task", targets[QUERY_ID].tolist(), ["targets"] * len(targets))
    submission, log = check(given, queries, None, name=where)
    if submission is None:
        raise PredictorError(f"malformed answer from {log}")

    answer = submission.to_frame()
    if has_only_peaks:
        if submission.peaks is None:
            raise PredictorError(f"{where} returned no labels, and an empty {PREDICTED_PEAK}")
        quantities = Quantities(targets)
        answer[PREDICTED] = decode(state_of_peak(submission.peaks, limit=quantities.M, capacity=quantities.C))
    if all(map(is_answer_column, table.columns)):
        return answer
    places = queries.index.find([str(id_) for id_ in row_ids])
    return pd.concat([answer, _own_columns(table.set_axis(places).sort_index())], axis=1)


def _own_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Those beyond a submission's. One that repeats a name is told apart by its place, as in a file."""
    columns: dict[str, pd.Series[Any]] = {}
    for place, (name, column) in enumerate(table.items(), 1):
        if squash(str(name)) == squash(LIMITING_STAGE) and LIMITING_STAGE not in columns:
            columns[LIMITING_STAGE] = pd.Series(["" if is_blank(str(cell)) else str(cell) for cell in column])
        elif not is_answer_column(name):
            columns[f"{name}_{place}" if str(name) in columns else str(name)] = column
    return pd.DataFrame(columns)
