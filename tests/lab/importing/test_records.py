import json
import re
from pathlib import Path

import pytest
from helpers import A, F, W, copy_suite
from lab.importing.samples import (
    ACTOR,
    MODEL,
    QWEN,
    ROLLOUT,
    record,
    table,
)

from rlvrambench import load_suite, predict
from rlvrambench.lab.advice.own_runs import read_data
from rlvrambench.lab.importing.runs import kept_keys

MICRO_BATCH = f"{ACTOR}.ppo_micro_batch_size_per_gpu"


def own_runs():
    return read_data("runs").runs


def test_a_folder_of_records_needs_no_flag(cli):
    record("fits")
    record("tight", {MICRO_BATCH: 8}, peak_mib=80000)
    record("fails", {MICRO_BATCH: 16}, status="out_of_memory", steps=0, mean_tokens=None, failing_stage="actor_update")
    record("crashed", status="other_failure")
    record("killed", status="unfinished", peak_mib=None, config=None)
    record("busy", status="out_of_memory", problems=["Another job held 30,000 MiB.\x1b[2J"])
    record("unknown", config=None)
    record("unreadable", {f"{ROLLOUT}.gpu_memory_utilization": "most"})
    outcome = cli("import-runs", "runs", "--output", "lab", "--set", "workload_id=maths")
    assert re.findall(r"Left out: (\d)", outcome.out) == ["2", "3"]
    assert re.findall(r"left out (\w+).json", outcome.err) == ["busy", "unknown", "unreadable"]
    assert "\x1b" not in outcome.err
    assert json.loads(Path("lab/manifest.json").read_text())["runs_left_out"] == 5

    ours = table().query("workload_id == 'maths'").sort_values("actor_micro_batch")
    assert ours.observed_state.tolist() == [W, A, F]
    assert ours.max_completed_run_peak_mib.fillna(0).tolist() == [50000, 80000, 0]
    assert ours.mean_tokens.fillna(0).tolist() == [412.5, 412.5, 0]
    assert ours.failing_stage.tolist() == ["", "", "actor_update"]
    (task,) = load_suite("lab").tasks()
    assert not {"mean_tokens", "steps", "failing_stage", "mean_response_tokens", "actor_updates"} & set(task.targets)
    assert task.targets.total_training_steps.nunique() == 1  # the steps that were reached would tell the outcome
    assert len(predict("stage_model_2", suite="lab")) == 3


def test_a_withheld_copy_is_the_same_however_the_runs_ended(cli):
    failed = {"status": "out_of_memory", "steps": 0, "mean_tokens": None, "failing_stage": "actor_update"}
    copies = []
    for fields in ({}, failed):
        record("only", **fields)
        cli("import-runs", "runs", "--output", "lab")
        cli("withhold", "--data", "lab", "--output", "public")
        copies.append({path.name: path.read_bytes() for path in Path("public").iterdir()})
    assert copies[0] == copies[1]


def test_a_key_that_the_config_lacks_had_verls_default():
    record("bare", config={f"{MODEL}.path": "/models/Qwen2.5-3B-Instruct"}, gpu_count=4)
    (run,) = own_runs().to_dict("records")
    names = ["model_id", "algorithm", "adaptation", "gpu_count", "rollout_tp_size", "layered_summon", "max_model_len"]
    assert [run[name] for name in names] == [QWEN, "PPO", "full", 4, 2, False, 32768]
    assert kept_keys(run)[f"{ROLLOUT}.load_format"] == "dummy"
    assert "actor_micro_batch" not in run


def test_only_keys_that_count_keep_records_apart():
    record("plain")
    record(
        "alike",
        {f"{ACTOR}.strategy": "fsdp", f"{ACTOR}.optim.lr": 0.1, "critic.model.lora_rank": 8, f"{ROLLOUT}.n": 1},
    )
    record("liger", {f"{MODEL}.use_liger": True})
    record("patched", {"our_fork.cache": None})
    runs = own_runs().sort_values("eligible_processes")
    assert runs.eligible_processes.tolist() == [1, 1, 2]
    *others, plain = map(kept_keys, runs.to_dict("records"))
    assert {key for kept in others for key in kept.keys() - plain.keys()} == {f"{MODEL}.use_liger", "our_fork.cache"}
    assert [kept["our_fork.cache"] for kept in others if "our_fork.cache" in kept] == [None]


def test_the_mean_is_that_of_the_run_that_set_the_label():
    record("a", peak_mib=50000, mean_tokens=300)
    record("b", peak_mib=60000, mean_tokens=500)
    record("c", peak_mib=55000, mean_tokens=700)
    assert own_runs().mean_tokens.tolist() == [500]
    record("d", status="out_of_memory", mean_tokens=900, failing_stage="log_probs")
    record("e", status="out_of_memory", mean_tokens=800, failing_stage="actor_update")
    assert own_runs()[["observed_state", "mean_tokens", "failing_stage"]].to_numpy().tolist() == [
        [F, 800, "actor_update"]
    ]


def test_what_was_seen_counts_against_a_run_however_it_ended():
    record("stopped", {MICRO_BATCH: 1}, status="unfinished", peak_mib=81200)
    record("crashed", {MICRO_BATCH: 2}, status="other_failure", peak_mib=81200)
    record("warming up", {MICRO_BATCH: 4, "trainer.critic_warmup": 9}, peak_mib=81200)
    record("two nodes", {MICRO_BATCH: 8, "trainer.nnodes": 2}, status="out_of_memory")
    record("only warming up", {MICRO_BATCH: 16, "trainer.critic_warmup": 9})
    record("busy", {MICRO_BATCH: 32}, peak_mib=81200, problems=["A GPU was busy: 9000 MiB were in use."])
    runs = own_runs().sort_values("actor_micro_batch")
    assert runs[["actor_micro_batch", "observed_state"]].to_numpy().tolist() == [[1, A], [2, A], [4, A], [8, F]]


def test_checkpoints_whose_paths_end_alike_keep_their_own_shapes(cli):
    for size in (64, 128):
        shapes = {"hidden_size": size, "layers": 2, "attention_heads": 4, "intermediate_size": 96, "vocab_size": 99}
        record(f"of {size}", {f"{MODEL}.path": "huggingface"}, model=shapes)
    cli("import-runs", "runs", "--output", "lab")
    (task,) = load_suite("lab").tasks()
    assert sorted(task.targets.hidden_size) == [64, 128]


@pytest.mark.parametrize(
    "fields",
    [{"status": "done"}, {"peak_mib": "50 GB"}, {"peak_mib": 48.8}, {"device_capacity_mib": 80, "peak_mib": 50}],
)
def test_a_damaged_record_is_named(cli, fields):
    record("sound")
    record("typed", **fields)
    assert "typed.json" in cli("import-runs", "runs", "--output", "lab", code=1).err
    assert not Path("lab").exists()


@pytest.mark.parametrize(
    "arguments",
    ["runs --output runs", "runs --output lab --failed 1", "core --output lab", "runs/sound.json --output lab"],
)
def test_refusals(cli, arguments):
    record("sound")
    copy_suite(to="core")
    cli("import-runs", *arguments.split(), code=1)
    assert [path.name for path in Path("runs").iterdir()] == ["sound.json"]
    assert not Path("lab").exists()


def test_no_usable_record(cli):
    record("killed", status="unfinished")
    assert "1 unfinished" in cli("import-runs", "runs", "--output", "lab", code=1).err
