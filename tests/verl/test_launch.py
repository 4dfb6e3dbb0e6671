"""Reading a launch: commands, Hydra's syntax and config files."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, write
from omegaconf import OmegaConf

from rlvrambench import RlvrambenchError
from rlvrambench.verl import keys
from rlvrambench.verl.keys import ACTOR, GPUS, ROLLOUT, SHARE
from rlvrambench.verl.launch import read_spec

HIGH = f"{SHARE}=0.98"
BATCH = keys.UPDATE.per_gpu


def read(given):
    (launch,) = read_spec(given).launches()
    return launch


def fault(given):
    with pytest.raises(RlvrambenchError) as caught:
        read_spec(given).launches()
    return str(caught.value)


@pytest.mark.parametrize(
    "between",
    [
        "trainer.experiment_name=run#2",
        "2>err.log",
        "2> err.log >> out.log",
        "2>&1",
        "&> 'all of it.log'",
        "< /dev/null",
        "trainer.experiment_name='a | b; c > d # e'",
        "trainer.experiment_name=run_$(date '+%d %H' | tr -d ' ')",
        "trainer.total_epochs=$(( (2 + 1) * 2 )) trainer.project_name=`echo a b`",
        "data.train_files=${HOME}/a.parquet data.val_files=${FILES:-b}",
        "trainer.logger=['console','wandb']",
        "# a comment, with it's own quote\n",
        "\\  \r\n",
        '"$@"',
        "--config-name=ppo_trainer --config-path config",
        "-cn ppo_trainer.yaml -m",
        "--cfg job --resolve",
    ],
)
def test_nothing_in_a_command_hides_what_follows(between, caplog):
    for launcher in ("", "set -x; cd /run && CUDA_VISIBLE_DEVICES=0,1 srun -N 1 python3 -u -m verl.trainer.main_ppo"):
        spec = read_spec(f"{launcher} {GPUS}=2 {between} {HIGH} 2>&1 | tee -a log &")
        (launch,) = spec.launches()
        assert (launch.given, launch.unknown, spec.unseen) == ({GPUS: 2, SHARE: 0.98}, {}, ())
    assert not caplog.text


@pytest.mark.parametrize("hiding", ["#", "# was ", "\\\n  # trainer.nnodes=2 \\\n  ", "> "])
def test_an_override_that_a_shell_would_drop_is_named(hiding, caplog):
    assert read(f"{GPUS}=2 {hiding}{HIGH}").given == {GPUS: 2}
    assert f"{HIGH}, which was not read" in caplog.text


def test_an_argument_that_a_shell_has_unquoted_stays_whole():
    words = ["trainer.experiment_name=bob's run #2", 'trainer.logger=["console", "wandb"]', f"{GPUS} = 2", HIGH]
    launch = read(words)
    assert (launch.given, [*launch.harmless]) == ({GPUS: 2, SHARE: 0.98}, ["trainer.experiment_name", "trainer.logger"])


def test_a_job_submitted_to_ray():
    write("env.yaml", "working_dir: .")
    launch = read(f"ray job submit --runtime-env env.yaml -- python -m verl.trainer.main_ppo {HIGH}")
    assert (launch.given, launch.unknown) == ({SHARE: 0.98}, {})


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


@pytest.mark.parametrize("given", ["train.sh", "bash train.sh a.b=1", "train", ["sbatch", "job.slurm"]])
def test_a_script_gets_the_two_ways(given):
    write("train", "#!/bin/bash\npython3 -m verl.trainer.main_ppo a.b=1")
    message = fault(given)
    assert all(way in message for way in ("no script is run", "in place of `python3", "--cfg job --resolve"))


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


SAVED = """\
# @package _global_
data:
  train_files: ${oc.env:HOME}/train.parquet
  max_response_length: 2048
