"""VERL's start rules. tests/benchmarks/verl_rules.py checks them against VERL's own code."""

import re
from dataclasses import replace

import pytest
from lab.verl_launches import config_file, random_launches, whole_config

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import launch_values
from rlvrambench.lab.verl.keys import ACTOR, GPUS, MINI_BATCH, OLD_LOG_PROB, REF_LOG_PROB, ROLLOUT, TRAIN_BATCH, UPDATE
from rlvrambench.lab.verl.launch import launch_of, read_spec
from rlvrambench.lab.verl.start_rules import cures, refused_overrides, start_errors
from rlvrambench.suite.models import by_name

STARTS = {keys.ALGORITHM: "grpo", GPUS: 4, f"{ROLLOUT}.name": "vllm", UPDATE.per_gpu: 8, OLD_LOG_PROB.per_gpu: 8}
DYNAMIC = {UPDATE.dynamic: True, UPDATE.per_gpu: None, OLD_LOG_PROB.per_gpu: None}
OLDER = {UPDATE.per_gpu: None, UPDATE.overall: 32}
KL = f"{ACTOR}.use_kl_loss"
SEQUENCE_PARALLEL = f"{ACTOR}.ulysses_sequence_parallel_size"
CRITIC_BATCH = "critic.ppo_micro_batch_size_per_gpu"
PPO = {keys.ALGORITHM: "gae", CRITIC_BATCH: 4}
SMALL = replace(by_name("Qwen/Qwen2.5-3B"), max_position_embeddings=4096)
MEGATRON = {"model_engine": "megatron", f"{ACTOR}.megatron.tensor_model_parallel_size": 2}


