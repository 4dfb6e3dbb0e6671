"""Overrides, sweeps, and the launches that they make."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, write
from lab.verl_launches import config_file, fault, read, whole_config

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, GPUS, ROLLOUT, SHARE
from rlvrambench.lab.verl.launch import launch_of, read_spec
from rlvrambench.lab.verl.privacy import shareable
from rlvrambench.lab.verl.releases import RELEASES, release_of

HIGH = f"{SHARE}=0.98"
BATCH = keys.UPDATE.per_gpu


@pytest.mark.parametrize(
    ("command", "given"),
    [
        (f"{ROLLOUT}.n=4 {ROLLOUT}={{gpu_memory_utilization:0.98}}", {keys.SAMPLES: 4, SHARE: 0.98}),
        ("actor_rollout_ref={rollout: {gpu_memory_utilization: 0.98}}", {SHARE: 0.98}),
        (f"{GPUS}=8 ++{GPUS}=2", {GPUS: 2}),
        (f"{HIGH} {GPUS}=2 ~{SHARE}", {GPUS: 2}),
        (f"{BATCH}=8,128 {BATCH}=4", {BATCH: 4}),
        (f"{ACTOR}.optim.lr=1e-6,1e-5 {GPUS}=int(2.0)", {GPUS: 2}),
        (f"{keys.RESPONSE}='${{{keys.PROMPT}}}' {keys.PROMPT}=2048", {keys.PROMPT: 2048, keys.RESPONSE: 2048}),
        (f"{keys.RESPONSE}='${{.max_prompt_length}}'", {keys.RESPONSE: 512}),
        (f"{keys.SAMPLES}='${{oc.select:no.such.key,${{...trainer.n_gpus_per_node}}}}'", {keys.SAMPLES: 8}),
        (f"{keys.MODEL_LENGTH}=null {ROLLOUT}.name=???", {}),
    ],
)
def test_hydras_syntax(command, given):
    assert read(command).given == given


def test_a_sweep_is_every_combination():
    launches = read_spec([f"{BATCH}=8,128", f"{GPUS}=range(2,5,2)"]).launches()
    assert [(one.given[BATCH], one.given[GPUS]) for one in launches] == [(8, 2), (8, 4), (128, 2), (128, 4)]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        (f"{ROLLOUT}.gpu_memory_utilisation=0.9", f"Did you mean {SHARE}?"),
        (f"{ROLLOUT}={{gpu_memory_utilisation:0.9}}", f"Did you mean {SHARE}?"),
        (f"{ACTOR}.param_offload=True", f"Did you mean {keys.OFFLOAD}?"),
        ("actor_rollout_ref.model.use_remove_pading=True", f"Did you mean {keys.REMOVE_PADDING}?"),
        ("~.rollout.gpu_memory_utilization=0.9", f"Did you mean {SHARE}?"),
        ("trainer.n_gpus=2", f"Did you mean {GPUS}?"),
        ("gpu_count=2", f"Did you mean {GPUS}?"),
        (f"{SHARE}=70", "from 0 to 1"),
        (f"{SHARE}=0,7", "from 0 to 1"),
        (f"{BATCH}='8,128'", "1 or more"),
        (f"{BATCH}=[8]", "1 or more"),
        (f"{GPUS}=0", "1 or more"),
        (f"{GPUS}=", "1 or more"),
        (f"{GPUS}=$(touch ran)", "nothing is expanded"),
        (f"{GPUS}=${{NGPUS}}", "nothing is expanded"),
        (f"{GPUS}=${{NGPUS:-8}}", "is not run"),
        (f"{GPUS}=${{{GPUS}}}", "refers to itself"),
        ('"${ROLLOUT_ARGS[@]}"', "hides some overrides"),
        (f"{ROLLOUT}={{gpu_memory_utilization=0.9}}", "cannot read the dictionary"),
        (f"{BATCH}=range(1,1000000000000)", "from 1 to 256 values"),
        (f"{BATCH}=range(1,9,0)", "from 1 to 256 values"),
        (f"{SHARE}=interval(0.1,0.9)", "from 1 to 256 values"),
        (f"{BATCH}=range(1,100) {GPUS}=1,2,4", "the limit is 256"),
        (f"| tee log {HIGH}", "cuts"),
        (f"{HIGH} 'open {GPUS}=2", "no closing quotation"),
        ("--gpus=2", "not an option"),
        ("--config-name", "needs a value"),
        ("missing.yaml", "cannot be read"),
        ("a" + ".a" * 50 + "=1", "limit of 32 levels"),
    ],
)
def test_bad_overrides(word, message):
    assert message in fault([f"{keys.SAMPLES}=2", word])
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "word",
    [
        f"+{ROLLOUT}.engine_kwargs.vllm.max_model_len=4096",
        f"{ROLLOUT}.engine_kwargs.vllm.gpu_memory_utilization=0.9",
        f"+{ACTOR}.optim.override_optimizer_config.optimizer_cpu_offload=True",
        f"{ACTOR}.megatron.param_offload=True",
        f"+{ROLLOUT}.gpu_memory_utilisation=0.9",
        "rollout.n_gpus_per_node=4",
        "critic.ppo_micro_batch_size_per_gpu=4",
        "actor_rollout_ref.ref.fsdp_config.param_offload=True",
    ],
)
def test_a_real_or_added_key_is_no_typing_mistake_and_is_not_the_actors(word):
    assert read([word]).given == {}


@pytest.mark.parametrize(
    "command",
    [
        "--config-name=mine",
        "--config-path=/my/configs --config-name=ppo_trainer",
        "python -m recipe.dapo.main_dapo",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True python -m verl.trainer.main_ppo",
        "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True; python -m verl.trainer.main_ppo",
        "mine.yaml",
    ],
)
def test_keys_out_of_sight_are_named(command):
    write("mine.yaml", "defaults: [ppo_trainer, _self_]")
    assert len(read_spec(f"{command} {HIGH}").unseen) == 1


@pytest.mark.parametrize("name", [keys.FREE_CACHE, keys.CHECKPOINTING, keys.REMOVE_PADDING, keys.OLD_LOG_PROB.dynamic])
def test_a_null_switch_is_off(name):
    assert read(f"{name}=null").given == launch_of({name: None}).given == {name: False}
    assert read(f"{name}=???").given == {}


def test_null_is_no_other_keys_default_either():
    reshard = f"{ACTOR}.fsdp_config.reshard_after_forward"
    assert [*read(f"{reshard}=null {keys.SAMPLES}=null").departures] == [reshard, keys.SAMPLES]
    unset = read(f"{keys.CRITIC}=null {keys.MODEL_DTYPE}=null {keys.STEPS}=null {ROLLOUT}.ignore_eos=null")
    assert (unset.given, unset.departures) == ({}, {})


@pytest.mark.parametrize("release", RELEASES)
def test_a_whole_config_shows_its_release_and_departs_only_where_it_was_changed(release):
    changes = {f"{keys.MODEL_SECTION}.use_fused_kernels": True, keys.UPDATE.dynamic: True, keys.RESPONSE: 2048}
    config = whole_config(release, changes | {"critic.ppo_max_token_len_per_gpu": 1, "data.seed": 1})
    launch = read(config_file("run.yaml", config | {keys.ALGORITHM: "grpo"}))
    assert (launch.release, launch.departures) == (release, changes | {keys.ALGORITHM: "grpo"})
    assert (release_of(shareable(config)), release_of(changes)) == (release, None)


@pytest.mark.parametrize(
    ("switch", "key"),
    [
        (f"{keys.ALGORITHM}=gae", "critic.model.use_liger"),
        ("reward.reward_model.enable=True", "reward.reward_model.rollout.max_num_seqs"),
        (f"{ROLLOUT}.name=sglang", f"{ROLLOUT}.engine_kwargs.sglang.attention_backend"),
        (f"{keys.LORA_RANK}=0", f"{keys.REF}.fsdp_config.fsdp_size"),
    ],
)
def test_a_key_counts_only_while_its_section_is_in_use(switch, key):
    base = f"{keys.ALGORITHM}=grpo {keys.LORA_RANK}=8 ++{key}=1"
    assert (key in read(base).departures, key in read(f"{base} {switch}").departures) == (False, True)


def test_hydra_is_loaded_only_to_read_a_launch():
    code = "import sys, rlvrambench.cli, rlvrambench.lab.verl.launch; print({'hydra', 'omegaconf'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "set()\n"
