import os
import subprocess
from pathlib import Path

import psutil
import pytest
from helpers import write
from lab.recording.stand_ins import HERE, TRAINER, Nvidia, wait_until

from rlvrambench import RlvrambenchError
from rlvrambench.lab.recording.job import JobConfig, Jobs, read_config

BATCH = "data.train_batch_size"


def test_a_real_job_is_found_in_its_own_folder_and_never_takes_anothers_config(tmp_path):
    def start(batch):
        arguments = [f"{BATCH}={batch}", "hydra.run.dir=same second", "~trainer.logger", "--config-name", "trainer"]
        script = ["sh", "-c", 'cd elsewhere; "$@"; true', "sh", *TRAINER, *arguments]
        job = subprocess.Popen(script, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert job.stdout.readline() == b"waiting\n"
        return job

    def look(jobs, job):
        jobs.look(psutil.Process(job.pid))
        return [config.values[BATCH] for config in jobs.configs]

    Path("elsewhere").mkdir()
    environment = Nvidia("", tmp_path / "gpus").environment | {"ENDING": "waiting"}
    in_time, too_late, of_second = Jobs(), Jobs(), Jobs()
    with start(64) as first:
        assert look(in_time, first) == [64]
        with start(128) as second:
            assert (look(in_time, first), look(of_second, second)) == ([64], [128])
            assert in_time.keys_unlike(JobConfig({BATCH: 32, "trainer.nnodes": 1}, None)) == [BATCH]
            assert look(too_late, first) == [] and too_late.found_anothers


@pytest.mark.parametrize(
    "arguments", [[], ["hydra.job.chdir=True"], ["hydra.run.dir=logs/${now:%H}", "hydra.job.name=mine"]]
)
def test_a_job_whose_log_is_closed_is_found_where_hydra_puts_it(tmp_path, arguments):
    environment, jobs = Nvidia("", tmp_path / "gpus").environment | {"ENDING": "waiting"}, Jobs()
    command = [*TRAINER, f"{BATCH}=64", *arguments]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"waiting\n"
        assert not [file for file in psutil.Process(job.pid).open_files() if file.path.endswith(".log")]
        jobs.look(psutil.Process(job.pid))
    assert [config.values[BATCH] for config in jobs.configs] == [64]


@pytest.mark.parametrize(
    ("changes", "is_own"),
    [
        ({}, True),
        ({"overrides.yaml": "[]"}, False),
        ({"overrides.yaml": f"- {BATCH}=64\n- trainer.nnodes=2"}, False),
        ({"overrides.yaml": "- 'half"}, False),
        ({"config.yaml": "data: {train_batch_size: 128}"}, False),
        ({"hydra.yaml": "hydra: {job: {name: main_ppo, config_name: large}}"}, False),
        ({"hydra.yaml": "hydra: {job: {name: main_dapo, config_name: small}}"}, False),
        ({"newest": "config.yaml"}, False),
    ],
)
def test_files_that_another_job_had_a_hand_in_are_not_taken(changes, is_own):
    files = {
        "config.yaml": "data: {train_batch_size: 64}",
        "hydra.yaml": "hydra: {job: {name: main_ppo, config_name: small}}",
        "overrides.yaml": f"- {BATCH}=64",
    }
    for name, text in files.items():
        written_at = 2 if changes.get("newest") == name else 1
        os.utime(write(f".hydra/{name}", changes.get(name, text)), (written_at, written_at))
    holder = ["sh", "-c", "read _", "main_ppo.py", "--config-name=small", f"{BATCH}=64"]
    with Path("main_ppo.log").open("w") as log, subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=log) as job:
        wait_until(psutil.Process(job.pid).cmdline)
        jobs = Jobs()
        jobs.look(psutil.Process(job.pid))
    assert jobs.configs == ([JobConfig({BATCH: 64}, None)] if is_own else [])


def test_a_config_is_resolved():
    config = read_config(HERE / "trainer.yaml").values
    assert config["actor_rollout_ref.rollout.response_length"] == config["data.max_response_length"] == 512


def test_a_file_that_is_not_verls_config_is_refused():
    with pytest.raises(RlvrambenchError, match="none of VERL's keys"):
        read_config(write("environment.yaml", "name: verl"))
