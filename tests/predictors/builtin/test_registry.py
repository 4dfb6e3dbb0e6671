"""What holds for every built-in predictor, and the scores that were published for some."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, A, F, W, copy_suite, edit, needs_references, tiny_suite, write

from rlvrambench import SuiteError, load_suite, predict, score
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.runner import run

PEAK = "max_completed_run_peak_mib"


@needs_references
def test_the_published_baselines_query_by_query():
    published = pd.read_csv(SHARED / "methods/published_scores.csv")
    labels = pd.read_csv(SHARED / "methods/predictions.csv").set_index("query_id")
    suite = load_suite()
    peaks = pd.read_csv(SHARED / "methods/peaks.csv").set_index("configuration_id")
    peaks = peaks.loc[suite.queries.target_configuration_id].reset_index()
    calibrated = pd.read_csv(SHARED / "methods/calibrated_peaks.csv").set_index("query_id").calibrated_bf16
    peaks["calibrated_bf16"] = calibrated[suite.queries.query_id].to_numpy()
    tasks = list(suite.tasks())
    assert len(published) == 70
    for name, rows in published.groupby("method"):
        ours = run(name, tasks)
        assert ours.predicted_state.tolist() == labels[name][ours.query_id].tolist()
        if name in peaks:
            np.testing.assert_allclose(ours.predicted_peak_mib, peaks[name], atol=0.01, rtol=0)
        for row in rows.to_dict("records"):
            block = score(ours, track=row["scope"], resamples=0).overall
            figures = vars(block) | {f"target_{label}": rates["support"] for label, rates in block.per_class.items()}
            figures["approved_within_margin"] = block.confusion[W][W]
            counts = row.keys() - {"method", "scope", "accuracy"}
            assert {key: figures[key] for key in counts} == {key: row[key] for key in counts}


@pytest.mark.parametrize(
    ("name", "suite", "track", "correct", "unsafe"),
    [
        ("analytic_fp32_master", "core", None, 366, 0),
        ("calibrated_bf16", "core", None, 344, 6),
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
