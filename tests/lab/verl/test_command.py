"""A launch command, as a shell and Hydra split it."""

import pytest
from helpers import write
from lab.verl_launches import fault, read

from rlvrambench.lab.verl.keys import GPUS, SHARE
from rlvrambench.lab.verl.launch import read_spec

HIGH = f"{SHARE}=0.98"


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
        assert (launch.departures, spec.unseen) == ({GPUS: 2, SHARE: 0.98}, ())
    assert not caplog.text


@pytest.mark.parametrize("hiding", ["#", "# was ", "\\\n  # trainer.nnodes=2 \\\n  ", "> "])
def test_an_override_that_a_shell_would_drop_is_named(hiding, caplog):
    assert read(f"{GPUS}=2 {hiding}{HIGH}").given == {GPUS: 2}
    assert f"{HIGH}, which was not read" in caplog.text


def test_an_argument_that_a_shell_has_unquoted_stays_whole():
    words = ["trainer.experiment_name=bob's run #2", 'trainer.logger=["console", "wandb"]', f"{GPUS} = 2", HIGH]
    launch = read(words)
    assert (launch.departures, launch["trainer.experiment_name"]) == ({GPUS: 2, SHARE: 0.98}, "bob's run #2")


def test_a_job_submitted_to_ray():
    write("env.yaml", "working_dir: .")
    launch = read(f"ray job submit --runtime-env env.yaml -- python -m verl.trainer.main_ppo {HIGH}")
    assert launch.written == {SHARE: 0.98}


@pytest.mark.parametrize("given", ["train.sh", "bash train.sh a.b=1", "train", ["sbatch", "job.slurm"]])
def test_a_script_gets_the_two_ways(given):
    write("train", "#!/bin/bash\npython3 -m verl.trainer.main_ppo a.b=1")
    message = fault(given)
    assert all(way in message for way in ("no script is run", "in place of `python3", "--cfg job --resolve"))


@pytest.mark.parametrize("blank", [" ", "", "\r", "\t"])
def test_a_blank_argument_shows_that_the_command_was_cut(blank):
    assert "backslash" in fault([f"{GPUS}=2", blank])
    assert "backslash" in fault([blank, f"{GPUS}=2"])


def test_so_does_a_space_at_the_end_of_the_last_argument():
    (sentence,) = read_spec([HIGH, f"{GPUS}=2 "]).unseen
    assert "backslash" in sentence
    assert read_spec([f"{GPUS}=2 ", HIGH]).unseen == read_spec(f"{HIGH} {GPUS}=2 ").unseen == ()


@pytest.mark.parametrize("value", ["uv -v run --frozen", "uv run -c x", "bash wrap.sh", "a | b", "python $FLAGS x.py"])
def test_an_argument_that_hydra_parses_is_one_override(value):
    name = "ray_kwargs.ray_init.runtime_env.py_executable"
    launch = read([f"+{name}={value}", HIGH])
    assert launch.written == {SHARE: 0.98, name: value}


def test_a_config_file_is_no_part_of_the_override_before_it():
    write("run.yaml", "trainer: {n_gpus_per_node: 2}")
    assert read("trainer.experiment_name=a run.yaml").given == {GPUS: 2}
