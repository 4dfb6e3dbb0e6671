"""Launches that must not be approved, or must not be misread, going by the source of VERL and vLLM.

public_runs.csv restates settings and outcomes that others made public: VERL's device-tuning table
(verl-project/verl) and the logs of Rabenda/verl_customize. None has a measured peak.
"""

import csv
import json
import random
import shlex

import pytest
from helpers import ROOT, F, W, write
from omegaconf import OmegaConf

from rlvrambench import advise
from rlvrambench.verl import keys
from rlvrambench.verl.keys import ACTOR, MODEL, MODEL_SECTION, ROLLOUT, SHARE

CANNOT_VOUCH = "cannot_vouch"
BASE = (
    f"{keys.ALGORITHM}=grpo {keys.GPUS}=4 {keys.LORA_RANK}=64 {keys.TENSOR_PARALLEL}=1 {MODEL}=Qwen/Qwen2.5-3B-Instruct"
)
SEVEN = f"{MODEL}=Qwen/Qwen2.5-7B-Instruct"
LAYERED = f"{keys.LAYERED_SUMMON}=True {keys.LOAD_FORMAT}=safetensors"


def ask(*more, gpu="A100-40GB"):
    return advise(" ".join([BASE, *more]), gpu=gpu)


def test_an_unset_model_length_is_the_models_own():
    phi = f"{MODEL}=microsoft/Phi-4-mini-instruct {LAYERED}"
    advice = ask(phi)
    assert (advice.verdict, advice.limiting_stage, advice.assumed[keys.MODEL_LENGTH]) == (F, "vllm_start", 131072)
    assert advice.suggestions[0]["overrides"][0] == f"{keys.MODEL_LENGTH}=1024"
    shortened = ask(phi, f"{keys.MODEL_LENGTH}=1024")
    assert shortened.verdict == W
    assert "0.7.0 alone" in " ".join(shortened.caveats)


def test_without_layered_summon_the_whole_model_is_gathered():
    advice = ask(SEVEN, f"{SHARE}=0.49")
    assert (advice.verdict, advice.limiting_stage) == (F, "weight_sync")
    assert advice.peak_mib > 43_600
    assert advice.suggestions
    assert all(LAYERED in " ".join(suggestion["overrides"]) for suggestion in advice.suggestions)


def test_layered_summon_needs_vllm_to_load_the_weights():
    advice = ask(f"{keys.LAYERED_SUMMON}=True")
    assert advice.verdict == CANNOT_VOUCH
    assert advice.nearest_approved["overrides"][0] == f"{keys.LOAD_FORMAT}=safetensors"


def test_vllm_needs_more_than_its_weights():
    assert ask(SEVEN, f"{SHARE}=0.36").verdict == F
    advice = ask(SEVEN, LAYERED, f"{SHARE}=0.37 {keys.MODEL_LENGTH}=1024 {keys.OFFLOAD}=True")
    assert (advice.verdict, advice.limiting_stage) == (F, "vllm_start")
    assert float(advice.suggestions[0]["overrides"][0].removeprefix(f"{SHARE}=")) >= advice.least_share + 0.05


