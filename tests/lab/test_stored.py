"""The records and the blind test that release 0.3.0 stored still open, and give the same results."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, A, F, W

from rlvrambench import load_suite, predict, score


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/stored/0.3.0", ".", dirs_exist_ok=True)


def test_its_records_are_imported_alike(cli):
    cli("import-runs", "runs", "--output", "again")
    again = load_suite("again")
    assert again.fingerprint == load_suite("lab").fingerprint
    assert sorted(again.outcomes.query("configuration_id.str.startswith('lab')").observed_state) == [A, F, W]


def test_its_withheld_copy_is_answered_and_scored_alike(cli):
    assert cli("verify", "--data", "public").json["status"] == "passed"
    answers = predict("stage_model_2", suite="public")
    pd.testing.assert_frame_equal(answers, pd.read_csv("lab.csv"), atol=1e-3, rtol=1e-5)
    then = json.loads(Path("lab-score.json").read_text())["overall"]
    assert score(answers, suite="lab").to_dict()["overall"]["confusion"] == then["confusion"]


def test_records_whose_whole_numbers_have_gained_a_point_open_alike(cli):
    for path in Path("runs").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    cli("import-runs", "runs", "--output", "again")
    assert load_suite("again").fingerprint == load_suite("lab").fingerprint
