import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BASELINE, ROOT, ROWS, A, F, W, copy_suite, edit, write
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import RidgeClassifier
from sklearn.tree import DecisionTreeClassifier

from rlvrambench import PredictorError, from_estimator, load_suite, predict, score
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.suite.tasks import tasks_of

GPUS = "gpu_count_transfer"


@pytest.mark.parametrize("suite", ["core", "scale", "hardware"])
def test_a_task_holds_nothing_that_it_should_not(suite):
    loaded = load_suite(suite)
    for task in tasks_of(loaded):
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
    assert not {"observed_state", "oom", "label_scope"} & set(next(tasks_of(load_suite("lab"))).targets)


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
        lambda task: pd.DataFrame({"predicted_peak_mib": np.where(by_share(task) == W, 1.5, 5e4)}),
    ],
)
def test_every_form_of_answer(predictor):
    assert predict(predictor, track=GPUS).predicted_state.equals(predict(by_share, track=GPUS).predicted_state)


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


@pytest.mark.parametrize(
    ("source", "spec", "phrases"),
    [
        (
            "def predict(task):\n    return 1 / 0",
            "m.py:predict",
            ["on task task-", 'm.py", line 2', "ZeroDivisionError"],
        ),
        ("import sys\ndef predict(task):\n    sys.exit(0)", "m.py:predict", ["SystemExit"]),
        ("def predict(:", "m.py:predict", ["loading m.py", "SyntaxError"]),
        ("def other(task): pass", "m.py:predict", ["no function 'predict'; it has other"]),
        ("", "gone.py:predict", ["gone.py is not a file"]),
        ("", "stage_modle", ["Did you mean stage_model?"]),
    ],
)
def test_a_users_failure_shows_their_traceback_and_writes_nothing(cli, source, spec, phrases):
    write("m.py", source)
    error = cli("predict", spec, "--output", write("p.csv", "old"), code=1).err
    assert [phrase for phrase in phrases if phrase not in error] == []
    assert "runner.py" not in error
    assert Path("p.csv").read_text() == "old"


def test_the_predictors_own_file_is_not_overwritten(cli):
    assert "also an input" in cli("predict", "m.py:predict", "--output", write("m.py", "x = 1"), code=1).err


def test_every_suite_at_once(cli):
    cli("predict", "source_label", "--suite", "all", "--output", "mine")
    assert Path("mine/core.csv").read_bytes() == BASELINE.read_bytes()
    assert sorted(path.name for path in Path("mine").iterdir()) == [
        "core.csv",
        "frontier.csv",
        "hardware.csv",
        "scale.csv",
    ]


def test_from_estimator():
    tree = predict(from_estimator(DecisionTreeClassifier(), features=["vllm_gpu_memory_utilization"]), track=GPUS)
    assert score(tree, track=GPUS, resamples=0).overall.correct == 20  # each target repeats its source's share
    assert (tree.p_within_margin == (tree.predicted_state == W)).all()
    assert list(predict(from_estimator(RidgeClassifier()), track=GPUS)) == ["query_id", "predicted_state"]
    mean, task = predict(from_estimator(DummyRegressor())).set_index("query_id"), next(tasks_of(load_suite()))
    assert mean.predicted_peak_mib[task.targets.query_id[0]] == task.sources.max_completed_run_peak_mib.mean()
    with pytest.raises(PredictorError, match="scikit-learn estimator"):
        from_estimator(RidgeClassifier)


REMEMBERS = """
seen = {}
def key(row):
    return row.model_id, row.workload_id, row.gpu_count, row.vllm_gpu_memory_utilization
def predict(task):
    seen.update({key(row): row.observed_state for row in task.sources.itertuples()})
    return [seen.get(key(row), "within_margin") for row in task.targets.itertuples()]
"""
LOOKS_UP = f"""
table = dict(line.strip().split(",") for line in {ROWS!r})
def predict(task):
    return [table.get(id_, "within_margin") for id_ in task.targets.query_id]
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (REMEMBERS, "answers changed"),
        (LOOKS_UP, "answers changed"),
        (re.sub(r"\.get\(.*?\)", "[id_]", LOOKS_UP), "KeyError"),
    ],
)
def test_the_audit_flags_leaks(cli, source, message):
    write("m.py", source)
    error = cli("predict", "m.py:predict", "--track", GPUS, "--audit", "--output", "p.csv", code=1).err
    assert message in error
    assert "not a sandbox" in error
    assert not Path("p.csv").exists()


@pytest.mark.parametrize("name", BUILT_INS)
def test_the_audit_passes_every_built_in(cli, name):
    assert "none of 36 answers changed" in cli("predict", name, "--track", GPUS, "--audit", "--output", "p.csv").err


def test_the_manuals_examples_run(cli):
    own, fitted = re.findall(r"```python\n(.*?)```", (ROOT / "docs/predictors.md").read_text(), re.DOTALL)
    for source in (own, fitted):
        write("my_model.py", source)
        cli("predict", "my_model.py:predict", "--output", "p.csv", "--audit")
        assert score("p.csv", resamples=0).accuracy > 0.7


def test_a_peak_on_a_threshold_is_on_its_safe_side():
    labels = {
        peak: set(predict(lambda task, peak=peak: [peak] * 3, track=GPUS).predicted_state)
        for peak in (38912, 38913, 40960, 40961)
    }
    assert labels == {38912: {W}, 38913: {A}, 40960: {A}, 40961: {F}}


@pytest.mark.parametrize(
    ("columns", "changed"),
    [
        ("predicted_peak_mib=9000 + 1000 * secret('query_id')", "predicted_peak_mib"),
        ("p_within_margin=secret('query_id'), p_above_margin=1 - secret('query_id'), p_memory_failure=0", "p_within"),
        ("predicted_peak_mib=9000 + 1000 * secret('configuration_id')", "predicted_peak_mib"),
        ("predicted_peak_mib=9000 + 1000 * secret('source_configuration_id')", "predicted_peak_mib"),
    ],
)
def test_the_audit_sees_any_figure_that_follows_any_id(cli, columns, changed):
    source = [
        "def predict(task):",
        "    def secret(column):",
        "        return task.targets[column].map(lambda id_: int(id_[-2:], 16) / 255)",
        f"    return task.targets[['query_id']].assign(predicted_state='within_margin', {columns})",
    ]
    write("m.py", source)
    assert changed in cli("predict", "m.py", "--track", GPUS, "--audit", "--output", "p.csv", code=1).err
