import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BASELINE, ROOT, A, F, W, copy_suite, edit, write
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

from rlvrambench import PredictorError, SuiteError, baseline, components, from_estimator, load_suite, predict, score
from rlvrambench.predictors.runner import run

GPUS, TRACK = "gpu_count_transfer", "horizon_transfer"


def labels(predictor):
    return set(predict(predictor, track=TRACK).predicted_state)


@pytest.mark.parametrize("suite", ["core", "scale", "hardware"])
def test_a_task_holds_nothing_that_it_should_not(suite):
    loaded = load_suite(suite)
    for task in loaded.tasks():
        assert set(task.targets) & set(loaded.outcomes) == {"configuration_id"}
        assert not {"study", "case_id", "condition", "configuration_level", "upstream_id"} & {
            *task.sources,
            *task.targets,
        }
        assert not set(task.targets.configuration_id) & set(task.sources.configuration_id)
        assert set(task.targets.source_configuration_id) <= set(task.sources.configuration_id)
        assert (task.targets.parameter_offload.dtype, task.sources.parameters.dtype) == (bool, np.int64)


def test_outcomes_left_among_the_settings_stay_hidden():
    edit(copy_suite() / "configurations.csv", lambda frame: frame.assign(observed_state=W, oom="no", label_scope="x"))
    assert not {"observed_state", "oom", "label_scope"} & set(next(load_suite("lab").tasks()).targets)


@pytest.fixture(scope="module")
def task():
    return next(task for task in load_suite().tasks(GPUS) if by_share(task).tolist() != by_share(task).tolist()[::-1])


def by_share(task):
    return np.where(task.targets.vllm_gpu_memory_utilization > 0.75, F, W)


@pytest.mark.parametrize(
    "predictor",
    [
        lambda task: list(by_share(task)),
        lambda task: (label for label in by_share(task)),
        lambda task: dict(zip(task.targets.query_id[::-1], by_share(task)[::-1], strict=True)),
        lambda task: pd.Series(by_share(task), index=task.targets.query_id)[::-1],
        lambda task: task.targets.assign(predicted_state=by_share(task))[::-1],
        lambda task: np.where(by_share(task) == W, 38912, 40961),
        lambda task: pd.DataFrame({"predicted_peak_mib": np.where(by_share(task) == W, 1500.5, 5e4)}),
    ],
)
def test_every_form_of_answer(predictor, task):
    assert run(predictor, [task]).predicted_state.tolist() == by_share(task).tolist()


@pytest.mark.parametrize(
    ("predictor", "message"),
    [
        (lambda task: None, "returned NoneType"),
        (lambda task: W, "returned str"),
        (lambda task: [W], "1 answer for 3 targets"),
        (lambda task: ["OOM"] * 3, "'OOM' is not a label"),
        (lambda task: [0, 1, 2], "class numbers"),
        (lambda task: [1e4, np.nan, 1e4], "predicted_peak_mib has no value"),
        (lambda task: {"stranger": W}, "is not a query of this task"),
        (lambda task: pd.DataFrame({"label": [W] * 3}), "no column predicted_state"),
        (lambda task: [W] * 3 if task.targets.gpu_count[0] == 2 else [1e4] * 3, "but on earlier tasks"),
    ],
)
def test_a_malformed_answer_is_explained(predictor, message):
    with pytest.raises(PredictorError, match=f"(?s)on task task-.*{message}"):
        predict(predictor, track=GPUS)


def test_every_suite_at_once(cli):
    cli("predict", "source_label", "--suite", "all", "--output", "-", code=2)
    assert not list(Path().iterdir())
    cli("predict", "source_label", "--suite", "all", "--output", "mine")
    assert Path("mine/core.csv").read_bytes() == BASELINE.read_bytes()
    assert sorted(path.name for path in Path("mine").iterdir()) == [
        "core.csv",
        "frontier.csv",
        "hardware.csv",
        "scale.csv",
    ]


def test_from_estimator(task):
    tree = predict(from_estimator(DecisionTreeClassifier(), features=["vllm_gpu_memory_utilization"]), track=GPUS)
    assert score(tree, track=GPUS, resamples=0).overall.correct == 20  # each target repeats its source's share
    assert (tree.p_within_margin == (tree.predicted_state == W)).all()
    assert list(run(from_estimator(RidgeClassifier()), [task])) == ["query_id", "predicted_state"]
    mean = run(from_estimator(DummyRegressor()), [task]).set_index("query_id")
    assert mean.predicted_peak_mib[task.targets.query_id[0]] == task.sources.max_completed_run_peak_mib.mean()
    with pytest.raises(PredictorError, match="scikit-learn estimator"):
        from_estimator(RidgeClassifier)


@pytest.mark.parametrize("peaks", [[30000.0], [30000.0, np.nan], [30000.0, 30000.0]])
def test_one_measured_peak_is_the_answer_of_any_regressor(task, peaks):
    sources = task.sources[: len(peaks)].assign(max_completed_run_peak_mib=peaks)
    answer = run(from_estimator(KNeighborsRegressor(3)), [replace(task, sources=sources)])
    assert answer.predicted_peak_mib.tolist() == [30000] * 3


