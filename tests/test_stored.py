"""What a release stored still opens, and scores the same."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT

from rlvrambench import load_suite, predict


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/stored/0.1.0", ".", dirs_exist_ok=True)


def assert_holds(now, then):
    """Every key that was written then has the same value now. New keys may stand beside them."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        assert len(now) == len(then)
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    elif isinstance(then, str):
        assert re.sub(r"^rlvrambench:[\w.]+", "", now) == re.sub(r"^rlvrambench:[\w.]+", "", then)
    else:
        assert now == (pytest.approx(then, abs=1e-9) if isinstance(then, float) else then)


@pytest.mark.parametrize(
    ("arguments", "stored"),
    [
        (["lab.csv", "--data", "lab"], "lab-score.json"),
        (["leaderboard/submissions/first/scale.csv", "--suite", "scale"], "first-score.json"),
    ],
)
def test_scores(cli, arguments, stored):
    assert_holds(cli("score", *arguments, "--format", "json").json, json.loads(Path(stored).read_text()))


def test_a_board_is_replaced_by_one_with_the_same_figures(cli):
    then = json.loads(Path("board/leaderboard.json").read_text())
    cli("leaderboard", "--data", "lab", "--no-baselines", "--output", "board")
    assert_holds(json.loads(Path("board/leaderboard.json").read_text()), then)


def test_an_entry_keeps_its_rank(cli):
    cli("leaderboard", "--no-baselines", "--output", "now")
    (row,) = json.loads(Path("now/leaderboard.json").read_text())["boards"]["scale"]["all"]
    assert (row["name"], row["rank"], row["label_use"], row["correct"]) == ("first", 1, "blind", 73)


def test_an_imported_suite_verifies_and_is_imported_alike(cli):
    assert cli("verify", "--data", "lab").json["status"] == "passed"
    cli("import-runs", "runs.csv", "--hold-out", "model_id", "--output", "again")
    assert load_suite("again").fingerprint == load_suite("lab").fingerprint == "bf674f9315bf"


def test_the_frozen_model_gives_the_same_answers():
    pd.testing.assert_frame_equal(predict("stage_model", suite="lab"), pd.read_csv("lab.csv"), atol=1e-3, rtol=1e-5)