@pytest.mark.parametrize(
    "more",
    [
        f"trainer.experiment_name=run#2 {SHARE}=0.98",
        f"2>err.log {SHARE}=0.98",
        f"{ROLLOUT}={{gpu_memory_utilization:0.98}}",
    ],
)
def test_a_high_share_is_seen_however_it_is_given(more):
    assert ask(more).verdict == F


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (f"+{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes=60000000000", "kv_cache_memory_bytes"),
        (f"+{ROLLOUT}.engine_kwargs.vllm.max_model_len=2048", "vllm.max_model_len"),
        (f"+{ROLLOUT}.enable_sleep_mode=False", "enable_sleep_mode"),
        (f"{ROLLOUT}.ignore_eos=True", "ignore_eos"),
        (f"+{ACTOR}.fsdp_config.mixed_precision={{param_dtype:fp32}}", "mixed_precision"),
        (f"+{MODEL_SECTION}.override_config.num_hidden_layers=200", "override_config"),
        ("distillation.enabled=True", "a teacher model"),
        (f"{ROLLOUT}.response_length=32768", "a length of 33,280"),
        (f"{ROLLOUT}.prompt_length=8192", "a length of 8,704"),
        (f"{keys.UPDATE.dynamic}=True {keys.OLD_LOG_PROB.tokens}=200000", "a batch of 200,000 tokens"),
        (f"{keys.REF_LOG_PROB.dynamic}=True {keys.REF_LOG_PROB.tokens}=200000", "a batch of 200,000 tokens"),
        (f"{keys.REF_LOG_PROB.overall}=1024", "a micro-batch of 256"),
        (f"{ACTOR}.fsdp_config.fsdp_size=2", "only some GPUs"),
        (f"+{ACTOR}.optim.override_optimizer_config.optimizer_cpu_offload=True", "optimizer_cpu_offload"),
        (f"{ACTOR}.entropy_coeff=0.001", "entropy"),
        (f"{MODEL_SECTION}.use_liger=True", "use_liger"),
        (f"{keys.REMOVE_PADDING}=False", "padded batches"),
        (f"{keys.MODEL_LENGTH}=65536", "max_position_embeddings"),
        (f"{keys.SEQUENCES}=2048", "max_num_seqs"),
        (f"{keys.SAMPLES}=1024", "a step of"),
        (f"{SHARE}=null", "gpu_memory_utilization=null"),
        (f"{ROLLOUT}.multi_turn.enable=True", "several turns"),
        ("reward.reward_model.enable=True", "a reward model"),
        ("critic.enable=True", "critic"),
        ("--config-name=ppo_megatron_trainer", "other than FSDP"),
        ("--config-name=mine", "were not read"),
        (f"+{ROLLOUT}.something_new=1", "effect is unknown"),
    ],
)
def test_what_is_not_modelled_prevents_approval(more, reason):
    advice = ask(more)
    assert advice.verdict == CANNOT_VOUCH
    assert reason in " ".join(advice.reasons)


@pytest.mark.parametrize(
    "more",
    [
        f"{ACTOR}.fsdp_config.fsdp_size=8",
        "--config-name=ppo_trainer",
        f"{keys.RESPONSE}='${{{keys.PROMPT}}}'",
        f"{MODEL}=/data/models/Qwen2.5-3B-Instruct",
        f"{MODEL}=$HOME/models/Qwen2.5-3B-Instruct/",
        f"{MODEL}=/hub/models--Qwen--Qwen2.5-3B-Instruct/snapshots/aa8e7253",
        f"{ROLLOUT}.ignore_eos=False critic.model.path=other {ACTOR}.optim.lr=1e-5 {ACTOR}.use_kl_loss=True",
    ],
)
def test_what_changes_nothing_is_approved(more):
    advice = ask(more)
    assert (advice.verdict, advice.peak_mib) == (W, ask().peak_mib)


def test_a_near_miss_in_a_file_is_named_and_prevents_approval():
    advice = ask(str(write("run.yaml", f"{ROLLOUT}.gpu_memory_utilisation: 0.98")))
    assert advice.verdict == CANNOT_VOUCH
    assert all(name in advice.reasons[0] for name in ("gpu_memory_utilisation", SHARE))
    assert SHARE not in ask(f"+{ROLLOUT}.gpu_memory_utilisation=0.98").reasons[0]


def test_an_approval_names_the_defaults_that_it_rests_on():
    assert ask().pins == [f"{keys.REMOVE_PADDING}=True"]
    highest = ask(LAYERED, f"{SHARE}=0.9").suggestions[0]["overrides"][0]
    tight = ask(LAYERED, highest)
    assert (tight.verdict, tight.pins) == (W, [f"{keys.REMOVE_PADDING}=True", f"{keys.SEQUENCES}=256"])
    assert "0.8.0" in tight.caveats[1]
    assert ask(LAYERED, highest, f"{keys.SEQUENCES}=1024").verdict != W
    assert ask(LAYERED, highest, *tight.pins).pins == []


def test_tensor_parallelism_divides_vllms_weights():
    large = f"{MODEL}=Qwen/Qwen2.5-72B-Instruct {keys.GPUS}=8 {LAYERED} {keys.OFFLOAD}=True {keys.MODEL_LENGTH}=1024"
    advice = ask(large, f"{keys.TENSOR_PARALLEL}=8 {SHARE}=0.4", gpu="H20")
    assert advice.verdict == CANNOT_VOUCH
    assert advice.outlook != "over"