actor_rollout_ref:
  actor: {use_dynamic_bsz: true, optim: {lr: 1e-6}}
  model: {override_config: {}, mtp: {enable: false}}
  rollout:
    name: ???
    mtp: ${oc.select:actor_rollout_ref.model.mtp, null}
    response_length: ${oc.select:data.max_response_length,512}
    log_prob_use_dynamic_bsz: ${..actor.use_dynamic_bsz}
    max_model_len: null
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_overrides_apply_to_a_saved_config_before_it_is_resolved(encoding):
    path = write("my run/.hydra/config.yaml", SAVED.replace("\n", "\r\n").encode(encoding))
    launch = read([f"{keys.RESPONSE}=4096", path])
    lengths = dict.fromkeys((keys.RESPONSE, keys.ROLLOUT_RESPONSE), 4096)
    assert launch.given == lengths | dict.fromkeys((keys.UPDATE.dynamic, keys.OLD_LOG_PROB.dynamic), True)
    assert (launch.unusual, launch.unknown) == ({}, {})


def test_lines_printed_before_a_config_are_skipped_with_a_warning(caplog):
    printed = ["INFO 05-01 12:00:00 [__init__.py:239] Detected platform: cuda.", "Training on 2 GPUs"]
    assert read(write("run.yaml", [*printed, "trainer:", "  n_gpus_per_node: 2"])).given == {GPUS: 2}
    assert "skipped 2 lines before the config" in caplog.text
    assert read(write("own.yaml", ["COUNT: 2", "trainer:", "  n_gpus_per_node: ${COUNT}"])).given == {GPUS: 2}


def test_other_forms_of_a_config():
    nested = {"trainer": {"n_gpus_per_node": 2}, SHARE: 0.98}
    files = [
        write("tabs.json", json.dumps(nested, indent="\t")),
        write("overrides.yaml", [f"- {GPUS}=2", f"- {HIGH}"]),
        write("no_suffix", [f"{SHARE}: 0.98", "trainer: {<<: &a {n_gpus_per_node: 2}}"]),
    ]
    for given in (*files, nested, OmegaConf.create(nested)):
        assert read(given).given == {GPUS: 2, SHARE: 0.98}


@pytest.mark.parametrize(
    "value",
    [
        "${oc.env:SECRET}",
        "${oc.decode:'${oc.env:SECRET}'}",
        "${oc.select:a,${oc.env:SECRET}}",
        "${${r}:SECRET}",
        "${e}",
        "${spy:1}",
    ],
)
def test_a_config_runs_no_code_and_reads_no_environment(monkeypatch, value):
    monkeypatch.setenv("SECRET", "7")
    calls = []
    OmegaConf.register_new_resolver("spy", calls.append, replace=True)
    config = {"r": "oc.env", "e": "${oc.env:SECRET}", "trainer": {"nnodes": value}}
    for given in (write("run.json", json.dumps(config)), OmegaConf.create(config)):
        assert "is not run" in fault(given)
    assert calls == []


ALIASES = ["a0: &a0 [x, x]", *(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(60))]
DOUBLING = ["a0: xx", *(f"a{n + 1}: ${{a{n}}}${{a{n}}}" for n in range(60)), "trainer: {nnodes: '${a60}'}"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ALIASES, "past the limit"),
        ("a: &a [*a]", "past the limit"),
        ("a: " + "[" * 100, "past the limit"),
        (DOUBLING, "longer than the limit"),
        ("a: " + "x" * 2**20, "limit of 1 MiB"),
        ("a: !!python/object/apply:os.mkdir [ran]", "not valid YAML"),
        (["trainer:", "  nnodes: 1", "  nnodes: 2"], "duplicate key nnodes"),
        (["trainer:", "  nnodes: 1", "Finished the run", "data: {}"], "line 4 is not valid YAML or JSON"),
        ("a: ${b", "not a config"),
        ("", "holds no config"),
        ("python3 -m verl.trainer.main_ppo a=1", "holds no config"),
        (b"\0\1\2", "not a config"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_config_files(content, message):
    assert message in fault(write("run.yaml", content))
    assert not Path("ran").exists()


def test_hydra_is_loaded_only_to_read_a_launch():
    code = "import sys, rlvrambench.cli, rlvrambench.verl.launch; print({'hydra', 'omegaconf'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "set()\n"
