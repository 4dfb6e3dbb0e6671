"""Score predictions of whether a VERL + vLLM GRPO run fits in GPU memory.

The names in `__all__` are the public API; the modules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlvrambench.version import __version__

if TYPE_CHECKING:
    from rlvrambench.api import Board, Score, compare, rank, score
    from rlvrambench.errors import PredictorError, RlvrambenchError, SubmissionError, SuiteError
    from rlvrambench.lab.advice.answer import Advice, advise
    from rlvrambench.predictors.builtin.learned import components, from_estimator
    from rlvrambench.predictors.runner import baseline, predict
    from rlvrambench.problems import Report
    from rlvrambench.ranking.comparison import Comparison
    from rlvrambench.submission.validation import validate
    from rlvrambench.suite.loading import load_suite
    from rlvrambench.suite.suite import Suite
    from rlvrambench.suite.tasks import Task

__all__ = [
    "Advice",
    "Board",
    "Comparison",
    "PredictorError",
    "Report",
    "RlvrambenchError",
    "Score",
    "SubmissionError",
    "Suite",
    "SuiteError",
    "Task",
    "__version__",
    "advise",
    "baseline",
    "compare",
    "components",
    "from_estimator",
    "load_suite",
    "predict",
    "rank",
    "score",
    "validate",
]

_HOMES = {
    "lab.advice.answer": ("Advice", "advise"),
    "api": ("Board", "Score", "compare", "rank", "score"),
    "ranking.comparison": ("Comparison",),
    "errors": ("PredictorError", "RlvrambenchError", "SubmissionError", "SuiteError"),
    "predictors.builtin.learned": ("components", "from_estimator"),
    "problems": ("Report",),
    "predictors.runner": ("baseline", "predict"),
    "submission.validation": ("validate",),
    "suite.loading": ("load_suite",),
    "suite.suite": ("Suite",),
    "suite.tasks": ("Task",),
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command is ready for Ctrl-C before pandas starts to load.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"rlvrambench.{module}"), name)
    raise AttributeError(f"module 'rlvrambench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
