"""advise, record and advise again, on stand-ins for VERL 0.9.1 and for NVIDIA's driver."""

from pathlib import Path

import pytest
from helpers import A, F, W
from lab.advice.asking import CANNOT_VOUCH, LARGE, MEDIUM, RUN
from lab.recording.stand_ins import TRAINER, Nvidia, build_driver, records
from lab.verl_launches import config_file, whole_config

from rlvrambench import advise
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, MODEL_SECTION
from rlvrambench.lab.verl.launch import as_overrides

LAUNCHES = {
    "7B in full": {keys.MODEL: LARGE, keys.LORA_RANK: 0, keys.TENSOR_PARALLEL: 2, keys.GPUS: 4},
    "PPO": {keys.ALGORITHM: "gae", "critic.model.path": MEDIUM, "critic.ppo_micro_batch_size_per_gpu": 4},
    "entropy": {f"{ACTOR}.entropy_coeff": 0.001},
    "fused kernels": {f"{MODEL_SECTION}.use_fused_kernels": True},
    "padding": {keys.REMOVE_PADDING: False},
    "sequence parallelism": {f"{ACTOR}.ulysses_sequence_parallel_size": 2},
}


@pytest.mark.walkthrough
@pytest.mark.parametrize(
    ("name", "peak", "ending", "verdict"),
    [
        *((name, 72000, "completed", W) for name in LAUNCHES),
        ("7B in full", 80000, "completed", A),
        ("PPO", 81000, "out_of_memory", F),
    ],
)
def test_the_printed_trial_settles_a_launch(cli, tmp_path, name, peak, ending, verdict):
    overrides = as_overrides(RUN | LAUNCHES[name])
    before = advise(overrides, gpu="H100")
    assert (before.verdict, before.start_errors) == (CANNOT_VOUCH, [])

    gpus = Nvidia(build_driver(tmp_path), "gpus")
    for index in range(4):
        gpus.set(index, total=81559, name="NVIDIA H100 80GB HBM3")
    config_file("config/trainer.yaml", whole_config("0.9.1", resolved=False))
    script = [*TRAINER, "--config-path", Path("config").absolute(), *overrides]
    gpus.record("--", *script, *before.trial, PEAK_MIB=peak, ENDING=ending)
    assert [(run["status"], run["problems"]) for run in records()] == [(ending, [])]

    cli("import-runs", "runs", "--output", "cluster")
    whole = config_file("run.yaml", whole_config("0.9.1", RUN | LAUNCHES[name]))
    for launch, data in ((overrides, "runs"), (overrides, "cluster"), ([whole], "runs")):
        assert advise(launch, gpu="H100", data=data).verdict == verdict
