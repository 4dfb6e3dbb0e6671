"""scikit-learn estimators as predictors. Each imports that library when it is called, which takes a second."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import PredictorError, SuiteError
from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin.quantities import Quantities, column
from rlvrambench.states import FAILURE, MIB_PER_GIB, STATES, Floats, decode, state_of_peak
from rlvrambench.suite.columns import MEASURED_PEAK, OBSERVED, PREDICTED, PREDICTED_PEAK, PROBABILITIES
from rlvrambench.suite.tasks import Predictor, Task

Features = Callable[[pd.DataFrame], Any]


def components(frame: pd.DataFrame) -> pd.DataFrame:
    """The eight memory components that RLVRAMBench published, which are `from_estimator`'s default features.

    Args:
        frame: A task's `sources` or `targets`.

    Returns:
        A row for each of the frame's, with its index. Each column is in GiB on one GPU: `shards` (the trainer's fp32
        weights), `adam`, `reservation` (vLLM's share), `vllm_weights`, `gather` (the largest part that is gathered
        whole), `activations`, `logits`, and `resident_shards` (`shards`, or 0 with parameter offload).

    Raises:
        SuiteError: The frame lacks a column that they need.
    """
    t = Quantities(frame)
    sequences_per_gpu = column(frame, "train_batch_size", np.inf) * column(frame, "rollout_n") / t.G
    trained, scored = np.minimum(t.b, sequences_per_gpu), np.minimum(np.maximum(t.b, t.c), sequences_per_gpu)
    length = np.minimum(t.S, column(frame, "max_model_len", np.inf))
    mib = {
        "shards": t.shards,
        "adam": t.adam,
        "reservation": t.reservation,
        "vllm_weights": 2 * (t.P + t.A) / column(frame, "rollout_tp_size") / MIB,
        "gather": 4 * np.maximum(t.U, t["non_layer_parameters"]) / MIB,
        "activations": 2 * trained * length * (t.L + 1) * t.H / MIB,
        "logits": 2 * scored * length * t.V / MIB,
        "resident_shards": np.where(t.parameter_offload, 0, t.shards),
    }
    return pd.DataFrame(mib, index=frame.index) / MIB_PER_GIB


def _component_array(frame: pd.DataFrame) -> Floats:
    return np.ascontiguousarray(components(frame), dtype=np.float64)


def from_estimator(estimator: Any, *, features: Features | Sequence[str] | None = None) -> Predictor:
    """A predictor that fits a fresh copy of `estimator` to each task's sources.

    Args:
        estimator: A scikit-learn classifier, which learns the sources' labels, or a regressor, which learns the
            peak in MiB of those that completed.
        features: A list of columns, or a function of a frame. By default, the eight `components`.

    Returns:
        A function of one `Task`, for `predict`.

    Raises:
        PredictorError: `estimator` is not an instance of a scikit-learn estimator.
    """
    from sklearn.base import BaseEstimator, clone, is_classifier

    if not isinstance(estimator, BaseEstimator):
        raise PredictorError("from_estimator takes a scikit-learn estimator, such as LogisticRegression()")

    def describe(frame: pd.DataFrame) -> Any:
        if features is None:
            return _component_array(frame)
        return features(frame) if callable(features) else frame[list(features)]

    def predictor(task: Task) -> Any:
        answer = _classify if is_classifier(estimator) else _regress
        return answer(clone(estimator), describe, task)

    return predictor


def _require_sources(task: Task) -> None:
    if task.sources.empty:
        raise SuiteError("it learns from sources, and the task has none")


def _classify(model: Any, describe: Features, task: Task) -> pd.DataFrame:
    _require_sources(task)
    labels, targets = task.sources[OBSERVED].to_numpy(dtype=object), describe(task.targets)
    seen = sorted(set(labels))
    can_fit = len(seen) > 1  # most classifiers refuse sources that all have one label
    if can_fit:
        model.fit(describe(task.sources), labels)
    frame = pd.DataFrame({PREDICTED: model.predict(targets) if can_fit else seen * len(task.targets)})
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(targets) if can_fit else np.ones((len(frame), 1))
        for name, state in zip(PROBABILITIES, STATES, strict=True):
            frame[name] = probabilities[:, seen.index(state)] if state in seen else 0.0
    return frame


def _regress(model: Any, describe: Features, task: Task) -> Floats:
    _require_sources(task)
    completed = task.sources[task.sources[MEASURED_PEAK].notna()]
    if completed.empty:  # all that is known of the peak is that it passed the capacity
        return Quantities(task.targets).C + 1
    peaks = column(completed, MEASURED_PEAK)
    if len(set(peaks)) == 1:  # some regressors refuse a single source, or sources that all have one peak
        return np.full(len(task.targets), peaks[0])
    model.fit(describe(completed), peaks)
    return np.asarray(np.maximum(np.ravel(model.predict(describe(task.targets))), 0), dtype=np.float64)


class _NonNegativeFit:
    """Non-negative least squares with an intercept.

    Most core tasks have fewer sources than features, so many fits are perfect, and rounding would pick
    among them. A vanishing ridge picks the one with the smallest coefficients, on every machine.
    """

    def fit(self, x: Floats, y: Floats) -> None:
        from sklearn.linear_model import LinearRegression

        self.x_mean, self.y_mean, width = x.mean(axis=0), y.mean(), x.shape[1]
        self.model = LinearRegression(positive=True, fit_intercept=False).fit(
            np.vstack([x - self.x_mean, 1e-3 * np.eye(width)]), np.r_[y - self.y_mean, np.zeros(width)]
        )

    def predict(self, x: Floats) -> Any:
        return self.model.predict(x - self.x_mean) + self.y_mean


def component_regression(task: Task) -> pd.DataFrame:
    """A non-negative fit of the peak. A run whose shards and vLLM's share exceed the device fails outright."""
    t, peak = Quantities(task.targets), _regress(_NonNegativeFit(), _component_array, task)
    cannot_start = ~t.parameter_offload & (t.shards + t.reservation > t.C)
    states = np.where(cannot_start, FAILURE, state_of_peak(peak, t.M, t.C))
    return pd.DataFrame({PREDICTED: decode(states), PREDICTED_PEAK: peak})


def logistic(task: Task) -> pd.DataFrame:
    """Logistic regression on the standardised components, with the labels weighed alike."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    # Run to convergence, so that the probabilities do not depend on where the solver happens to stop.
    model = LogisticRegression(class_weight="balanced", tol=1e-10, max_iter=10_000)
    return _classify(make_pipeline(StandardScaler(), model), _component_array, task)


def random_forest(task: Task) -> pd.DataFrame:
    """Fifty seeded trees on the components."""
    from sklearn.ensemble import RandomForestClassifier

    return _classify(RandomForestClassifier(n_estimators=50, random_state=0), _component_array, task)
