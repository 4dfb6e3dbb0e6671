"""record, import-runs and advise, one after the other, on stand-ins for VERL and for NVIDIA's driver."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import F, W
from lab.importing.samples import ACTOR, MODEL, table
from lab.recording.stand_ins import HERE, TRAINER, Nvidia, build_driver, records

LIGER = f"{MODEL}.use_liger=true"  # no bundled run has it, so only a lab's own can vouch for it
LARGER = f"{ACTOR}.ppo_micro_batch_size_per_gpu=16"
RUNS = {
    "completed": [*TRAINER, LIGER, "hydra.run.dir=outputs/first"],
    "out_of_memory": [*TRAINER, LIGER, LARGER, "hydra.run.dir=outputs/second"],
    "other_failure": ["false"],
    "unfinished": ["true"],  # it takes no step
}


@pytest.mark.walkthrough
def test_recorded_runs_are_imported_and_change_the_advice(cli, tmp_path):
    driver = build_driver(tmp_path)

    def record(status):
        return Nvidia(driver, f"gpus-{status}").record("--", *RUNS[status], ENDING=status, PEAK_MIB=27000).returncode

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(record, RUNS)) == [0, 1, 1, 0]
    assert sorted(run["status"] for run in records()) == sorted(RUNS)

    assert re.findall(r"Left out: (\d)", cli("import-runs", "runs", "--output", "cluster").out) == ["2"]
    ours = table("cluster").query("configuration_id.str.startswith('lab')").sort_values("actor_micro_batch")
    assert ours.observed_state.tolist() == [W, F]
    assert ours.iloc[0][["max_completed_run_peak_mib", "mean_tokens", "gpu_count"]].tolist() == [27000, 250.5, 2]

    def verdict(*arguments):
        launch = [HERE / "trainer.yaml", "--gpu", "A100-40GB", "--mean-tokens", 251, "--format", "json"]
        return cli("advise", *launch, LIGER, *arguments).json["verdict"]

    assert verdict() == "cannot_vouch"
    assert verdict("--data", "runs") == W
    assert verdict("--data", "cluster", LARGER) == F
