"""Other people's predictors, as they really write them."""

import importlib
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import F, W, write
from predictors.forking import fork_instead
from sklearn.tree import DecisionTreeClassifier

from rlvrambench import from_estimator, predict

TRACK = "horizon_transfer"
USES_A_HELPER = "import helper\ndef predict(task):\n    return [helper.LABEL] * len(task.targets)"


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    fork_instead(monkeypatch)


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


@pytest.mark.parametrize("caller_imports_it", [False, True])
@pytest.mark.parametrize(
    ("file", "module"),
    [("edited.py", "edited"), ("bare/edited.py", "bare.edited"), ("on_the_path/edited.py", "edited")],
)
def test_an_edit_within_the_same_second_is_seen(monkeypatch, file, module, caller_imports_it):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.syspath_prepend(Path("on_the_path").resolve())
    write("model.py", f"def predict(task):\n    import {module} as m\n    return [m.PEAK] * len(task.targets)")
    for peak, label in ((30000, W), (90000, F), (20000, W)):
        os.utime(write(file, f"PEAK = {peak}"), (0, 0))
        if caller_imports_it:
            importlib.invalidate_caches()
            importlib.import_module(module)
        assert labels("model.py") == labels("model:predict") == {label}
    assert (sys.modules.pop(module, None) is not None) == caller_imports_it
    sys.modules.pop("bare", None)


def test_a_change_of_folder_does_not_move_the_output(cli):
    write("code/m.py", "import os\nos.chdir('code')\ndef predict(task):\n    return [9000] * len(task.targets)")
    cli("predict", "code/m.py", "--track", TRACK, "--output", "p.csv")
    assert [str(path) for path in Path().rglob("p.csv")] == ["p.csv"]
    assert Path("code").is_dir()


def test_a_module_of_a_package_with_relative_imports(cli):
    write("lab_models/__init__.py", "")
    write("lab_models/constants.py", f"LABEL = {F!r}")
    write("lab_models/simple.py", "from .constants import LABEL\nguess = lambda task: [LABEL] * len(task.targets)")
    cli("predict", "lab_models.simple:guess", "--track", TRACK, "--output", "p.csv")
    assert set(pd.read_csv("p.csv").predicted_state) == {F}
    assert (
        "No module named 'lab_models.gone'"
        in cli("predict", "lab_models.gone:x", "--track", TRACK, "--output", "p.csv", code=1).err
    )
    by_file = cli("predict", "lab_models/simple.py:guess", "--track", TRACK, "--output", "p.csv", code=1).err
    assert "package.module:NAME" in by_file


def test_a_bare_estimator(cli):
    expected = predict(from_estimator(DecisionTreeClassifier(random_state=0)), track=TRACK)
    pd.testing.assert_frame_equal(predict(DecisionTreeClassifier(random_state=0), track=TRACK), expected)
    write("m.py", "from sklearn.tree import DecisionTreeClassifier as Tree\nmodel = Tree(random_state=0)\nsize = 3")
    cli("predict", "m.py:model", "--track", TRACK, "--output", "p.csv")
    assert pd.read_csv("p.csv").predicted_state.tolist() == expected.predicted_state.tolist()
    assert "scikit-learn estimator" in cli("predict", "m.py:Tree", "--track", TRACK, "--output", "p.csv", code=1).err
    assert "neither a function" in cli("predict", "m.py:size", "--track", TRACK, "--output", "p.csv", code=1).err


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
    error = cli("predict", spec, "--track", TRACK, "--output", write("p.csv", "old"), code=1).err
    assert [phrase for phrase in phrases if phrase not in error] == []
    assert "runner.py" not in error
    assert Path("p.csv").read_text() == "old"


@pytest.mark.parametrize("output", ["pkg/__init__.py", "pkg/model.py", "constants.py", "weights.txt", "link.csv"])
def test_no_file_of_the_predictors_is_overwritten(cli, output):
    write("pkg/__init__.py", "from .model import predict")
    write("pkg/model.py", "from constants import PEAK\npredict = lambda task: [PEAK] * len(task.targets)")
    write("constants.py", "import pathlib\nPEAK = float(pathlib.Path('weights.txt').read_text())")
    write("weights.txt", "9000")
    Path("link.csv").hardlink_to("constants.py")
    before = Path(output).read_bytes()
    assert output in cli("predict", "pkg:predict", "--track", TRACK, "--output", output, code=1).err
    assert Path(output).read_bytes() == before
    cli("predict", "pkg:predict", "--track", TRACK, "--output", "p.csv")
