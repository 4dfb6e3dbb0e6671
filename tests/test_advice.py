import json
import random

import pandas as pd
import pytest
from conftest import ROOT, F, W, write

from rlvrambench import RlvrambenchError, advise
from rlvrambench.advice import verdict
from rlvrambench.advice.models import read_config
from rlvrambench.verl import old_keys as keys

QWEN = [f"Qwen/Qwen2.5-{size}B-Instruct" for size in (1.5, 3, 7)]
RECIPE = {keys.ALGORITHM: "grpo", keys.LORA_RANK: 64, keys.TENSOR_PARALLEL: 1}
RUN = RECIPE | {keys.MODEL: QWEN[1], keys.GPUS: 2}
MODELS = pd.read_csv(ROOT / "data/architectures.csv")
SMOL = {
    "model_type": "llama",
    "hidden_size": 576,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}


def ask(changes=(), device=40960, **options):
    return advise(RUN | dict(changes), device_mib=device, **options)


@pytest.fixture
def no_suggestions(monkeypatch):
    """The search is most of the time that a refusal takes, and has its own test."""
    monkeypatch.setattr(verdict._Adviser, "smallest_changes", lambda *_: [])


def test_it_is_consistent_with_the_measurements(no_suggestions):
    folders = [ROOT / "data" / name for name in ("core", "scale", "hardware")]
    runs = pd.concat(pd.read_csv(f / "configurations.csv").merge(pd.read_csv(f / "outcomes.csv")) for f in folders)
    approved = {W: [], F: []}
    for run in runs[runs.observed_state.isin(approved)].drop_duplicates("configuration_id").to_dict("records"):
        overrides = {name: run[key.column] for name, key in keys.KEYS.items() if key.column} | RECIPE
        approved[run["observed_state"]].append(advise(overrides, device_mib=run["device_capacity_mib"]).verdict == W)
    assert (sum(approved[F]), len(approved[F])) == (0, 77)
    assert (sum(approved[W]), len(approved[W])) == (247, 253)


def random_run(draw):
    settings = {
        keys.MODEL: draw.choice(QWEN),
        keys.GPUS: draw.choice([1, 2, 4, 8]),
        keys.SHARE: draw.randint(40, 90) / 100,
        keys.MICRO_BATCH: draw.choice([1, 4, 16, 32]),
        keys.OFFLOAD: draw.random() < 0.4,
        keys.FREE_CACHE: draw.random() < 0.8,
        keys.DYNAMIC_BATCH: draw.random() < 0.1,
    }
    return settings, draw.choice([40960, 49152, 65520, 81920])


@pytest.mark.parametrize(
    "lever", [keys.SHARE, keys.MODEL, keys.PROMPT, keys.RESPONSE, "num_hidden_layers", "hidden_size"]
)
def test_more_never_turns_a_refusal_into_an_approval(no_suggestions, lever):
    draw, crossings = random.Random(lever), 0
    ladders = {keys.SHARE: [0.4, 0.55, 0.7, 0.85], keys.MODEL: QWEN, "num_hidden_layers": [8, 24, 40, 64]}
    wide = SMOL | {"hidden_size": 3072, "intermediate_size": 12288}
    for _ in range(12):
        (settings, device), approvals = random_run(draw), []
        for value in ladders.get(lever, [256, 2048, 4096, 8192]):
            config = write("config.json", json.dumps(wide | {lever: value})) if lever in SMOL else None
            approvals.append(
                ask(settings | ({} if config else {lever: value}), device, model_config=config).verdict == W
            )
        assert approvals == sorted(approvals, reverse=True), (settings, device)
        crossings += len(set(approvals)) == 2
    assert crossings


def test_each_suggestion_is_approved():
    draw, tried = random.Random(0), 0
    for _ in range(25):
        settings, device = random_run(draw)
        for suggestion in ask(settings, device).suggestions:
            again = ask(settings | dict(override.split("=") for override in suggestion["overrides"]), device)
            assert (again.verdict, again.peak_mib) == (W, pytest.approx(suggestion["peak_mib"]))
            tried += 1
    assert tried >= 10


def test_the_suggested_share_is_the_highest_that_is_approved():
    share = float(ask({keys.SHARE: 0.85}).suggestions[0]["overrides"][0].removeprefix(f"{keys.SHARE}="))
    assert ask({keys.SHARE: share + 0.01}).verdict != W


def test_a_share_that_cannot_hold_the_weights_is_refused():
    advice = ask({keys.MODEL: QWEN[2], keys.GPUS: 4, keys.SHARE: 0.3})
    assert (advice.verdict, advice.limiting_stage) == (F, "vllm_start")
    assert advice.suggestions[0]["overrides"] == [f"{keys.SHARE}=0.41"]  # its 14.2 GiB, and 0.05 for the cache


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({keys.ALGORITHM: "gae"}, "PPO"),
        ({keys.LORA_RANK: 0}, "full training"),
        ({keys.TENSOR_PARALLEL: 2}, "tensor parallelism"),
        ({keys.NODES: 2}, "several nodes"),
        ({keys.RESPONSE: 32768}, "a length of 33,280"),
        ({"actor_rollout_ref.rollout.name": "sglang"}, "other than vLLM"),
        ({"actor_rollout_ref.actor.megatron.param_offload": True}, "other than FSDP"),
    ],
)
def test_what_was_never_measured_gets_a_rough_estimate_only(change, reason):
    advice = ask(change)
    assert (advice.verdict, len(advice.reasons), advice.suggestions) == ("cannot_vouch", 1, [])
    assert reason in advice.reasons[0]
    assert advice.peak_mib > 20_000


