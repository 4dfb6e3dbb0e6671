"""Speed and memory, as ratios within one run: python tests/benchmarks/speed.py (Linux or macOS)."""

import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORE, FILE = ROOT / "data/core", ROOT / "baselines/core/source_label.csv"
COMMAND = [sys.executable, "-m", "rlvrambench"]
STATES = ("within_margin", "above_margin", "memory_failure")

LAUNCH = """algorithm.adv_estimator=grpo trainer.n_gpus_per_node=4 actor_rollout_ref.model.lora_rank=64
actor_rollout_ref.model.path=Qwen/Qwen2.5-3B-Instruct actor_rollout_ref.rollout.name=vllm
actor_rollout_ref.rollout.layered_summon=True actor_rollout_ref.rollout.load_format=safetensors
actor_rollout_ref.rollout.tensor_model_parallel_size=1 actor_rollout_ref.rollout.max_model_len=1024
actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=4"""
LAUNCHES = {
    "fits": "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=2",
    "needs changes": "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=64 "
    "actor_rollout_ref.rollout.gpu_memory_utilization=0.9",
}

# What anyone would write without this package.
PLAIN_SCRIPT = """
import pandas as pd
from sklearn import metrics

def plain_script(folder, file):
    outcomes = pd.read_csv(f"{folder}/outcomes.csv")
    rows = pd.read_csv(f"{folder}/queries.csv").merge(pd.read_csv(file), on="query_id")
    rows = rows.merge(outcomes, left_on="target_configuration_id", right_on="configuration_id")
    for part in [rows, *(part for _, part in rows.groupby("track"))]:
        pair = part.observed_state, part.predicted_state
        metrics.accuracy_score(*pair)
        metrics.f1_score(*pair, average="macro")
        metrics.precision_recall_fscore_support(*pair, zero_division=0)
        metrics.confusion_matrix(*pair)
"""


def process(*command, code=0):
    """Seconds, and peak memory in MiB."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(status) == code, command
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def medians(*functions, repeats):
    """Interleaved, so that a busy machine slows all alike."""
    times = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, found in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            found.append(time.perf_counter() - start)
    return [statistics.median(found[1:]) for found in times]


def report(what, ours, theirs, target):
    print(f"{what}: {ours:.4g} against {theirs:.4g}, ratio {ours / theirs:.3g} (target {target})", flush=True)


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header])
        csv.writer(file, lineterminator="\n").writerows(rows)


def synthetic(folder, size):
    """Core's proportions: four queries to a target, four targets to a setting, eight queries to a task."""
    folder.mkdir()
    draw, count = random.Random(0), size // 4
    with (CORE / "configurations.csv").open() as file:
        header, first, *_ = csv.reader(file)
    model = header.index("model_id")
    settings = ([f"cfg-{n:016x}", *first[1:model], f"m{n // 4}", *first[model + 1 :]] for n in range(2 * count))
    write(folder / "configurations.csv", header, settings)
    outcomes = ((f"cfg-{n:016x}", draw.choice(STATES)) for n in range(2 * count))
    write(folder / "outcomes.csv", ["configuration_id", "observed_state"], outcomes)
    header = ["query_id", "task_id", "track", "target_configuration_id", "source_configuration_id"]
    queries = (
        (f"query-{n:016x}", f"task-{n // 8}", f"t{n // 8 % 4}", f"cfg-{n % count:016x}", f"cfg-{count + n // 4:016x}")
        for n in range(size)
    )
    write(folder / "queries.csv", header, queries)
    for name, prefix in (("right.csv", "query-"), ("wrong.csv", "query-x")):
        rows = ((f"{prefix}{n:016x}", draw.choice(STATES)) for n in range(size))
        write(folder / name, ["query_id", "predicted_state"], rows)


