"""What the stage models cost on a lab's runs, against logistic: python tests/benchmarks/lab_speed.py (Linux or macOS).

Each figure is the median CPU time of the whole `predict` command, start-up included. The commands take turns, so
that a busy machine slows all alike.
"""

import csv
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

COMMAND = [sys.executable, "-m", "rlvrambench"]
PREDICTORS = sys.argv[1:] or ["stage_model", "stage_model_2"]
REPEATS = 3

BILLIONS = {
    "Qwen/Qwen2.5-1.5B-Instruct": 1.5,
    "Qwen/Qwen2.5-3B-Instruct": 3.1,
    "microsoft/Phi-4-mini-instruct": 3.8,
    "Qwen/Qwen2.5-7B-Instruct": 7.6,
}
CAPACITIES = (81920, 40960, 65520, 46068, 97871, 143771, 32607, 183359)
KNOBS = {
    "model_id": list(BILLIONS),
    "gpu_count": [2, 4, 8],
    "vllm_gpu_memory_utilization": [share / 100 for share in range(40, 95, 5)],
    "actor_micro_batch": [1, 2, 4, 8, 16],
    "parameter_offload": [False, True],
    "max_prompt_length": [512, 1024],
    "max_response_length": [1024, 2048],
}


def made_up_peak(run, draw):
    """Roughly the right size, and on purpose not the models' own formula."""
    shards = 3900 * BILLIONS[run["model_id"]] / run["gpu_count"]
    engine = run["vllm_gpu_memory_utilization"] * run["device_capacity_mib"]
    generation = engine + (0 if run["parameter_offload"] else shards) + 3000 + 150 * run["actor_micro_batch"]
    sync = 1900 * BILLIONS[run["model_id"]] + 1.4 * shards + 7000
    return round(max(generation, sync) + draw.gauss(0, 600))


def write_runs(path, configurations, devices):
    draw = random.Random(0)
    grid = list(itertools.product(*KNOBS.values(), CAPACITIES[:devices]))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*KNOBS, "device_capacity_mib", "peak_mib", "oom"])
        writer.writeheader()
        for values in draw.sample(grid, configurations):
            run = dict(zip([*KNOBS, "device_capacity_mib"], values, strict=True))
            peak = made_up_peak(run, draw)
            failed = peak > run["device_capacity_mib"]
            writer.writerow(run | {"peak_mib": "" if failed else peak, "oom": failed})


def cpu_seconds(*arguments):
    child = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(status) == 0, arguments
    return usage.ru_utime + usage.ru_stime


def measure(folder, configurations, devices):
    runs, suite = folder / "runs.csv", folder / "suite"
    write_runs(runs, configurations, devices)
    cpu_seconds("import-runs", runs, "--hold-out", "model_id", "--output", suite)
    times = {name: [] for name in ("logistic", *PREDICTORS)}
    for _ in range(REPEATS):
        for name, found in times.items():
            found.append(cpu_seconds("predict", name, "--data", suite, "--output", folder / "predictions.csv"))
    theirs = statistics.median(times["logistic"])
    for name in PREDICTORS:
        ours = statistics.median(times[name])
        print(
            f"{configurations:,} configurations, kinds of device {devices}: {name} {ours:.2f} s against "
            f"logistic's {theirs:.2f} s, ratio {ours / theirs:.2f} (target 2)",
            flush=True,
        )


if __name__ == "__main__":
    for configurations, devices in itertools.product((200, 2000), (1, 8)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), configurations, devices)
