"""Other people's predictors, as they really write them."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BASELINE, ROOT, F, W, write
from sklearn.tree import DecisionTreeClassifier

from rlvrambench import PredictorError, baseline, components, from_estimator, load_suite, predict, score

TRACK = "horizon_transfer"
USES_A_HELPER = "import helper\ndef predict(task):\n    return [helper.LABEL] * len(task.targets)"


def labels(spec):
    return set(predict(spec, track=TRACK).predicted_state)


def test_each_file_gets_its_own_helper():
    path_before = list(sys.path)
    for folder, label in (("one", W), ("two", F)):
        write(f"{folder}/model.py", USES_A_HELPER)
        write(f"{folder}/helper.py", f"LABEL = {label!r}")
    assert [labels(f"{folder}/model.py:predict") for folder in ("one", "two", "one")] == [{W}, {F}, {W}]
    assert sys.path == path_before


def test_a_helper_that_the_caller_imported_is_neither_used_nor_lost(monkeypatch):
    write("mine/helper.py", f"LABEL = {W!r}")
    monkeypatch.syspath_prepend("mine")
    mine = __import__("helper")
    write("theirs/model.py", USES_A_HELPER)
    write("theirs/helper.py", f"LABEL = {F!r}")
    assert labels("theirs/model.py") == {F}
    assert sys.modules.pop("helper") is mine


def test_a_change_of_folder_does_not_move_the_output(cli):
    write("code/m.py", "import os\nos.chdir('code')\ndef predict(task):\n    return [9000] * len(task.targets)")
    cli("predict", "code/m.py", "--track", TRACK, "--audit", "--output", "p.csv")
    assert [str(path) for path in Path().rglob("p.csv")] == ["p.csv"]
    assert Path("code").is_dir()


@pytest.mark.parametrize("method", ["spawn", "fork"] if sys.platform == "linux" else ["spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_pool_finds_the_predictors_module(cli, method):
    source = [
        "import multiprocessing",
        "def peak(share):",
        "    return 50_000 * share",
        "def predict(task):",
        f"    with multiprocessing.get_context({method!r}).Pool(1) as pool:",
        "        return pool.map(peak, task.targets.vllm_gpu_memory_utilization.tolist())",
    ]
    cli("predict", write("pooled.py", source), "--track", TRACK, "--audit", "--output", "p.csv")
    assert len(pd.read_csv("p.csv")) == 4


def test_a_module_of_a_package_with_relative_imports(cli):
    write("lab_models/__init__.py", "")
    write("lab_models/constants.py", f"LABEL = {F!r}")
    write("lab_models/simple.py", "from .constants import LABEL\nguess = lambda task: [LABEL] * len(task.targets)")
    cli("predict", "lab_models.simple:guess", "--track", TRACK, "--audit", "--output", "p.csv")
    assert set(pd.read_csv("p.csv").predicted_state) == {F}
    assert "No module named 'lab_models.gone'" in cli("predict", "lab_models.gone:x", "--output", "p.csv", code=1).err
    assert "also an input" in cli("predict", "lab_models.simple:guess", "--output", "lab_models/simple.py", code=1).err
    by_file = cli("predict", "lab_models/simple.py:guess", "--output", "p.csv", code=1).err
    assert "package.module:NAME" in by_file


def test_a_bare_estimator(cli):
    expected = predict(from_estimator(DecisionTreeClassifier(random_state=0)), track=TRACK)
    pd.testing.assert_frame_equal(predict(DecisionTreeClassifier(random_state=0), track=TRACK), expected)
    write("m.py", "from sklearn.tree import DecisionTreeClassifier as Tree\nmodel = Tree(random_state=0)\nsize = 3")
    cli("predict", "m.py:model", "--track", TRACK, "--output", "p.csv")
    assert pd.read_csv("p.csv").predicted_state.tolist() == expected.predicted_state.tolist()
    assert "scikit-learn estimator" in cli("predict", "m.py:Tree", "--output", "p.csv", code=1).err
    assert "neither a function" in cli("predict", "m.py:size", "--output", "p.csv", code=1).err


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


def test_a_dropped_column_gets_one_note(cli):
    write("m.py", "predict = lambda task: task.targets[['query_id']].assign(predicted_peak_mib=9000, spread=3)")
    assert cli("predict", "m.py", "--output", "p.csv").err.count("left out these columns of m.py's answer: spread") == 1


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
