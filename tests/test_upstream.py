"""Our results are upstream's. Each digest here is that of an output of upstream's own evaluator, protocol 1.1."""

import hashlib
import json
import random
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASELINE, A, F, W, copy_suite, edit

from rlvrambench import score

LABELS = [W, A, F]
IN_OUR_OWN_WORDS = {"cost_scope", "cost_warning", "evaluation_warning"}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def digest_of_scores(scores):
    """Of every key in its order and every value in its type, but for macro-F1, our caveats and a float's last bits."""

    def comparable(value):
        if isinstance(value, dict):
            return {k: k if k in IN_OUR_OWN_WORDS else comparable(v) for k, v in value.items() if k != "macro_f1"}
        return round(value, 12) if isinstance(value, float) else value

    return digest(json.dumps(comparable(scores)).encode())


def predictions(name):
    """A file that upstream's evaluator scored, in the order of the query ids."""
    queries = score(BASELINE, resamples=0).details().set_index("query_id")
    copied, truth = queries.predicted_state.tolist(), queries.observed_state.tolist()
    draw = random.Random({"uniform_random": 1, "noisy_85": 2, "never_above_margin": 3}.get(name, 0))
    if name == "uniform_random":
        labels = [draw.choice(LABELS) for _ in truth]
    elif name == "never_above_margin":
        labels = [draw.choice([W, F]) if label == A else label for label in copied]
    elif name == "noisy_85":
        labels = truth
        for row in sorted(draw.sample(range(400), 60)):
            labels[row] = draw.choice([label for label in LABELS if label != truth[row]])
    else:
        labels = {"source_label": copied, "always_approve": W, "always_reject": F}[name]
    return pd.Series(labels, queries.index, name="predicted_state")


@pytest.mark.parametrize(
    ("name", "track", "right", "failures_approved", "expected"),
    [
        ("source_label", "all", 352, 2, "2296b7960e8e889c"),
        ("always_approve", "all", 249, 104, "314e79ac0ef66cf2"),
        ("always_reject", "all", 104, 0, "70d7706041514bae"),
        ("uniform_random", "all", 121, 43, "9b0ce2a658bf7518"),
        ("noisy_85", "all", 340, 7, "0a79e49816e69f26"),
        ("never_above_margin", "all", 337, 8, "a3a8ddd41c4f9055"),
        ("source_label", "model_transfer", 112, 0, "4df6797f075d14a8"),
    ],
)
def test_evaluate_equals_upstreams(cli, name, track, right, failures_approved, expected):
    predictions(name).sample(frac=1, random_state=0).to_csv("p.csv")
    printed = cli("evaluate", "--predictions", "p.csv", "--track", track, "--output", "s.json").json
    ours = json.loads(Path("s.json").read_text())
    overall = ours["overall"]
    assert (overall["correct_three_state"], overall["approved_memory_failure"]) == (right, failures_approved)
    assert digest_of_scores(ours) == expected
    assert printed == ours["per_track"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("baseline", "0c099b96f7ab71c0"),
        ("baseline --rule always_approve", "4a0a1c41c7b56998"),
        ("baseline --rule always_reject", "568986282f682dc8"),
        ("inputs --track horizon_transfer", "514c2b2d2d4c630e"),
        ("inputs", "d27157c5a68a9a63"),
    ],
)
def test_files_equal_upstreams(cli, command, expected):
    assert cli(*command.split(), "--output", "out").out == ""
    assert digest(Path("out").read_bytes()) == expected


def test_flags_go_anywhere_and_unused_ones_are_ignored(cli):
    printed = cli("--track", "model_transfer", "--output=x", "verify", "--rule", "always_reject").out
    assert printed == '{"status": "passed", "queries": 144, "configurations": 212}\n'
    assert not Path("x").exists()


def test_a_missing_flag_is_bad_usage_as_it_is_upstream(cli):
    assert "needs --output" in cli("inputs", code=2).err
    assert "needs --predictions" in cli("evaluate", "--output", "x", code=2).err


def test_evaluate_adds_macro_f1_and_covers_every_suite(cli):
    cli("evaluate", "--predictions", BASELINE, "--output", "s.json")
    assert json.loads(Path("s.json").read_text())["overall"]["macro_f1"] == pytest.approx(0.78677, abs=1e-5)
    cli("baseline", "--suite", "scale", "--output", "p.csv")
    track = cli("evaluate", "--suite", "scale", "--predictions", "p.csv", "--output", "s.json").json["replication"]
    assert (track["distinct_source_configurations"], track["recorded_source_attempts"]) == (90, None)


def test_verify_checks_the_cases(cli):
    edit(copy_suite() / "queries.csv", lambda frame: frame.assign(target_case_id=frame.source_case_id))
    assert "wrong or equal cases" in cli("verify", "--data", "lab", code=1).err
