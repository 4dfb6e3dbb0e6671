"""Launches that must not be approved, or must not be misread, going by the source of VERL and vLLM."""

import json
import shlex

import pytest
from helpers import F, W, write
from lab.advice.asking import (
    BATCH,
    CANNOT_VOUCH,
    LARGE,
    SMALL,
    VERLS_DEFAULT_SYNC,
    ask,
    changed,
    judge_of,
    judged,
    words,
)

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, MODEL, MODEL_SECTION, ROLLOUT, SHARE

FOUR = {keys.GPUS: 4}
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


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (f"{keys.ALGORITHM}=gae critic.model.lora_rank=64 {keys.GPUS}=8", "critic"),
        (f"{keys.ALGORITHM}=rloo", "rloo"),
        (f"{keys.TENSOR_PARALLEL}=2", "tensor_model_parallel_size=2"),
        (f"{keys.NODES}=2", "nnodes=2"),
        (f"{keys.LORA_RANK}=0 {MODEL}={LARGE}", "7.6B"),
        (f"{ROLLOUT}.name=sglang", "sglang"),
        (f"{ACTOR}.megatron.param_offload=True", "megatron"),
        (f"{keys.LOAD_FORMAT}=dummy", "dummy"),
        (f"+{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes=60000000000", "kv_cache_memory_bytes"),
        (f"+{ROLLOUT}.engine_kwargs.vllm.max_model_len=2048", "vllm.max_model_len"),
        (f"+{ROLLOUT}.enable_sleep_mode=False", "enable_sleep_mode"),
        (f"{ROLLOUT}.ignore_eos=True", "ignore_eos"),
        (f"+{ACTOR}.fsdp_config.mixed_precision={{param_dtype:fp32}}", "mixed_precision"),
        (f"+{MODEL_SECTION}.override_config.num_hidden_layers=200", "override_config"),
        ("distillation.enabled=True", "distillation.enabled"),
        (f"{ROLLOUT}.response_length=32768", "33,280"),
        (f"{ROLLOUT}.prompt_length=8192", "8,704"),
        (f"{keys.UPDATE.dynamic}=True {keys.OLD_LOG_PROB.tokens}=200000", "200,000"),
        (f"{keys.LORA_RANK}=0 {keys.REF_LOG_PROB.dynamic}=True {keys.REF_LOG_PROB.tokens}=200000", "200,000"),
        (f"{keys.LORA_RANK}=0 {keys.REF_LOG_PROB.overall}=1024", "256"),
        ("+ray_kwargs.ray_init.runtime_env.env_vars.PYTORCH_CUDA_ALLOC_CONF=x", "PYTORCH_CUDA_ALLOC_CONF"),
        (f"{ACTOR}.fsdp_config.fsdp_size=2", "fsdp_size=2"),
        (f"+{ACTOR}.optim.override_optimizer_config.optimizer_cpu_offload=True", "optimizer_cpu_offload"),
        (f"{ACTOR}.entropy_coeff=0.001", "entropy"),
        (f"{MODEL_SECTION}.use_liger=True", "use_liger"),
        (f"{keys.REMOVE_PADDING}=False", "use_remove_padding=False"),
        (f"{keys.MODEL_LENGTH}=65536", "max_position_embeddings"),
        (f"{keys.SEQUENCES}=2048", "max_num_seqs"),
        (f"{keys.SAMPLES}=1024", "train_batch_size"),
        (f"{SHARE}=null", "gpu_memory_utilization=null"),
        (f"{ROLLOUT}.multi_turn.enable=True", "multi_turn"),
        ("reward.reward_model.enable=True", "reward_model"),
        ("critic.enable=True", "critic"),
        ("--config-name=ppo_megatron_trainer", "FSDP"),
        ("--config-name=mine", "mine"),
        (f"+{ROLLOUT}.something_new=1", "something_new"),
    ],
)
def test_what_is_not_modelled_prevents_approval(more, reason):
    judge = judge_of(words(FOUR, *shlex.split(more)), gpu="H200")
    (one,) = judge.judge(judge.launches)
    assert one.verdict == CANNOT_VOUCH
    assert reason in " ".join(one.limits_passed)


@pytest.mark.parametrize(
    "more",
    [
        f"{ACTOR}.fsdp_config.fsdp_size=8",
        "--config-name=ppo_trainer",
        f"{keys.REF_LOG_PROB.per_gpu}=256",  # with LoRA the actor's pass stands in for the reference's
        "+ray_kwargs.ray_init.runtime_env.env_vars.WANDB_API_KEY=x",
        f"{keys.RESPONSE}='${{{keys.PROMPT}}}'",
        f"{MODEL}=/data/models/Qwen2.5-3B-Instruct",
        f"{MODEL}=$HOME/models/Qwen2.5-3B-Instruct/",
        f"{MODEL}=/hub/models--Qwen--Qwen2.5-3B-Instruct/snapshots/aa8e7253",
        f"{ROLLOUT}.ignore_eos=False critic.model.path=other {ACTOR}.optim.lr=1e-5 {ACTOR}.use_kl_loss=True",
    ],
)
def test_what_changes_nothing_is_approved(more):
    one = judged(FOUR, *shlex.split(more))
    assert (one.verdict, one.peak_at_caps) == (W, judged(FOUR).peak_at_caps)


@pytest.mark.parametrize(
    "more",
    [
        f"trainer.experiment_name=run#2 {SHARE}=0.98",
        f"2>err.log {SHARE}=0.98",
        f"{ROLLOUT}={{gpu_memory_utilization:0.98}}",
    ],
)
def test_a_high_share_is_seen_however_it_is_given(more):
    judge = judge_of(" ".join(words({}, more)))
    assert judge.judge(judge.launches)[0].verdict == F