def test_smaller_departures_are_caveats():
    advice = ask({"actor_rollout_ref.model.use_liger": True}, device=81920)
    assert advice.verdict == W
    for phrase in ("device of 81,920", "layered_summon is False", "use_liger", "took one step"):
        assert phrase in " ".join(advice.caveats)
    assert "layered_summon" not in " ".join(ask({"actor_rollout_ref.rollout.layered_summon": True}).caveats)


COMMAND = f"""CUDA_VISIBLE_DEVICES=0,1 python3 -m verl.trainer.main_ppo \\
    {keys.ALGORITHM}=grpo {keys.MODEL}='{QWEN[1]}' +{keys.LORA_RANK}=64 {keys.GPUS}=8 ++{keys.GPUS}=2 \\
    {keys.TENSOR_PARALLEL}=1 trainer.logger='["console", "wandb"]' data.train_files=$HOME/x.parquet \\
    actor_rollout_ref.actor.ppo_mini_batch_size=64 critic.model.path=x $@ 2>&1 | tee log"""


def test_a_pasted_launch_command(cli):
    expected = ask()
    assert advise(COMMAND, device_mib=40960).peak_mib == expected.peak_mib
    assert cli("advise", "--device-mib", 40960, COMMAND, "--format", "json").json["verdict"] == W
    text = cli("advise", "--device-mib", 40960, "python", "-m", *(f"{k}={v}" for k, v in RUN.items())).out
    for phrase in (
        f"{expected.peak_mib:,.0f} MiB (95% range",
        "Headroom",
        "generation",
        "Qwen2.5-3B, 2 GPUs",
        f"{keys.SHARE}=0.5",
    ):
        assert phrase in text


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("actor_rollout_ref.rollout.gpu_memory_utilisation=0.9", f"Did you mean {keys.SHARE}?"),
        ("actor_rollout_ref.actor.param_offload=True", f"Did you mean {keys.OFFLOAD}?"),
        ("trainer.n_gpus=2", f"Did you mean {keys.GPUS}?"),
        ("gpu_count=2", f"Did you mean {keys.GPUS}?"),
        (f"{keys.SHARE}=70", "from 0 to 1"),
        (f"{keys.GPUS}=0", "1 or more"),
        (f"{keys.GPUS}=", "1 or more"),
        (f"{keys.GPUS}=$(touch ran)", "nothing is expanded"),
        ("train.sh", "no script is run"),
        ("--config-name=mine", "give a config file's settings"),
        (f"{keys.MODEL}=someone/else", "--model-config"),
    ],
)
def test_bad_overrides(word, message):
    with pytest.raises(RlvrambenchError) as caught:
        advise([f"{keys.MODEL}={QWEN[0]}", word], device_mib=40960)
    assert message in str(caught.value)


def test_gib_for_mib_is_caught(cli):
    assert "in MiB" in cli("advise", "--device-mib", 40, f"{keys.MODEL}={QWEN[0]}", code=1).err


@pytest.mark.parametrize("row", MODELS.to_dict("records"), ids=MODELS.model_family)
def test_a_config_gives_the_known_counts(row):
    family = {"qwe": "qwen2", "gra": "granite", "phi": "phi3", "mis": "mistral"}[row["model_family"][:3]]
    columns = [
        "hidden_size",
        "layers",
        "attention_heads",
        "kv_heads",
        "intermediate_size",
        "vocab_size",
        "tied_embeddings",
    ]
    config = dict(zip(SMOL, [family, *(row[name] for name in columns)], strict=True))
    shape, caveats = read_config(write("config.json", json.dumps(config)))
    assert (shape, caveats) == ({name: row[name] for name in shape}, [])


def test_a_local_model_folder():
    write("smol/config.json", json.dumps(SMOL))
    assert ask({keys.MODEL: "smol"}).parameters == 134_515_008
    large = write("large.json", json.dumps(SMOL | {"hidden_size": 8192, "intermediate_size": 28672}))
    assert "the largest had 7.6B" in ask(model_config=large).reasons[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mixtral", "num_local_experts": 8}, "'mixtral' is a mixture of experts"),
        ({"model_type": "qwen2_vl", "vision_config": {}}, "'qwen2_vl' is multimodal"),
        ({"architectures": ["BertForMaskedLM"]}, "not a decoder-only"),
        ({"hidden_size": "wide", "vocab_size": None}, "hidden_size, vocab_size"),
    ],
)
def test_other_models_are_refused_by_name(change, message):
    with pytest.raises(RlvrambenchError, match=message):
        ask(model_config=write("config.json", json.dumps(SMOL | change)))


def test_a_labs_runs_teach_it_their_device(cli):
    header = "model_id,gpu_count,vllm_gpu_memory_utilization,actor_micro_batch,max_model_len,device_capacity_mib"
    rows = [f"{QWEN[1]},2,{u},{b},1024,81920,{81920 * u + 9000:.0f},no" for u in (0.5, 0.7) for b in (4, 16)]
    cli(
        "import-runs",
        write("r.csv", [f"{header},peak_mib,oom", *rows]),
        "--hold-out",
        "actor_micro_batch",
        "--output",
        "lab",
    )
    run = {keys.SHARE: 0.6, keys.MICRO_BATCH: 16, keys.STEPS: 1}
    before, after = ask(run, 81920), ask(run, 81920, data="lab")
    assert before.peak_mib > 64_000
    assert after.peak_mib == pytest.approx(81920 * 0.6 + 9000, abs=700)
    assert after.nearest_run["suite"] == "lab"
    json.dumps(after.to_dict(), allow_nan=False)
