"""validate on folders, and on every suite."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, edit

from rlvrambench import validate

SIZES = {"core": 400, "scale": 83, "hardware": 178, "frontier": 108}


@pytest.fixture(autouse=True)
def _mine():
    Path("mine").mkdir()
    for suite in SIZES:
        shutil.copy(ROOT / "baselines" / suite / "source_label.csv", f"mine/{suite}.csv")


def rows_by_file(outcome):
    return {Path(file).stem: findings["n_rows"] for file, findings in outcome.json["per_file"].items()}


@pytest.mark.parametrize(
    "arguments", [["mine"], ["mine", "--suite", "ALL"], [*(f"mine/{suite}.csv" for suite in SIZES), "--suite", "all"]]
)
def test_each_file_is_checked_against_its_own_suite(cli, arguments):
    assert rows_by_file(cli("validate", *arguments, "--format", "json")) == SIZES
    edit("mine/scale.csv", lambda frame: frame[1:])
    report = cli("validate", *arguments, "--format", "json", code=1).json
    assert [(Path(p["file"]).stem, p["code"]) for p in report["combined"]["issues_sample"]] == [("scale", "missing_id")]


def test_files_that_are_not_checked_and_suites_without_one_are_named(cli):
    outcome = cli("validate", "mine", "--suite", "scale", "--format", "json")
    assert (rows_by_file(outcome), "hardware" in outcome.err) == ({"scale": 83}, True)
    Path("mine/frontier.csv").rename("mine/fronteir.csv")
    warnings = cli("validate", "mine").err
    assert "fronteir" in warnings
    assert "frontier" in warnings.splitlines()[-1]


def test_a_mapping_of_suites_as_predict_returns_it():
    frames = {suite: pd.read_csv(f"mine/{suite}.csv") for suite in SIZES}
    assert validate(frames, suite="all").combined.n_rows == sum(SIZES.values())
    assert validate(frames | {"scale": frames["core"]}).combined.issue_hist == {"wrong_suite": 1}


def test_a_clean_copy_is_of_one_file_and_never_replaces_it(cli):
    cli("validate", "mine", "--output", "clean.csv", code=2)
    cli("validate", "mine", "--suite", "scale", "--output", "mine/scale.csv", code=1)
    cli("validate", "mine", "--suite", "all", "--track", "replication", code=1)
    assert not Path("clean.csv").exists()


def test_a_dash_is_standard_input_even_beside_a_folder_of_that_name(cli, monkeypatch):
    Path("-").mkdir()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("mine/core.csv").read_bytes())))
    assert cli("validate", "-", "--format", "json").json["combined"]["n_rows"] == SIZES["core"]