def test_a_near_miss_in_a_file_is_named_and_prevents_approval():
    (reason,) = judged({}, write("run.yaml", f"{ROLLOUT}.gpu_memory_utilisation: 0.98")).limits_passed
    assert all(name in reason for name in ("gpu_memory_utilisation", SHARE))
    assert SHARE not in judged({}, f"+{ROLLOUT}.gpu_memory_utilisation=0.98").limits_passed[0]


def test_full_training_is_approved_where_it_was_measured():
    full = {keys.LORA_RANK: 0, MODEL: SMALL} | FOUR
    advice = ask(full)
    assert (advice.verdict, advice.nearest_run["adaptation"]) == (W, "full")
    reference_on_gpu = full | {f"{keys.REF}.fsdp_config.forward_only": False}
    assert judged(reference_on_gpu).verdict == CANNOT_VOUCH


def test_dummy_weights_are_never_approved_with_lora_and_cost_a_copy_of_the_model():
    changes = [VERLS_DEFAULT_SYNC, {keys.LAYERED_SUMMON: False}, VERLS_DEFAULT_SYNC | {keys.LORA_RANK: 0}]
    dummy, loaded, full = changed(judge_of(words(FOUR), gpu="H200"), changes)
    assert (dummy.verdict, loaded.verdict, full.verdict) == (CANNOT_VOUCH, W, W)
    assert judged(FOUR | VERLS_DEFAULT_SYNC).verdict == CANNOT_VOUCH
    reported_to_fail = judged(VERLS_DEFAULT_SYNC | {MODEL: LARGE}, gpu="A100-80GB")
    assert (reported_to_fail.verdict, reported_to_fail.peak_at_caps > 81920) == (CANNOT_VOUCH, True)


def test_every_suggestion_undoes_dummy_weights():
    advice = ask(FOUR | VERLS_DEFAULT_SYNC | {MODEL: LARGE, SHARE: 0.49})
    assert (advice.verdict, advice.outlook, advice.limiting_stage) == (CANNOT_VOUCH, "over", "weight_sync")
    assert advice.suggestions
    repair = {f"{keys.LAYERED_SUMMON}=True", f"{keys.LOAD_FORMAT}=safetensors"}
    assert all(repair <= set(suggestion["overrides"]) for suggestion in advice.suggestions)


def test_an_unset_model_length_is_the_models_own():
    phi = FOUR | {MODEL: "microsoft/Phi-4-mini-instruct"}
    advice = ask(phi, without=[keys.MODEL_LENGTH])
    assert (advice.verdict, advice.limiting_stage, advice.assumed[keys.MODEL_LENGTH]) == (F, "vllm_start", 131072)
    assert advice.suggestions[0]["overrides"][0] == f"{keys.MODEL_LENGTH}=1024"
    assert judged(phi).verdict == W


def test_a_local_model_folder():
    write("smol/config.json", json.dumps(SMOL))
    advice = ask({MODEL: "smol"})
    assert (advice.parameters, advice.model_found_by, advice.verdict) == (134_515_008, "config", W)
    assert "max_position_embeddings" in judged({MODEL: "smol"}, without=[keys.MODEL_LENGTH]).limits_passed[0]
    assert judged({MODEL: "smol"}, f"+{keys.MAX_POSITIONS}=2048", without=[keys.MODEL_LENGTH]).verdict == W
    large = write("large.json", json.dumps(SMOL | {"hidden_size": 8192, "intermediate_size": 28672}))
    assert "7.6B" in " ".join(judged(model_config=large).limits_passed)


def test_soft_capping_doubles_the_logits():
    def update(**more):
        return judged(model_config=write("config.json", json.dumps(SMOL | more))).stages_at_caps[-1]

    logits = 4 * 8 * 1024 * SMOL["vocab_size"] / 2**20
    assert update(final_logit_softcapping=30.0) - update() == pytest.approx(logits, rel=0.1)


def test_entropy_makes_a_token_cost_about_half_as_much_again():
    def per_token(change):
        small, large = changed(judge_of(words(change)), [{BATCH: 8}, {BATCH: 16}])
        return large.stages_at_caps[-1] - small.stages_at_caps[-1]

    assert 1.3 < per_token({f"{ACTOR}.entropy_coeff": 0.001}) / per_token({}) < 1.6


def test_without_chunked_prefill_a_pass_of_vllm_holds_the_longest_sequence():
    unchunked = {f"{ROLLOUT}.enable_chunked_prefill": False}
    least = [
        judged({keys.MODEL_LENGTH: 32768} | more).least_share for more in ({}, unchunked, {keys.BATCHED_TOKENS: 32768})
    ]
    assert least[0] < least[1] == least[2]


def test_tensor_parallelism_divides_vllms_weights():
    large = {MODEL: "Qwen/Qwen2.5-72B-Instruct", keys.GPUS: 8, keys.OFFLOAD: True, keys.TENSOR_PARALLEL: 8, SHARE: 0.4}
    one = judged(large, gpu="H20")
    assert (one.verdict, one.spare_share > 0, one.peak_at_caps < 97871) == (CANNOT_VOUCH, True, True)


def test_a_saving_that_was_never_measured_is_estimated_but_not_relied_on():
    half = {keys.MODEL_DTYPE: "bf16"}
    assert judged(half).peak_at_caps < judged().peak_at_caps - 1000
    assert judged(half).verdict == W
    (reason,) = judged(half | {MODEL: LARGE, keys.GPUS: 4, SHARE: 0.6}).limits_passed
    assert f"{keys.MODEL_DTYPE}=bf16" in reason
