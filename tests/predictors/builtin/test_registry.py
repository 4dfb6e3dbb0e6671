"""What holds for every built-in predictor, and the scores that were published for some."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers import A, F, W, copy_suite, edit, tiny_suite, write

from rlvrambench import SuiteError, load_suite, predict, score
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.runner import run

PEAK = "max_completed_run_peak_mib"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


# On core: the published counts, and a digest of the published label and peak of every query.
COUNTS = ("correct", "approved", "approved_memory_failure", "approved_above_margin", "rejected_within_margin")
PUBLISHED = {
    "ds3_full": (249, 400, 104, 47, 0, "6784082f6704"),
    "ds3_full+reservation": (226, 122, 0, 0, 127, "3c4f6bb739d0"),
    "ds3_full+reservation+activations": (225, 121, 0, 0, 128, "4c482271ee29"),
    "ds3_lora+frozen_base": (249, 400, 104, 47, 0, "64e154e9968d"),
    "ds3_lora+frozen_base+reservation": (249, 380, 84, 47, 0, "9f13a3b11d83"),
    "ds3_lora+frozen_base+reservation+activations": (275, 170, 0, 0, 79, "6cc40a386541"),
    "ds2_full": (207, 272, 62, 25, 64, "3b46eb80eb79"),
    "ds2_full+reservation": (124, 20, 0, 0, 229, "49ac8c55140a"),
    "analytic_bf16": (291, 290, 16, 35, 10, "7fa880de8cd7"),
    "analytic_fp32_master": (366, 251, 0, 12, 10, "41b38022e3cc"),
    "calibrated_bf16": (344, 257, 6, 11, 9, "25911718378b"),
    "source_label": (352, 249, 2, 12, 14, "0c099b96f7ab"),
    "always_approve": (249, 400, 104, 47, 0, "4a0a1c41c7b5"),
    "always_reject": (104, 0, 0, 0, 249, "568986282f68"),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_baselines_query_by_query(name):
    *counts, published = PUBLISHED[name]
    answers = predict(name)
    block = score(answers, resamples=0).overall
    assert [getattr(block, count) for count in COUNTS] == counts
    # The peaks were published with four decimals, and are compared to two.
    assert digest(answers.round(4).round(2).to_csv(index=False, lineterminator="\n")) == published


@pytest.mark.parametrize(
    ("rule", "track", "upstreams"),
    [
        ("source_label", "all", "30dfac83b8c6"),
        ("source_label", "model_transfer", "3166734d7a52"),
        ("always_approve", "all", "a25fa44c3237"),
        ("always_reject", "all", "4c65ef081374"),
    ],
)
def test_upstreams_rules_have_its_files_and_its_evaluators_figures(cli, rule, track, upstreams):
    def shared_keys(table):
        ours_or_prose = ("macro_f1", "cost_scope", "cost_warning", "evaluation_warning")
        return {key: value for key, value in table.items() if key not in ours_or_prose}

    cli("baseline", "--rule", rule, "--output", "p.csv")
    assert digest(Path("p.csv").read_bytes().decode()) == PUBLISHED[rule][-1]
    cli("evaluate", "--predictions", "p.csv", "--track", track, "--output", "s.json")
    figures = json.loads(Path("s.json").read_text(), object_hook=shared_keys, parse_float=lambda x: round(float(x), 9))
    assert digest(json.dumps(figures)) == upstreams


@pytest.mark.parametrize(
    ("name", "suite", "track", "correct", "unsafe"),
    [
        ("logistic", "scale", "replication", 33, 0),
        ("logistic", "scale", "offload_factorial", 40, 0),
        ("component_regression", "scale", "replication", 22, 9),
        ("component_regression", "scale", "offload_factorial", 42, 6),
        ("source_label", "scale", "replication", 7, 20),
        ("source_label", "hardware", "a100_to_mi250x", 79, 0),
    ],
)
def test_published_scores(name, suite, track, correct, unsafe):
    block = score(predict(name, suite=suite, track=track), suite=suite, track=track, resamples=0).overall
    assert (block.correct, block.approved_memory_failure) == (correct, unsafe)


@pytest.fixture(scope="module")
def task():
    """One whose sources include both unusable labels."""
    return next(task for task in load_suite().tasks("model_transfer") if {A, F} <= set(task.sources.observed_state))


def test_outcomes_outside_a_tasks_sources_change_nothing(task):
    def scramble(frame):
        frame.loc[~frame.configuration_id.isin(task.sources.configuration_id), ["observed_state", PEAK]] = [A, "123"]
        return frame

    edit(copy_suite() / "outcomes.csv", scramble)
    scrambled = next(each for each in load_suite("lab").tasks("model_transfer") if each.task_id == task.task_id)
    for name in BUILT_INS:
        pd.testing.assert_frame_equal(run(name, [scrambled]), run(name, [task]), obj=name)


@pytest.mark.parametrize("name", BUILT_INS)
@pytest.mark.parametrize("label", [A, F])
def test_sources_of_one_label_are_enough(task, name, label):
    sources = task.sources[task.sources.observed_state == label]
    targets = task.targets.assign(source_configuration_id=sources.configuration_id.iloc[0])
    answer = run(name, [replace(task, sources=sources, targets=targets)])
    assert len(answer) == 6
    if name in ("logistic", "random_forest"):
        assert set(answer.predicted_state) == set(sources.observed_state)


def test_a_predictor_says_which_column_it_lacks():
    edit(copy_suite() / "configurations.csv", lambda frame: frame.drop(columns="actor_micro_batch"))
    assert len(predict("ds3_full", suite="lab", track="horizon_transfer")) == 4
    with pytest.raises(SuiteError, match=r"analytic_bf16 .* actor_micro_batch"):
        predict("analytic_bf16", suite="lab")


def test_a_labs_own_model_needs_only_its_shapes():
    edit(copy_suite("scale") / "configurations.csv", lambda f: f.replace("Qwen/Qwen2.5-7B-Instruct", "lab/ours"))
    with pytest.raises(SuiteError, match="lab/ours"):
        predict("analytic_bf16", suite="lab")
    header = "model_id,hidden_size,layers,attention_heads,kv_heads,intermediate_size,vocab_size,qkv_bias"
    write("lab/architectures.csv", [header, "lab/ours,3584,28,28,4,18944,152064,yes"])
    pd.testing.assert_frame_equal(predict("analytic_bf16", suite="lab"), predict("analytic_bf16", suite="scale"))


def test_the_table_is_repeatable_and_its_check_ignores_only_noise(cli, monkeypatch):
    one_of_each_kind = ("source_label", "logistic", "stage_model")
    monkeypatch.setattr("rlvrambench.predictors.baselines.BUILT_INS", {n: BUILT_INS[n] for n in one_of_each_kind})

    def table(*options, code=0):
        return cli("baseline-table", "--suite", "scale", *options, code=code)

    table()
    table("--output", "again")
    files = [path for path in Path("baselines").rglob("*") if path.is_file()]
    assert len(files) == len(one_of_each_kind) + 2
    assert all(path.read_bytes() == Path("again", *path.parts[1:]).read_bytes() for path in files)
    noisy = "baselines/scale/stage_model.csv"
    edit(noisy, lambda frame: frame.assign(predicted_peak_mib=frame.predicted_peak_mib.astype(float) + 1e-4))
    table("--check")
    edit(noisy, lambda frame: frame.assign(predicted_peak_mib=frame.predicted_peak_mib.astype(float) + 1))
    edit("baselines/scale/logistic.csv", lambda frame: frame.replace(W, F))
    Path("baselines/table.csv").unlink()
    report = table("--check", code=1).err
    assert all(name in report for name in ("stage_model.csv", "logistic.csv", "table.csv"))
    assert "source_label" not in report


def test_the_table_of_a_bare_suite_leaves_out_what_cannot_run(cli):
    assert "source_label" in cli("baseline-table", "--data", tiny_suite([W, F])).err
    assert pd.read_csv("baselines/table.csv").name.tolist() == ["always_approve", "always_reject"]
