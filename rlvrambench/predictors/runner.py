"""Run a predictor one task at a time, and check each answer as a submission."""

import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError, SuiteError
from rlvrambench.files.reading import shown
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.builtin.terms import Terms
from rlvrambench.states import STATES, decode, state_of_peak
from rlvrambench.submission.reading import check
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.queries import Queries
from rlvrambench.suite.suite import SuiteLike
from rlvrambench.suite.tasks import Predictor, Task, tasks_of
from rlvrambench.text import listing, plural, printable, quote, unknown

STAGE = "limiting_stage"
_MODULE = "rlvrambench_user_predictor"


def predict(predictor: str | Predictor, *, suite: SuiteLike = "core", track: str | None = None) -> pd.DataFrame:
    """Run a function of one Task, a built-in's name or 'file.py:function', and return its submission.

    Raises PredictorError if it fails or gives a malformed answer on any task.
    """
    loaded = resolve(suite)
    return run(predictor, tasks_of(loaded, loaded.query_set.track(track)))


def run(predictor: str | Predictor, tasks: Iterable[Task]) -> pd.DataFrame:
    function = load_predictor(predictor) if isinstance(predictor, str) else predictor
    name = printable(predictor if isinstance(predictor, str) else getattr(predictor, "__name__", "the predictor"))
    answers: list[pd.DataFrame] = []
    for task in tasks:
        where = f"{name} on task {printable(task.task_id)}"
        targets = task.targets.copy()  # the predictor may reorder or change its own
        with _theirs(where):
            answer = function(task)
            answer = list(answer) if isinstance(answer, Iterator) else answer
        with _needs_columns(where):
            answers.append(_checked(answer, targets, where))
        if list(answers[-1]) != list(answers[0]):
            now, before = listing(answers[-1].columns), listing(answers[0].columns)
            raise PredictorError(f"{where} returned {now}, but on earlier tasks {before}")
    return pd.concat(answers).sort_values(QUERY_ID, ignore_index=True)


def predictor_file(spec: str) -> Path | None:
    """The file of 'file.py:function' or 'file.py'; None for a name."""
    file = spec if spec.lower().endswith(".py") else spec.rpartition(":")[0]
    return Path(file) if file else None


def load_predictor(spec: str) -> Predictor:
    path = predictor_file(spec)
    if path is None:
        if spec not in BUILT_INS:
            raise PredictorError(f"{unknown('predictor', spec, BUILT_INS)}\nFor your own, pass FILE.py:FUNCTION")
        return BUILT_INS[spec].predict
    if not path.is_file():
        raise PredictorError(f"{shown(path)} is not a file")
    # As when Python runs a script, its neighbours can be imported.
    sys.path.insert(0, str(path.resolve().parent))
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path)
    with _theirs(f"loading {shown(path)}"):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    name = "predict" if spec.lower().endswith(".py") else spec.rpartition(":")[2]
    functions: dict[str, Predictor] = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise PredictorError(f"{shown(path)} has no function {quote(name)}; it has {listing(functions) or 'none'}")
    return functions[name]


@contextmanager
def _needs_columns(where: str) -> Iterator[None]:
    try:
        yield
    except SuiteError as error:
        raise SuiteError(f"cannot run {where}: {error}") from None


@contextmanager
def _theirs(where: str) -> Iterator[None]:
    """Report an exception of the predictor's own code with its own frames, and none of the runner's."""
    with _needs_columns(where):
        try:
            yield
        except SuiteError:
            raise
        except (Exception, SystemExit) as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "contextlib"):
                frames = frames.tb_next
            lines = "".join(traceback.format_exception(type(error), error, frames)).splitlines()
            raise PredictorError("\n".join([f"{where} raised an exception:", *map(printable, lines)])) from error


def _as_frame(answer: Any, ids: list[str], where: str) -> pd.DataFrame:
    if isinstance(answer, Mapping):
        answer = pd.Series(list(answer.values()), index=pd.Index(list(answer), name=QUERY_ID))
    if isinstance(answer, list | tuple | pd.api.extensions.ExtensionArray | pd.Index) or (
        isinstance(answer, np.ndarray) and answer.ndim == 1
    ):
        answer = pd.Series(list(answer))
    if isinstance(answer, pd.Series):
        peaks = pd.api.types.is_numeric_dtype(answer) and not pd.api.types.is_bool_dtype(answer)
        if peaks and len(answer) and answer.isin(range(len(STATES))).all() and answer.dtype.kind in "iu":
            raise PredictorError(f"{where} returned class numbers; return labels ({listing(STATES)}) or MiB")
        answer = answer.to_frame(PREDICTED_PEAK if peaks else PREDICTED)
    if not isinstance(answer, pd.DataFrame):
        raise PredictorError(
            f"{where} returned {type(answer).__name__}; return one label or peak per target, or a DataFrame"
        )
    if QUERY_ID in answer:
        return answer.reset_index(drop=True)
    if answer.index.name == QUERY_ID or answer.index.isin(ids).any():
        return answer.assign(**{QUERY_ID: answer.index.tolist()}).reset_index(drop=True)
    if len(answer) != len(ids):
        raise PredictorError(f"{where} returned {plural(len(answer), 'answer')} for {plural(len(ids), 'target')}")
    return answer.assign(**{QUERY_ID: ids}).reset_index(drop=True)


def _checked(answer: Any, targets: pd.DataFrame, where: str) -> pd.DataFrame:
    ids = targets[QUERY_ID].tolist()
    frame = _as_frame(answer, ids, where)
    peaks_only = PREDICTED_PEAK in frame and PREDICTED not in frame
    queries = Queries("this task", ids, ["targets"] * len(ids))
    given = frame.assign(**{PREDICTED: STATES[0]}) if peaks_only else frame
    submission, findings = check(given, queries, None, name=where)
    if submission is None:
        raise PredictorError(f"malformed answer from {findings.log}")
    result = submission.to_frame()
    if peaks_only:
        if submission.peaks is None:
            raise PredictorError(f"{where} returned no labels, and an empty {PREDICTED_PEAK}")
        t = Terms(targets)
        result[PREDICTED] = decode(state_of_peak(submission.peaks, t.M, t.C))
    if STAGE in frame:
        places = queries.index.find([str(cell) for cell in frame[QUERY_ID]])
        result[STAGE] = frame[STAGE].to_numpy()[np.argsort(places)]
    return result


def rounded(predictions: pd.DataFrame) -> pd.DataFrame:
    """Without the last digits, which differ from machine to machine."""
    return predictions.round({PREDICTED_PEAK: 4, **dict.fromkeys(PROBABILITIES, 6)})