@pytest.mark.parametrize(
    "change",
    [
        {},
        PPO,
        DYNAMIC | {TRAIN_BATCH: 7, KL: True},
        DYNAMIC | {UPDATE.tokens: 1024},
        DYNAMIC | {UPDATE.tokens: 512, SEQUENCE_PARALLEL: 2},
        {TRAIN_BATCH: 256},
        {TRAIN_BATCH: 384},
        {TRAIN_BATCH: 6, MINI_BATCH: 6, keys.SAMPLES: 16},
        {UPDATE.tokens: 100},
        {KL: True, REF_LOG_PROB.per_gpu: 24, keys.LORA_RANK: 64},
        {UPDATE.per_gpu: 128, SEQUENCE_PARALLEL: 2},
        MEGATRON | {UPDATE.per_gpu: 128},
        {keys.LAYERED_SUMMON: True},
        {keys.BATCHED_TOKENS: 256, keys.MODEL_LENGTH: 4096, keys.LORA_RANK: 512},
        {keys.MODEL_LENGTH: 8192, keys.MAX_POSITIONS: 8192},
        {f"{ROLLOUT}.name": "sglang", keys.BATCHED_TOKENS: 128},
        {f"{ROLLOUT}.temperature": 0},
    ],
    ids=lambda values: str(values)[-80:],
)
def test_a_launch_that_verl_takes_has_no_error(change):
    assert start_errors(launch_of(STARTS | change), SMALL) == []


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ({TRAIN_BATCH: 64}, {MINI_BATCH: 64}),
        ({GPUS: 6, keys.SAMPLES: 8, MINI_BATCH: 96}, {TRAIN_BATCH: 960}),
        ({UPDATE.per_gpu: None}, {UPDATE.per_gpu: 8}),
        ({UPDATE.per_gpu: None, MINI_BATCH: 16}, {UPDATE.per_gpu: 4}),
        ({UPDATE.per_gpu: 2, OLD_LOG_PROB.per_gpu: None}, {OLD_LOG_PROB.per_gpu: 2}),
        ({KL: True, REF_LOG_PROB.per_gpu: 24}, {REF_LOG_PROB.per_gpu: 16}),
        ({KL: True}, {REF_LOG_PROB.per_gpu: 8}),
        ({"algorithm.use_kl_in_reward": True}, {REF_LOG_PROB.per_gpu: 8}),
        ({UPDATE.overall: 64}, {UPDATE.overall: None, UPDATE.per_gpu: 8}),
        ({OLD_LOG_PROB.overall: 64}, {OLD_LOG_PROB.overall: None, OLD_LOG_PROB.per_gpu: 8}),
        (OLDER | {UPDATE.overall: 2}, {UPDATE.overall: None, UPDATE.per_gpu: 1}),
        (whole_config("0.7.1", STARTS | OLDER | {UPDATE.overall: 9}), {UPDATE.overall: None, UPDATE.per_gpu: 2}),
        (OLDER, {UPDATE.overall: None, UPDATE.per_gpu: 8}),
        ({UPDATE.per_gpu: 128}, {UPDATE.per_gpu: 64}),
        (MEGATRON | {TRAIN_BATCH: 2, UPDATE.per_gpu: 1, OLD_LOG_PROB.per_gpu: 1}, {MINI_BATCH: 2}),
        ({OLD_LOG_PROB.per_gpu: 24}, {OLD_LOG_PROB.per_gpu: 16}),
        ({TRAIN_BATCH: 320, OLD_LOG_PROB.per_gpu: 5}, {OLD_LOG_PROB.per_gpu: 4}),
        (DYNAMIC | {UPDATE.tokens: 1023}, {UPDATE.tokens: 1024}),
        (DYNAMIC | {OLD_LOG_PROB.tokens: 1000}, {OLD_LOG_PROB.tokens: 1024}),
        (DYNAMIC | {GPUS: 6, TRAIN_BATCH: 960}, {MINI_BATCH: 240}),
        ({OLD_LOG_PROB.dynamic: True}, {OLD_LOG_PROB.dynamic: False}),
        ({f"{ROLLOUT}.name": "???"}, {f"{ROLLOUT}.name": "vllm"}),
        ({f"{ROLLOUT}.mode": "sync"}, {f"{ROLLOUT}.mode": "async"}),
        ({keys.BATCHED_TOKENS: 255}, {keys.SEQUENCES: 255}),
        ({keys.MODEL_LENGTH: 4097}, {keys.MODEL_LENGTH: 4096}),
        ({keys.LORA_RANK: 64, keys.LAYERED_SUMMON: True}, {keys.LOAD_FORMAT: "safetensors"}),
        ({keys.LORA_RANK: 513}, {keys.LORA_RANK: 512}),
        ({keys.SAMPLES: None}, {keys.SAMPLES: 1}),
        ({GPUS: 1}, {keys.TENSOR_PARALLEL: 1}),
        ({SEQUENCE_PARALLEL: 8}, {SEQUENCE_PARALLEL: 4}),
        ({SEQUENCE_PARALLEL: 2, keys.REMOVE_PADDING: None}, {keys.REMOVE_PADDING: True}),
        ({f"{ROLLOUT}.pipeline_model_parallel_size": 2}, {f"{ROLLOUT}.pipeline_model_parallel_size": 1}),
        ({f"{ROLLOUT}.expert_parallel_size": 4}, {f"{ROLLOUT}.expert_parallel_size": 2}),
        ({f"{ACTOR}.loss_agg_mode": "mean"}, {f"{ACTOR}.loss_agg_mode": "token-mean"}),
        (
            {f"{ROLLOUT}.temperature": 0, f"{ROLLOUT}.val_kwargs.do_sample": True},
            {f"{ROLLOUT}.val_kwargs.do_sample": False},
        ),
        ({keys.MODEL_LENGTH: 512}, {keys.MODEL_LENGTH: 1024}),
        ({"trainer.use_v1": False, TRAIN_BATCH: 384}, {MINI_BATCH: 192}),
        (DYNAMIC | {"trainer.use_v1": False, TRAIN_BATCH: 384}, {MINI_BATCH: 192}),
        ({keys.CRITIC: True}, {CRITIC_BATCH: 8}),
        (PPO | {"critic.ppo_mini_batch_size": 2048}, {"critic.ppo_mini_batch_size": 1024}),
        (
            {keys.ALGORITHM: "gae", "critic.ppo_micro_batch_size": 16},
            {"critic.ppo_micro_batch_size": None, CRITIC_BATCH: 4},
        ),
    ],
    ids=lambda values: str(values)[-80:],
)
def test_each_rule_has_its_cure_and_names_its_releases(change, cure):
    (error,) = start_errors(launch_of(STARTS | change), SMALL)
    assert error.changes == cure
    assert re.search(r"VERL 0\.\d\.\d to 0\.9\.1", error.message)


