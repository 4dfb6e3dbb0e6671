"""import-runs on files as trackers and spreadsheets save them."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, SHARED, A, F, W, needs_references, write

from rlvrambench import load_suite, predict
from rlvrambench.suite.folder import BUNDLED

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


@pytest.fixture
def imported(cli):
    def run(content, flags=HOLD_OUT, code=0, output="lab"):
        text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        return cli("import-runs", write("runs.csv", text), "--output", output, *shlex.split(flags), code=code)

    return run


def table(folder="lab"):
    suite = load_suite(folder)
    return suite.configurations.merge(suite.outcomes)


AS_CLEAN = {
    "keys": (VERL, ""),
    "config prefix": (VERL.add_prefix("config."), ""),
    "MLflow": (VERL.rename(columns=lambda name: f"params.{name.replace('.', '/')}"), ""),
    "underscores": (VERL.rename(columns=lambda name: name.replace(".", "_").upper()), ""),
    "critic": (VERL.assign(**{"critic.ppo_micro_batch_size_per_gpu": 64, "critic.model.path": "x"}), ""),
    "a key of a like name": (VERL.assign(**{f"{MODEL}.lora_rank": 32, f"{MODEL}.lora.rank": 0}), ""),
    "unset keys": (VERL.assign(**{f"{ROLLOUT}.max_model_len": "-", f"{ACTOR}.ppo_micro_batch_size": None}), ""),
    "constant further columns": (CLEAN.assign(lora_rank=32, node_count=1, model_dtype="bf16"), ""),
    "a rank in words": (CLEAN.assign(lora_rank="r64"), ""),
    "two nodes": (VERL.assign(**{"trainer.nnodes": 2, "trainer.n_gpus_per_node": CLEAN.gpu_count // 2}), ""),
    "nodes by flag": (VERL.assign(**{"trainer.n_gpus_per_node": CLEAN.gpu_count // 2}), "--set node_count=2"),
    "older micro-batch": (
        CLEAN.drop(columns="actor_micro_batch").assign(**{f"{ACTOR}.ppo_micro_batch_size": [8, 64, 4, 32]}),
        "",
    ),
    "paths": (VERL.assign(**{f"{MODEL}.path": ["/m/" + name.split("/")[1] for name in CLEAN.model_id]}), ""),
    "columns that agree": (VERL.assign(gpu_count=["2", "", "2", "4"], model_id=CLEAN.model_id), ""),
    "a chosen column": (VERL.assign(gpus=CLEAN.gpu_count, gpu_count=1), "--column gpu_count=GPUs"),
    "constant": (CLEAN.drop(columns="device_capacity_mib"), "--set device_capacity_mib=46068"),
    "GiB": (CLEAN.assign(peak_mib=CLEAN.peak_mib / 1024), "--peak-unit gib"),
    "bytes": (CLEAN.assign(peak_mib=CLEAN.peak_mib * 2**20), "--peak-unit bytes"),
    "states": (CLEAN.drop(columns="oom").assign(State=STATES), "--column oom=State --failed Crashed"),
    "a lab's words": (CLEAN.assign(oom=["ok", "CUDA OOM", "Success", "done"]), "--failed 'cuda oom'"),
    "exit codes": (CLEAN.assign(oom=[0, 137, 0, 0]), "--failed 137"),
    "success": (CLEAN.assign(oom=~CLEAN.oom), "--failed false"),
    "oom logged only on failure": (CLEAN.assign(oom=["", 1.0, "", ""], status=STATES), ""),
    "placeholder peak": (CLEAN.assign(peak_mib=["30208", "ERR!", "33792 MiB", "45056"]), ""),
    "thousands": (CLEAN.assign(peak_mib=["30,208", "[N/A]", "33,792", "45,056"], device_capacity_mib="46,068"), ""),
    "German": (CLEAN.to_csv(index=False, sep=";", decimal=",").replace("True", "WAHR").replace("False", "FALSCH"), ""),
    "joined": (CLEAN[:2].to_csv(index=False) + CLEAN.iloc[2:, ::-1].to_csv(index=False), ""),
    "a name twice": (CLEAN.assign(note="a", other="b").rename(columns={"other": "note"}), ""),
    "a like name": (CLEAN.assign(total_training_time=[1, 2, 3, 4]), ""),
}


@pytest.mark.parametrize("name", AS_CLEAN)
def test_imports_as_the_clean_file(imported, name):
    content, flags = AS_CLEAN[name]
    imported(content, f"{HOLD_OUT} {flags}")
    assert load_suite("lab").fingerprint == "dfde37a86012"  # as the first release imported CLEAN
    assert sorted(table().observed_state) == [A, F, W, W]


@needs_references
@pytest.mark.parametrize("name", ["verl-keys", "mlflow", "excel-german", "sheets-thousands", "nvidia-smi-na"])
def test_reported_files(imported, name):
    imported((SHARED / "reported/ref-runs.csv").read_bytes(), output="clean")
    imported((SHARED / f"reported/runs-{name}.csv").read_bytes())
    assert load_suite("lab").fingerprint == load_suite("clean").fingerprint


def test_the_readers_warnings_are_shown(imported):
    assert "not UTF-8" in imported(CLEAN.assign(workload_id="数学").to_csv(index=False).encode("gbk")).err
    imported(CLEAN.assign(workload_id="≥4k"))
    assert set(table().workload_id) == {"≥4k"}
    text = CLEAN.assign(max_num_seqs=[1, 2, 3, 4]).to_csv(index=False)
    assert "line 3: 1 row ends before" in imported(text.replace("True,2\n", "True\n")).err
    ditto = CLEAN.assign(note=["a", "DITTO", "DITTO", "b"]).to_csv(index=False).replace("DITTO", '"')
    assert "line 3: a quote opens" in imported(ditto, code=1).err


def test_full_training_is_not_merged_with_lora(imported):
    imported(repeats({f"{MODEL}.lora_rank": [64, 64, 16, 0], "oom": [False, False, False, True]}))
    rows = table().query("model_id == @QWEN").sort_values("lora_rank")
    found = rows[["lora_rank", "adaptation", "observed_state", "eligible_processes"]].to_numpy().tolist()
    assert found == [[0, "full", F, 1], [16, "LoRA", W, 1], [64, "LoRA", W, 2]]
    assert len(set(load_suite("lab").setting)) == 4


def test_one_rank_for_all_runs_changes_no_id(imported):
    runs = CLEAN.assign(adaptation=["LoRA", "full", "", "lora"])
    imported(runs, output="without")
    assert "taken to be 0 where adaptation is full" in imported(runs.assign(lora_rank=32)).err
    assert load_suite("lab").fingerprint == load_suite("without").fingerprint
    assert table().query("adaptation == 'full'").lora_rank.tolist() == [0]


@pytest.mark.parametrize(
    "columns",
    [
        {f"{MODEL}.use_liger": ["true", "False"]},
        {"params.actor_rollout_ref/rollout/engine_kwargs/vllm/kv_cache_memory_bytes": ["-", 6e10]},
        {f"{ACTOR}.a_key_of_a_later_release": [1, 2]},
        {"critic.ppo_micro_batch_size_per_gpu": [1, 64]},
        {"enable_gradient_checkpointing": [True, False]},
        {"nnodes": [1, 2]},
        {"trainer.nnodes": [1, 2], "trainer.n_gpus_per_node": [2, 1]},
        {f"{ACTOR}.fsdp_config.model_dtype": ["fp32", "bfloat16"]},
        {f"{ACTOR}.ppo_max_token_len_per_gpu": [4096, 8192]},
        {f"{ROLLOUT}.response_length": [100, 200]},
        {f"{ACTOR}.use_dynamic_bsz": [True, True], "actor_rollout_ref.ref.log_prob_max_token_len_per_gpu": [10, 20]},
    ],
    ids=lambda columns: next(iter(columns))[-30:],
)
def test_runs_that_differ_in_a_memory_key_stay_apart(imported, columns):
    assert "3 runs gave 3 configurations" in imported(repeats(columns)).out
    assert table().query("model_id == @QWEN").recipe_variant.nunique() == 2


def test_results_and_harmless_keys_part_no_runs(imported):
    columns = ["Runtime", "critic/score/mean", "metrics.critic/rewards/max", f"{ACTOR}.optim.lr", "trainer/global_step"]
    same = {f"{MODEL}.use_liger": ["True", "true"], "params.trainer/logger/0": ["console", "mlflow"]}
    outcome = imported(repeats(dict.fromkeys(columns, (1, 2)) | same))
    assert "3 runs gave 2 configurations" in outcome.out
    assert "may bear on memory: model.use_liger=true" in outcome.err


def test_what_merged_runs_of_different_outcomes_differ_in_is_named(imported):
    runs = repeats({"oom": [False, False, True], "Name": list("abc"), "driver": [535, 535, 570], "user": list("uuu")})
    assert re.search(r"\(lines 2, 3, 4\).* differ in driver, Name\. ", imported(runs).err)
    assert "3 configurations" in imported(runs, f"{HOLD_OUT} --column recipe_variant=driver").out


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


def test_a_crash_is_not_guessed_to_be_out_of_memory(imported):
    runs = pd.concat([CLEAN, CLEAN[:1].assign(gpu_count="?")]).assign(oom=[*STATES, "running"])
    outcome = imported(runs)
    assert "left out 2 runs that neither finished nor ran out of memory: 1 'crashed', 1 'running'" in outcome.err
    assert sorted(table().observed_state) == [A, W, W]
    assert "--failed 'oom' matches no run" in imported(runs, f"{HOLD_OUT} --failed oom").err
    assert "1 '1'" in imported(CLEAN.assign(oom=[0, 137, 0, 1]), f"{HOLD_OUT} --failed 137").err
    assert "1 'KILLED'" in imported(CLEAN.assign(status=["FINISHED", "FAILED", "KILLED", "FINISHED"])).err
    assert sorted(table().observed_state) == [A, F, W]


def test_the_printed_flags_supply_the_missing_columns(imported):
    names = {"peak_mib": "GPU peak (MiB)", "device_capacity_mib": "memory.total", "oom": "State"}
    decoys = dict.fromkeys(["perf/max_memory_reserved_gb", "perf/cpu_peak_gb", f"{ACTOR}.profiler.peak_entries"], 50)
    runs = pd.DataFrame(decoys, VERL.index).join(VERL.assign(oom=STATES)).rename(columns=names)
    error = imported(runs, code=1).err
    assert "leaves vLLM out" in error
    flags = re.findall(r"add (--column (?:'.*?'|[^ ,]+))", error)
    assert "4 runs gave 4" in imported(runs, " ".join([*flags, "--failed crashed"])).out


@pytest.mark.parametrize(
    ("runs", "flags", "message"),
    [
        ("Name,Runtime\na,1\n", "", "no column peak_mib"),
        (VERL.assign(gpu_count=2), "", "line 3: gpu_count is 2 by 'gpu_count', but 4 by 'trainer.n_gpus_per_node'"),
        (VERL.assign(model_id=QWEN), "", f"line 4: model_id is '{QWEN}' by 'model_id', but '{LLAMA}'"),
        (CLEAN.assign(adaptation="lora", lora_rank=0), "", "rank 0 is full training"),
        (CLEAN.assign(device_capacity_mib=0), "", "1 or more, not '0'"),
        (CLEAN.assign(device_capacity_mib=46068 * 2**20), "--peak-unit bytes", "too large for a GPU"),
        (CLEAN.assign(device_capacity_mib=45), "--peak-unit GiB", "give MiB, not GiB"),
        (CLEAN, "--peak-unit GiB", "'30208' GiB is above the capacity"),
        (CLEAN.assign(oom="crashed"), "", "no run is left"),
        (CLEAN.assign(oom=["", True, False, False]), "", "line 2: oom has no value"),
        (CLEAN.drop(columns="gpu_count"), "", "no column gpu_count"),
        (
            VERL.assign(**{f"{ACTOR}.use_dynamic_bsz": CLEAN.oom}),
            "--hold-out actor_micro_batch",
            "line 3: actor_micro_batch has no value",
        ),
        (CLEAN, "--column peak_mib=perf/max_memory_allocated_gb", "not the device's peak"),
        (CLEAN, "--column peak_mib=peek_mib", "Did you mean peak_mib?"),
        (CLEAN, "--column gpus=gpu_count", "--column takes OURS=THEIRS: unknown column 'gpus'"),
        (CLEAN, "--column peak_mib", "--column takes OURS=THEIRS, not 'peak_mib'"),
        (CLEAN, "--set gpu_count=8", "--set gpu_count fills blanks only"),
        (CLEAN, "--set lora_rank=many", "--set lora_rank must be a whole number"),
        (CLEAN, "--set lora_rank=8 --set lora_rank=16", "twice"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(imported, runs, flags, message):
    error = imported(runs, flags, code=1).err
    assert message in error
    assert "no header" not in error
    assert not Path("lab").exists()


def test_a_further_column_can_be_held_out(imported):
    assert "in 2 tasks" in imported(CLEAN.assign(lora_rank=[8, 16, 8, 16]), f"--hold-out {MODEL}.lora_rank").out
    assert sorted(set(task.targets.lora_rank) for task in load_suite("lab").tasks()) in ([{8}, {16}], [{16}, {8}])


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
    assert told.fillna(0).to_dict() == {"models/net": 64, "@org/model": 32, "unheard/of": 0, "'=1+1": 0}
    assert pd.read_csv("lab/architectures.csv").by.fillna("").tolist() == ["me", ""]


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


def test_the_manuals_example(cli):
    page = (ROOT / "docs/own-runs.md").read_text(encoding="utf-8")
    command = re.search(r"```sh\nrlvrambench (.*?[^\\])\n", page, re.DOTALL)[1].replace("\\\n", " ")
    write("docs/example-wandb.csv", (ROOT / "docs/example-wandb.csv").read_bytes())
    assert cli(*shlex.split(command)).out.startswith(re.search(r"```text\n(.*?)```", page, re.DOTALL)[1])
