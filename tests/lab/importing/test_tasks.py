import re

import pandas as pd
import pytest
from helpers import A, F, W
from lab.importing.samples import CLEAN, COLUMNS, FLAT, HEADER, HOLD_OUT, MI250X, MODEL, repeats, table

from rlvrambench import load_suite, predict
from rlvrambench.suite.folder import BUNDLED


def test_the_mi250x_runs_give_the_bundled_track(imported):
    assert "89 runs gave 76 configurations in 4 tasks; 63 rest on a single run" in imported(FLAT.to_csv()).out
    suite = load_suite("lab")
    both = suite.configurations.merge(suite.outcomes).merge(MI250X, on=COLUMNS)
    assert len(both) == 89
    assert (both.observed_state_x == both.observed_state_y).all()
    for task in suite.tasks():
        assert len(task.sources) + len(task.targets) == 76
        assert not set(task.sources.model_id) & set(task.targets.model_id)
        matched = task.sources.set_index("configuration_id").loc[task.targets.source_configuration_id]
        assert matched.workload_id.tolist() == task.targets.workload_id.tolist()


def test_a_configuration_is_labelled_by_its_worst_run(imported):
    rows = ["2,1,40960,38912,no", "2,2,40960,9000,no", "2,2,40960,38913,no", "4,1,40960,9000,no", "4,1,40960,40900,yes"]
    imported([HEADER, *rows], "--hold-out gpu_count")
    suite = load_suite("lab")
    table = suite.configurations.merge(suite.outcomes).sort_values(["gpu_count", "actor_micro_batch"])
    assert table.observed_state.tolist() == [W, A, F]
    assert table.max_completed_run_peak_mib.tolist() == [38912, 38913, 9000]


@pytest.mark.parametrize(
    ("rows", "hold_out", "message"),
    [
        (["2,1,40960,9000,no"], "gpu_count", "has 1 value"),
        ([], "gpu_count", "no runs"),
        ([], "model_id", "no column model_id"),
        ([], "oom", "to hold out"),
    ],
)
def test_nothing_to_hold_out(imported, rows, hold_out, message):
    assert message in imported([HEADER, *rows], f"--hold-out {hold_out}", code=1).err


def test_what_merged_runs_of_different_outcomes_differ_in_is_named(imported):
    runs = repeats({"oom": [False, False, True], "Name": list("abc"), "driver": [535, 535, 570], "user": list("uuu")})
    assert re.search(r"\(line 2, line 3, line 4\).* differ in driver, Name\. ", imported(runs).err)
    assert "3 configurations" in imported(runs, f"{HOLD_OUT} --column recipe_variant=driver").out


def test_a_further_column_can_be_held_out(imported):
    assert "in 2 tasks" in imported(CLEAN.assign(lora_rank=[8, 16, 8, 16]), f"--hold-out {MODEL}.lora_rank").out
    assert sorted(set(task.targets.lora_rank) for task in load_suite("lab").tasks()) in ([{8}, {16}], [{16}, {8}])


def test_without_hold_out_the_bundled_runs_are_the_sources(imported):
    bundled = pd.concat(table(name) for name in BUNDLED).drop_duplicates("configuration_id")
    imported(CLEAN)
    held_out_ids = set(table().configuration_id)
    imported(CLEAN.assign(lora_rank=[0, 8, 8, 8]), "")
    (task,) = load_suite("lab").tasks()
    assert len(task.targets) == 4
    assert not set(task.targets.configuration_id) & (held_out_ids | set(bundled.configuration_id))
    columns = ["configuration_id", "observed_state", "max_completed_run_peak_mib", "free_cache_engine", "gpu_count"]
    expected = bundled.sort_values("configuration_id", ignore_index=True)[columns]
    pd.testing.assert_frame_equal(task.sources[columns], expected)
    assert task.targets.notna().all(axis=None)
    assert set(task.targets.algorithm) == {"GRPO"}
    assert set(task.sources.query("adaptation == 'LoRA'").lora_rank) == {64}
    for name in ("stage_model", "logistic", "source_label", "calibrated_bf16"):
        assert len(predict(name, suite="lab")) == 4


def test_one_run_is_matched_to_its_bundled_twin(imported):
    twin = table("scale").query("observed_state == @F").iloc[[0]]
    imported(twin.iloc[:, 1:25].assign(peak_mib="", oom=True), "")
    (task,) = load_suite("lab").tasks()
    matched = task.sources.set_index("configuration_id").loc[task.targets.source_configuration_id]
    assert matched.iloc[0, :24].filter(twin.columns).to_dict() == twin.iloc[0, 1:25].to_dict()


MAIN = ["model_id", "gpu_count", "vllm_gpu_memory_utilization", "actor_micro_batch", "device_capacity_mib"]
LENGTHS = ["max_prompt_length", "max_response_length"]
TWO = pd.concat([FLAT[FLAT.oom][:1], FLAT[~FLAT.oom][-1:]])


@pytest.mark.parametrize(
    ("runs", "count"),
    [
        (TWO, 2),
        (TWO[[*MAIN, *LENGTHS, "oom"]].assign(peak_mib=65000), 2),
        (TWO.assign(accelerator="our cards", model_id="/models/" + TWO.model_id), 2),
        (TWO.assign(workload_id="renamed"), 1),  # the one whose peak gives it away
        (TWO[[*MAIN, "peak_mib", "oom"]], 1),
        (TWO.assign(rollout_n=77), 0),
        (TWO.assign(lora_rank=8), 0),
        (TWO[["gpu_count", "device_capacity_mib", "oom"]].assign(peak_mib=65000), 0),
    ],
)
def test_repeats_of_bundled_runs_are_counted(imported, runs, count):
    assert re.findall(r"already hold (\d+)", imported(runs, "").err) == [str(count)] * bool(count)
