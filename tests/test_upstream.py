import hashlib
import json
from pathlib import Path

import pytest
from helpers import BASELINE, SHARED, copy_suite, edit, needs_references

EXPECTED = SHARED / "upstream/expected"


def assert_holds(ours, theirs):
    """Every key of theirs, in order, with the same value."""
    if isinstance(theirs, dict):
        assert [key for key in ours if key != "macro_f1"] == list(theirs)
        for key in theirs.keys() - {"cost_scope", "cost_warning", "evaluation_warning"}:
            assert_holds(ours[key], theirs[key])
    else:
        assert type(ours) is type(theirs)
        assert ours == (pytest.approx(theirs, abs=1e-12) if isinstance(theirs, float) else theirs)


@needs_references
@pytest.mark.parametrize(
    ("file", "track"),
    [
        *((f"baseline_{rule}", "all") for rule in ("source_label", "always_approve", "always_reject")),
        *((f"submission_{name}", "all") for name in ("uniform_random", "noisy_85", "never_above_margin")),
        ("baseline_source_label", "model_transfer"),
    ],
)
def test_evaluate_equals_upstreams(cli, file, track):
    printed = cli("evaluate", "--predictions", EXPECTED / f"{file}.csv", "--track", track, "--output", "s.json").json
    name = file.partition("_")[2] + ("" if track == "all" else f"_{track}")
    ours = json.loads(Path("s.json").read_text())
    assert_holds(ours, json.loads((EXPECTED / f"evaluate_{name}.json").read_text()))
    assert printed == ours["per_track"]


@needs_references
@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        (["baseline"], "baseline_source_label.csv"),
        (["baseline", "--rule", "always_approve"], "baseline_always_approve.csv"),
        (["baseline", "--rule", "always_reject"], "baseline_always_reject.csv"),
        (["inputs", "--track", "horizon_transfer"], "inputs_horizon_transfer.json"),
    ],
)
def test_files_equal_upstreams(cli, arguments, file):
    assert cli(*arguments, "--data", SHARED / "upstream", "--output", "out").out == ""
    assert Path("out").read_bytes() == (EXPECTED / file).read_bytes()


def test_all_inputs_have_upstreams_hash(cli):
    cli("inputs", "--output", "out")
    assert hashlib.sha256(Path("out").read_bytes()).hexdigest().startswith("d27157c5a68a9a63f95b8e4cb245f78e")


def test_flags_go_anywhere_and_unused_ones_are_ignored(cli):
    printed = cli("--track", "model_transfer", "--output=x", "verify", "--rule", "always_reject").out
    assert printed == '{"status": "passed", "queries": 144, "configurations": 212}\n'
    assert not Path("x").exists()


@pytest.mark.parametrize(
    "arguments", [["inputs"], ["evaluate", "--output", "x"], ["verify", "--track", "x"], ["verify", "--rule", "x"]]
)
def test_bad_usage_exits_with_2(cli, arguments):
    assert "Usage" in cli(*arguments, code=2).err


def test_evaluate_adds_macro_f1_and_covers_every_suite(cli):
    cli("evaluate", "--predictions", BASELINE, "--output", "s.json")
    assert json.loads(Path("s.json").read_text())["overall"]["macro_f1"] == pytest.approx(0.78677, abs=1e-5)
    cli("baseline", "--suite", "scale", "--output", "p.csv")
    track = cli("evaluate", "--suite", "scale", "--predictions", "p.csv", "--output", "s.json").json["replication"]
    assert (track["distinct_source_configurations"], track["recorded_source_attempts"]) == (90, None)


def test_verify_checks_the_cases(cli):
    edit(copy_suite() / "queries.csv", lambda frame: frame.assign(target_case_id=frame.source_case_id))
    assert "wrong or equal cases" in cli("verify", "--data", "lab", code=1).err
