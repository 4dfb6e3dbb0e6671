"""What a release stored still opens, and scores the same."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

from rlvrambench import load_suite, predict

EXPORT_FLAGS = ["--set", "device_capacity_mib=81920", "--column", "peak_mib=gpu_peak_gib", "--peak-unit", "GiB"]
EXPORT_FLAGS += ["--column", "oom=Notes", "--failed", "CUDA OOM"]
RELEASES = {
    "0.1.0": {"flags": [], "fingerprint": "bf674f9315bf", "predictor": "stage_model"},
    "92dac89": {"flags": EXPORT_FLAGS, "fingerprint": "4acfe467411a", "predictor": "stage_model_2"},
}


@pytest.fixture(autouse=True, params=RELEASES)
def release(request):
    shutil.copytree(ROOT / "tests/stored" / request.param, ".", dirs_exist_ok=True)
    return RELEASES[request.param]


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


def test_an_imported_suite_verifies_and_is_imported_alike(cli, release):
    assert cli("verify", "--data", "lab").json["status"] == "passed"
    cli("import-runs", "runs.csv", *release["flags"], "--hold-out", "model_id", "--output", "again")
    assert load_suite("again").fingerprint == load_suite("lab").fingerprint == release["fingerprint"]


def test_the_frozen_model_gives_the_same_answers(release):
    now = predict(release["predictor"], suite="lab")
    pd.testing.assert_frame_equal(now, pd.read_csv("lab.csv"), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("release", ["92dac89"], indirect=True)
def test_a_comparison_keeps_its_figures(cli):
    then = json.loads(Path("first-comparison.json").read_text())
    assert_holds(cli("compare", "first", "source_label", "--suite", "scale", "--format", "json").json, then)


@pytest.mark.parametrize("release", ["92dac89"], indirect=True)
def test_csv_columns_are_only_ever_appended(cli):
    cli("leaderboard", "--data", "lab", "--no-baselines", "--output", "now")
    cli("score", "lab.csv", "--data", "lab", "--details", "now/details.csv")
    cli("predict", "stage_model_2", "--data", "lab", "--output", "now/lab.csv")
    for now, then in [("leaderboard", "board/leaderboard"), ("details", "lab-details"), ("lab", "lab")]:
        columns = list(pd.read_csv(f"{then}.csv"))
        assert list(pd.read_csv(f"now/{now}.csv"))[: len(columns)] == columns
