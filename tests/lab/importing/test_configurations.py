import json

import pandas as pd
from helpers import F, W, write
from lab.importing.samples import (
    ACTOR,
    CLEAN,
    CONFIG,
    MODEL,
    QWEN,
    VERL,
    repeats,
    table,
)

from rlvrambench import load_suite


def test_full_training_is_not_merged_with_lora(imported):
    imported(repeats({f"{MODEL}.lora_rank": [64, 64, 16, 0], "oom": [False, False, False, True]}))
    rows = table().query(f"model_id == {QWEN!r}").sort_values("lora_rank")
    found = rows[["lora_rank", "adaptation", "observed_state", "eligible_processes"]].to_numpy().tolist()
    assert found == [[0, "full", F, 1], [16, "LoRA", W, 1], [64, "LoRA", W, 2]]
    assert len(set(load_suite("lab").setting)) == 4


def test_one_rank_for_all_runs_changes_no_id(imported):
    runs = CLEAN.assign(adaptation=["LoRA", "full", "", "lora"])
    imported(runs, output="without")
    assert "taken to be 0 where adaptation is full" in imported(runs.assign(lora_rank=32)).err
    assert load_suite("lab").fingerprint == load_suite("without").fingerprint
    assert table().query("adaptation == 'full'").lora_rank.tolist() == [0]


def test_blank_keys_get_verls_defaults(imported):
    outcome = imported(VERL.assign(**{f"{MODEL}.lora_rank": [8, "-", 8, 8], "algorithm.adv_estimator": "gae"}))
    assert "VERL's defaults: lora_rank=0 in 1 run" in outcome.err
    assert "will assume rollout_tp_size=1," in outcome.err
    assert table().query("adaptation == 'full'")[["algorithm", "observed_state"]].to_numpy().tolist() == [["PPO", F]]


def test_dynamic_batching_replaces_the_micro_batch(imported):
    runs = VERL.assign(**{f"{ACTOR}.use_dynamic_bsz": CLEAN.oom, f"{ACTOR}.ppo_max_token_len_per_gpu": 3072})
    assert "1 run batched dynamically" in imported(runs).err
    told = pd.concat(task.targets for task in load_suite("lab").tasks()).sort_values("vllm_gpu_memory_utilization")
    assert told.actor_micro_batch.tolist() == [4, 2, 8, 3]
    assert told.actor_max_tokens_per_gpu.fillna(0).tolist() == [0, 0, 0, 3072]


def test_a_local_config_joins_the_users_own_shapes(imported):
    write("models/net/config.json", json.dumps(CONFIG | {"model_type": "llama"}))
    shapes = ["model_id;hidden_size;layers;attention_heads;intermediate_size;vocab_size;by", "@org/model;32;1;2;8;9;me"]
    write("lab/architectures.csv", shapes)
    runs = VERL.assign(**{f"{MODEL}.path": ["models/net", "@org/model", "unheard/of", "=1+1"]})
    for _ in range(2):
        error = imported(runs).err
        assert "read from models/net/config.json" in error
        assert "need the shapes of =1+1, unheard/of:" in error
    told = pd.concat(task.targets for task in load_suite("lab").tasks()).set_index("model_id").hidden_size
    assert told.fillna(0).to_dict() == {"net": 64, "model": 32, "unheard/of": 0, "'=1+1": 0}
    assert pd.read_csv("lab/architectures.csv").by.fillna("").tolist() == ["me", ""]


def test_mean_tokens_is_a_measurement(imported):
    imported(CLEAN.assign(mean_tokens=[300.5, "", 400, 500]))
    assert load_suite("lab").fingerprint == "dfde37a86012"
    assert sorted(table().mean_tokens.fillna(0)) == [0, 300.5, 400, 500]
    for task in load_suite("lab").tasks():
        assert "mean_tokens" in task.sources
        assert "mean_tokens" not in task.targets