def test_full_training_has_adam_in_generation_and_its_weights_once():
    full = f"{keys.LORA_RANK}=0"
    kept, offloaded = ask(full), ask(full, f"{keys.OPTIMIZER_OFFLOAD}=True")
    weights = 4 * kept.parameters / 4 / 2**20
    assert 0 < kept.stages["generation"] - offloaded.stages["generation"] <= 2 * weights + 1
    assert kept.stages["generation"] > ask().stages["generation"] + weights
    assert kept.stages["vllm_start"] <= ask().stages["vllm_start"]


def test_a_saving_that_was_never_measured_is_estimated_but_not_relied_on():
    half, large = f"{keys.MODEL_DTYPE}=bf16", f"{MODEL}=Qwen/Qwen2.5-7B-Instruct {keys.GPUS}=2"
    assert ask(half).peak_mib < ask().peak_mib - 1000
    assert ask(half).verdict == W
    advice = ask(large, half, gpu="MI250X")
    assert (advice.verdict, advice.reasons) == (
        CANNOT_VOUCH,
        [f"It fits only by a saving that was never measured: {half}."],
    )


def test_a_sweep_is_answered_for_its_worst_launch():
    advice = ask(f"{keys.UPDATE.per_gpu}=8,128")
    assert [launch["verdict"] for launch in advice.sweep] == [W, CANNOT_VOUCH]
    assert (advice.verdict, advice.peak_mib) == (
        CANNOT_VOUCH,
        pytest.approx(ask(f"{keys.UPDATE.per_gpu}=128").peak_mib),
    )


def test_a_suggestion_suits_every_launch_of_a_sweep():
    sweep = f"{MODEL}=Qwen/Qwen2.5-7B-Instruct,microsoft/Phi-4-mini-instruct {SHARE}=0.5,0.6"
    suggestion = ask(sweep).suggestions[0]
    assert {launch["verdict"] for launch in ask(sweep, *suggestion["overrides"]).sweep} == {W}


CHOICES = {
    MODEL: ["Qwen/Qwen2.5-3B-Instruct", "/models/Qwen3-8B", "microsoft/Phi-4-mini-instruct"],
    keys.ALGORITHM: ["grpo", "grpo", "grpo", "gae"],
    keys.TENSOR_PARALLEL: [1, 1, 1, 2],
    keys.LORA_RANK: [0, 32, 64],
    keys.GPUS: [2, 4, 8],
    SHARE: [0.3, 0.55, 0.9],
    keys.OFFLOAD: [True, False],
    keys.MODEL_LENGTH: [None, 4096],
    keys.UPDATE.per_gpu: [2, 16],
    keys.UPDATE.dynamic: [True, False, False],
    keys.RESPONSE: [1024, "${data.max_prompt_length}"],
    f"{ROLLOUT}.ignore_eos": [False, False, False, True],
    f"{ACTOR}.optim.lr": [1e-6],
    "trainer.experiment_name": ["run#2", "a b", "x>y|z"],
    "trainer.logger": [["console", "wandb"]],
}


@pytest.mark.parametrize("seed", range(5))
def test_overrides_a_command_and_a_file_get_the_same_advice(seed):
    draw = random.Random(seed)
    settings = {name: draw.choice(values) for name, values in draw.sample(list(CHOICES.items()), len(CHOICES))}
    gpu = draw.choice(["A100-40GB", "H100", "MI250X"])
    overrides = [f"{name}={json.dumps(value)}" for name, value in settings.items()]
    command = "python3 -m verl.trainer.main_ppo " + " \\\n".join(map(shlex.quote, overrides)) + ' "$@" 2>&1 | tee log'
    config = OmegaConf.from_dotlist(overrides)
    files = write("run.yaml", OmegaConf.to_yaml(config)), write("run.json", json.dumps(OmegaConf.to_container(config)))
    expected = advise(overrides, gpu=gpu)
    for form in (command, *files, settings):
        assert advise(form, gpu=gpu) == expected


def test_runs_that_others_made_public():
    with (ROOT / "tests/advice/public_runs.csv").open() as file:
        answers = [(run["outcome"], advise(run["overrides"], gpu=run["gpu"])) for run in csv.DictReader(file)]
    failed = [advice for outcome, advice in answers if outcome == "out_of_memory"]
    working = [advice for outcome, advice in answers if outcome == "reported_working"]
    assert [(advice.verdict != W, advice.headroom_mib < 0) for advice in failed] == [(True, True)] * 2
    assert len(working) == 5
    assert sum(advice.peak_mib < advice.device_mib for advice in working) >= 4