def many_records(folder, count):
    """Records of VERL 0.9.1's whole config, each with a share and a step's batch of its own. A fifth of them failed."""
    folder.mkdir()
    with (ROOT / "data/verl_keys.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["last_release"] == "0.9.1" and row["default"]]
    config = {row["key"]: json.loads(row["default"]) for row in rows}
    config |= dict(word.split("=") for word in (LAUNCH + " " + LAUNCHES["fits"]).split())
    for number in range(count):
        share, failed = 0.3 + number % 500 / 1000, number % 500 >= 400
        own = {
            "actor_rollout_ref.rollout.gpu_memory_utilization": share,
            "data.train_batch_size": 256 * (1 + number // 500),
        }
        record = {"format_version": 1, "status": "out_of_memory" if failed else "completed", "steps": 2, "problems": []}
        record |= {"peak_mib": round(40960 * share + 8000), "device_capacity_mib": 40960, "accelerator": "A100-40GB"}
        record |= {"gpu_count": 4, "mean_tokens": 612, "mean_response_tokens": 512, "failing_stage": None}
        (folder / f"{number}.json").write_text(json.dumps(record | {"config": config | own}))


def commands(scratch):
    call = f"{PLAIN_SCRIPT}\nplain_script({str(CORE)!r}, {str(FILE)!r})"
    times = medians(lambda: process(*COMMAND, "score", FILE), lambda: process(sys.executable, "-c", call), repeats=9)
    report("score command against the plain script, s", *times, "0.5")

    for name, launch in LAUNCHES.items():
        ask = [*COMMAND, "advise", "--gpu", "A100-40GB", *LAUNCH.split(), *launch.split()]
        times = medians(partial(process, *ask), partial(process, *COMMAND, "score", FILE), repeats=5)
        report(f"advise on a launch that {name}, against score, s", *times, "2")

    many_records(scratch / "runs", 20_000)
    process(*COMMAND, "import-runs", scratch / "runs", "--output", scratch / "cluster")
    for data in ("runs", "cluster"):
        seconds, mib = process(*ask, "--data", scratch / data)
        print(f"advise with 20,000 configurations in {data}: {seconds:.0f} s, {mib:.0f} MiB (target 1,024)", flush=True)

    small, large = scratch / "small", scratch / "large"
    synthetic(small, 4_000)
    synthetic(large, 400_000)
    few, many = (process(*COMMAND, "score", folder / "right.csv", "--data", folder) for folder in (small, large))
    report("400,000 queries against 4,000, s", many[0], few[0], "100")
    report("400,000 queries against 4,000, MiB", many[1], few[1], "100, and under 1,024 MiB")
    call = f"{PLAIN_SCRIPT}\nplain_script({str(large)!r}, {str(large / 'right.csv')!r})"
    ours = [*COMMAND, "score", large / "right.csv", "--data", large]
    times = medians(lambda: process(*ours), lambda: process(sys.executable, "-c", call), repeats=2)
    report("400,000 queries against the plain script, s", *times, "1.5")
    wrong = process(*COMMAND, "validate", large / "wrong.csv", "--data", large, code=1)
    right = process(*COMMAND, "validate", large / "right.csv", "--data", large)
    report("400,000 wrong ids against right ones, s", wrong[0], right[0], "3")

    draw, (header, *rows) = random.Random(0), csv.reader(FILE.read_text().splitlines())
    files = [scratch / f"entry{n}.csv" for n in range(1000)]
    for file in files:
        write(file, header, ((id_, draw.choice(STATES) if draw.random() < 0.2 else label) for id_, label in rows))
    few, many = (process(*COMMAND, "leaderboard", *files[:n], "--output", scratch / "board") for n in (100, 1000))
    report("board of 1,000 against 100, s", many[0], few[0], "12")
    print(f"board of 1,000: {many[1]:.0f} MiB (target 1,024)")
    print(f"baseline-table: {process(*COMMAND, 'baseline-table', '--output', scratch / 'table')[0]:.1f} s (target 30)")


def calls():
    import warnings

    import numpy as np
    from sklearn.metrics import f1_score

    from rlvrambench import load_suite, score
    from rlvrambench.scoring import resampling
    from rlvrambench.scoring.counts import confusion_by

    warnings.simplefilter("ignore")
    exec(PLAIN_SCRIPT, names := {})
    times = medians(lambda: score(FILE, resamples=0), lambda: names["plain_script"](CORE, FILE), repeats=30)
    report("warm score() against the plain script, s", *times, "0.2")

    suite, draw = load_suite(), np.random.default_rng(0)
    groups = [np.flatnonzero(suite.setting == setting) for setting in set(suite.setting)]
    start = time.perf_counter()
    for _ in range(10_000):
        rows = np.concatenate([groups[n] for n in draw.integers(len(groups), size=len(groups))])
        f1_score(suite.observed[rows], suite.source_labels[rows], average="macro")
    loop = time.perf_counter() - start
    seeds, counts = iter(range(100)), confusion_by(suite.setting, suite.observed, suite.source_labels)
    (ours,) = medians(lambda: resampling.intervals(counts, 10_000, next(seeds)), repeats=9)
    report("intervals against a loop over f1_score, s", ours, loop, "0.01")


if __name__ == "__main__":
    # Commands first: a child's peak memory counts its parent's, which the imports of `calls` would raise.
    with tempfile.TemporaryDirectory() as scratch:
        commands(Path(scratch))
    calls()