def test_every_broken_rule_is_reported_at_once():
    errors = start_errors(read_spec([f"{GPUS}=4", f"{TRAIN_BATCH}=16", f"{UPDATE.overall}=null"]).launches()[0])
    assert [error.to_dict()["overrides"][0].partition("=")[0] for error in errors] == [
        f"{ROLLOUT}.name",
        MINI_BATCH,
        UPDATE.per_gpu,
        CRITIC_BATCH,
        OLD_LOG_PROB.per_gpu,
    ]


@pytest.mark.parametrize(
    ("release", "cured"),
    [
        ("0.6.1", []),
        ("0.7.0", [f"{ROLLOUT}.mode"]),
        ("0.8.0", [f"{ROLLOUT}.mode", MINI_BATCH, OLD_LOG_PROB.per_gpu]),
    ],
)
def test_a_whole_config_is_held_to_its_own_releases_rules(release, cured):
    changes = STARTS | {f"{ROLLOUT}.mode": "sync", TRAIN_BATCH: 384, OLD_LOG_PROB.per_gpu: 7}
    assert [*cures(launch_of(whole_config(release, changes)))] == cured


@pytest.mark.parametrize(
    ("key", "size", "cure"),
    [
        (keys.TENSOR_PARALLEL, 8, 4),
        (keys.TENSOR_PARALLEL, 4, None),
        (SEQUENCE_PARALLEL, 8, 4),
        (SEQUENCE_PARALLEL, 7, 1),
    ],
)
def test_the_28_heads_of_a_7b_model_must_divide_among_the_gpus(key, size, cure):
    launch = launch_of(STARTS | {GPUS: size, keys.TENSOR_PARALLEL: 1, key: size})
    assert cures(launch, by_name("Qwen/Qwen2.5-7B")).get(key) == cure


@pytest.mark.parametrize(
    ("typed", "in_its_place"),
    [
        (f"+{keys.SEQUENCES}=128", f"{keys.SEQUENCES}=128"),
        (
            "data.apply_chat_template_kwargs.enable_thinking=False",
            "+data.apply_chat_template_kwargs.enable_thinking=False",
        ),
        ("data.apply_chat_template_kwargs={a:b}", "+data.apply_chat_template_kwargs={a:b}"),
        (f"{ACTOR}.optim.override_optimizer_config.x=1", f"+{ACTOR}.optim.override_optimizer_config.x=1"),
        (f"{ACTOR}.optim.override_optimizer_config={{x:1}}", None),
        (f"+{keys.MODEL_LENGTH}=1024", None),  # Hydra lets a + fill a null
        (f"++{keys.SEQUENCES}=128 ++mine=1 mine=2 hydra.run.dir=out", None),
        (f"--config-name=mine +{keys.SEQUENCES}=128", None),
    ],
)
def test_hydra_takes_a_plus_for_a_new_key_and_for_no_other(typed, in_its_place):
    for config in ([], [config_file("run.yaml", whole_config("0.9.1"))]):
        errors = refused_overrides(read_spec([*config, *typed.split()]), "0.9.1")
        assert [error["overrides"] for error in errors] == [[in_its_place]] * bool(in_its_place)


def test_any_launch_starts_once_its_cures_are_typed_after_it():
    broken = 0
    for overrides in random_launches(300):
        launch = launch_of(dict(override.split("=") for override in overrides))
        errors = start_errors(launch)
        typed = [override for error in errors for override in error.overrides]
        assert all(error.overrides for error in errors)
        assert len({error.message for error in errors}) == len(errors)
        assert len({override.partition("=")[0] for override in typed}) == len(set(typed))  # no two cures disagree
        cured = launch_of(dict(override.split("=") for override in (*overrides, *typed)))
        assert start_errors(cured) == start_errors(launch.changed(cures(launch))) == []
        broken += bool(errors)

        values = launch_values(cured)
        if not values[UPDATE.dynamic] and SEQUENCE_PARALLEL not in cured.written:
            sequences_per_pass = values[GPUS] * values[keys.NODES] * values[UPDATE.per_gpu]
            assert values[TRAIN_BATCH] >= values[MINI_BATCH]
            assert values[MINI_BATCH] * values[keys.SAMPLES] % sequences_per_pass == 0
    assert 150 < broken < 290
