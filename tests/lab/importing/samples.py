"""Small tables of runs, as trackers and spreadsheets save them, and records."""

import json

import pandas as pd
from helpers import ROOT, F, write

from rlvrambench import load_suite

QWEN, LLAMA = "Qwen/Qwen2.5-3B-Instruct", "meta-llama/Llama-3.2-3B"
ACTOR, ROLLOUT, MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "rollout", "model"))
CLEAN = pd.DataFrame(
    {
        "model_id": [QWEN, QWEN, LLAMA, LLAMA],
        "gpu_count": [2, 4, 2, 4],
        "vllm_gpu_memory_utilization": [0.5, 0.9, 0.55, 0.8],
        "actor_micro_batch": [4, 16, 2, 8],
        "parameter_offload": [False, False, True, False],
        "max_prompt_length": 256,
        "max_response_length": 768,
        "device_capacity_mib": 46068,
        "peak_mib": pd.array([30208, None, 33792, 45056], dtype="Int64"),
        "oom": [False, True, False, False],
    }
)
KEYS = {
    "model_id": f"{MODEL}.path",
    "gpu_count": "trainer.n_gpus_per_node",
    "vllm_gpu_memory_utilization": f"{ROLLOUT}.gpu_memory_utilization",
    "actor_micro_batch": f"{ACTOR}.ppo_micro_batch_size_per_gpu",
    "parameter_offload": f"{ACTOR}.fsdp_config.param_offload",
    "max_prompt_length": "data.max_prompt_length",
    "max_response_length": "data.max_response_length",
}
VERL = CLEAN.rename(columns=KEYS)
STATES = ["finished", "crashed", "COMPLETED", "Finished"]
HOLD_OUT = "--hold-out model_id"
CONFIG = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "vocab_size": 99,
}


def repeats(columns):
    """The first run, once for each of the columns' values, and a run of another model."""
    count = len(next(iter(columns.values())))
    return VERL.iloc[[0] * count + [2]].assign(**{name: [*values, values[0]] for name, values in columns.items()})


def table(folder="lab"):
    suite = load_suite(folder)
    return suite.configurations.merge(suite.outcomes)


HARDWARE = pd.read_csv(ROOT / "data/hardware/configurations.csv").merge(
    pd.read_csv(ROOT / "data/hardware/outcomes.csv")
)
MI250X = HARDWARE[HARDWARE.device_capacity_mib == 65520]
COLUMNS = list(pd.read_csv(ROOT / "data/hardware/configurations.csv").columns[1:])
FLAT = MI250X[COLUMNS].assign(peak_mib=MI250X.max_completed_run_peak_mib, oom=MI250X.observed_state == F)
HEADER = "gpu_count,actor_micro_batch,device_capacity_mib,peak_mib,oom"


LAUNCH = {
    f"{MODEL}.path": QWEN,
    f"{MODEL}.lora_rank": 64,
    "algorithm.adv_estimator": "grpo",
    "trainer.n_gpus_per_node": 2,
    f"{ROLLOUT}.gpu_memory_utilization": 0.5,
    f"{ACTOR}.ppo_micro_batch_size_per_gpu": 4,
}


def record(name, changes=None, **fields):
    """Write runs/NAME.json: a completed run of LAUNCH with these changes, unless the fields say otherwise."""
    document = {
        "format_version": 1,
        "status": "completed",
        "peak_mib": 50000,
        "device_capacity_mib": 81559,
        "accelerator": "NVIDIA H100 80GB HBM3",
        "gpu_count": 2,
        "steps": 3,
        "mean_tokens": 412.5,
        "failing_stage": None,
        "config": LAUNCH | (changes or {}),
        "problems": [],
    }
    return write(f"runs/{name}.json", json.dumps(document | fields))
