import pytest
from helpers import SHARED, A, F, W, needs_references
from lab.importing.samples import ACTOR, CLEAN, HOLD_OUT, MODEL, QWEN, ROLLOUT, STATES, VERL, repeats, table

from rlvrambench import load_suite
from rlvrambench.errors import SuiteError
from rlvrambench.lab.importing.runs import kept_keys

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
    "a switch named as a status": (
        CLEAN.drop(columns="oom").assign(oom_status=[0, 1, 0, 0]),
        "--column oom=oom_status",
    ),
    "exit codes": (CLEAN.assign(oom=[0, 137, 0, 0]), "--failed 137"),
    "success": (CLEAN.assign(oom=~CLEAN.oom), "--failed false"),
    "oom logged only on failure": (CLEAN.assign(oom=["", 1.0, "", ""], status=STATES), ""),
    "placeholder peak": (CLEAN.assign(peak_mib=["30208", "ERR!", "33792 MiB", "45056"]), ""),
    "thousands": (CLEAN.assign(peak_mib=["30,208", "[N/A]", "33,792", "45,056"], device_capacity_mib="46,068"), ""),
    "German": (CLEAN.to_csv(index=False, sep=";", decimal=",").replace("True", "WAHR").replace("False", "FALSCH"), ""),
    "joined": (CLEAN[:2].to_csv(index=False) + CLEAN.iloc[2:, ::-1].to_csv(index=False), ""),
    "a name twice": (CLEAN.assign(note="a", other="b").rename(columns={"other": "note"}), ""),
    "a mean in words": (CLEAN.assign(mean_tokens=["long", 300, "short", 400]), ""),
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
    assert table().query(f"model_id == {QWEN!r}").recipe_variant.nunique() == 2


def test_a_key_that_keeps_runs_apart_is_named(imported):
    assert f"{ACTOR}.strategy" in imported(repeats({f"{ACTOR}.strategy": ["fsdp", "fsdp2"]})).err


def test_results_and_harmless_keys_part_no_runs(imported):
    columns = ["Runtime", "critic/score/mean", "metrics.critic/rewards/max", f"{ACTOR}.optim.lr", "trainer/global_step"]
    same = {f"{MODEL}.use_liger": ["True", "true"], "params.trainer/logger/0": ["console", "mlflow"]}
    outcome = imported(repeats(dict.fromkeys(columns, (1, 2)) | same))
    assert "3 runs gave 2 configurations" in outcome.out
    assert "may bear on memory: model.use_liger=true" in outcome.err


def test_keys_that_all_runs_share_are_kept_and_move_no_id(imported):
    shared = {
        f"{MODEL}.use_liger": "True",
        f"{ACTOR}.strategy": "megatron",
        f"{ROLLOUT}.name": "SGLang",
        f"{ROLLOUT}.load_format": "safetensors",
        f"{ACTOR}.a_key_of_a_later_release": "3.0",
    }
    without_effect = {f"{ROLLOUT}.dtype": "bfloat16", "critic.optim.lr": 1e-5, f"{ACTOR}.optim.lr": 1e-6}
    imported(VERL.assign(**shared, **without_effect))
    assert load_suite("lab").fingerprint == "dfde37a86012"
    expected = dict(zip(shared, [True, "megatron", "sglang", "safetensors", 3], strict=True))
    assert [kept_keys(row) for row in table().to_dict("records")] == [expected] * 4


def test_flags_give_the_keys_that_a_spreadsheet_lacks(imported):
    imported(CLEAN.assign(engine="SGLang"), f"{HOLD_OUT} --column {ROLLOUT}.name=engine --set use_liger=True")
    assert kept_keys(table().iloc[0].to_dict()) == {f"{MODEL}.use_liger": True, f"{ROLLOUT}.name": "sglang"}
    assert "two_values" in imported(CLEAN.assign(use_liger=False), "--set use_liger=True", code=1).err


def test_a_key_is_kept_where_it_tells_no_two_runs_apart(imported):
    critic = {"algorithm.adv_estimator": ["grpo", "gae", "grpo", "grpo"], "critic.ppo_micro_batch_size_per_gpu": 8}
    imported(VERL.assign(**{f"{MODEL}.use_liger": [True, False, "-", False]}, **critic), "")
    (task,) = load_suite("lab").tasks()
    by_share = {row["vllm_gpu_memory_utilization"]: kept_keys(row) for row in task.targets.to_dict("records")}
    assert by_share == {
        0.5: {f"{MODEL}.use_liger": True},
        0.9: {"critic.ppo_micro_batch_size_per_gpu": 8},
        0.55: {},
        0.8: {},
    }
    assert not any(map(kept_keys, task.sources.to_dict("records")))


def test_an_older_import_has_its_keys_in_the_variant():
    variant = f"driver 535 lora_rank=8 {MODEL}.target_modules=['q', 'v'] {MODEL}.use_liger=true"
    assert kept_keys({"recipe_variant": variant}) == {
        f"{MODEL}.target_modules": "['q', 'v']",
        f"{MODEL}.use_liger": True,
    }
    with pytest.raises(SuiteError, match="verl_keys"):
        kept_keys({"verl_keys": "use_liger"})