@pytest.mark.parametrize("function", [score, predict])
def test_a_task_is_no_suite(task, function):
    with pytest.raises(SuiteError, match="not as a Task"):
        function("source_label", suite=task)


def test_the_manuals_examples_run(cli):
    sources = re.findall(r"```python\n(.*?)```", (ROOT / "docs/predictors.md").read_text(), re.DOTALL)
    for source in sources:
        write("my_model.py", source)
        cli("predict", "my_model.py:predict", "--output", "p.csv", "--track", GPUS)
        assert score("p.csv", track=GPUS, resamples=0).accuracy > 0.5


def test_a_peak_on_a_threshold_is_on_its_safe_side(task):
    labels = {
        peak: set(run(lambda task, peak=peak: [peak] * 3, [task]).predicted_state)
        for peak in (38912, 38913, 40960, 40961)
    }
    assert labels == {38912: {W}, 38913: {A}, 40960: {A}, 40961: {F}}


def test_polars():
    polars = pytest.importorskip("polars")
    assert labels(lambda task: polars.DataFrame({"predicted_state": [F] * len(task.targets)})) == {F}
    assert labels(lambda task: polars.Series([9000.0] * len(task.targets))) == {W}
    assert score(polars.read_csv(BASELINE), resamples=0).accuracy == 0.88


def test_another_librarys_frame_is_named_as_such():
    foreign = type("DataFrame", (), {"__module__": "otherlib.frame"})
    with pytest.raises(PredictorError, match=r"returned otherlib\.DataFrame; .* pandas"):
        predict(lambda task: foreign(), track=TRACK)


@pytest.mark.parametrize(("peak", "unit"), [(37.2, "GiB"), (4e10, "bytes"), (2.0, "class numbers"), (0.9, "shares")])
def test_peaks_in_another_unit(peak, unit, caplog):
    with pytest.raises(PredictorError, match=f"look like {unit}"):
        predict(lambda task: [peak] * len(task.targets), track=TRACK)
    assert labels(lambda task: task.targets[["query_id"]].assign(predicted_state=W, predicted_peak_mib=peak)) == {W}
    assert f"look like {unit}" in caplog.text


def test_a_baseline_can_be_wrapped():
    ours = baseline("stage_model")
    task = next(load_suite().tasks("model_transfer"))
    assert ours(task).query_id.equals(task.targets.query_id)
    stored = pd.read_csv(ROOT / "baselines/core/stage_model.csv").set_index("query_id").predicted_peak_mib
    wrapped = predict(lambda task: ours(task).predicted_peak_mib + 500, track=TRACK)
    np.testing.assert_allclose(wrapped.predicted_peak_mib, stored[wrapped.query_id] + 500, atol=0.01)
    assert list(baseline("ds3_full")(task)) == ["query_id", "predicted_state", "predicted_peak_mib"]
    with pytest.raises(PredictorError, match="Did you mean logistic"):
        baseline("logistik")


def test_the_components_are_named_and_in_gib():
    runs = next(load_suite().tasks("model_transfer")).targets.iloc[::-1]
    parts = components(runs)
    assert parts.index.equals(runs.index)
    assert parts.shape[1] == 8
    np.testing.assert_allclose(parts.reservation, runs.vllm_gpu_memory_utilization * 40)
    np.testing.assert_allclose(parts.resident_shards, parts.shards * ~runs.parameter_offload)


def test_a_few_peaks_that_are_no_estimates_are_not_approved(caplog):
    def peaks(task):
        return task.targets[["query_id"]].assign(predicted_peak_mib=[0, 3e4, 3e4])

    with pytest.raises(PredictorError, match=r"query-\w+, a peak of 0 MiB .*12 queries"):
        predict(peaks, track=GPUS)
    predict(lambda task: peaks(task).assign(predicted_state=F), track=GPUS)
    assert "a peak of 0 MiB" in caplog.text


def test_a_predictors_own_columns_are_kept_last(cli):
    source = """
def predict(task):
    runs = task.targets
    answer = runs[["gpu_count", "query_id"]].assign(Share=runs.vllm_gpu_memory_utilization)
    answer = answer.assign(predicted_peak_mib=5e4 * answer.Share, limiting_stage="generation")
    return (answer.assign(note="two, only") if runs.gpu_count[0] == 2 else answer)[::-1]
"""
    assert "warning" not in cli("predict", write("m.py", source), "--track", GPUS, "--output", "p.csv").err
    for table in (pd.read_csv("p.csv"), predict("m.py", track=GPUS)):
        assert list(table)[1:] == [
            "predicted_state",
            "predicted_peak_mib",
            "limiting_stage",
            "gpu_count",
            "Share",
            "note",
        ]
        np.testing.assert_allclose(table.predicted_peak_mib, 5e4 * table.Share)
        assert table.gpu_count.dtype == np.int64
        assert (table.note == "two, only").equals(table.gpu_count == 2)
