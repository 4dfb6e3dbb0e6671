import re
from pathlib import Path

import pandas as pd
import pytest
from lab.importing.samples import (
    ACTOR,
    CLEAN,
    FLAT,
    HEADER,
    HOLD_OUT,
    LLAMA,
    MI250X,
    QWEN,
    STATES,
    VERL,
    table,
)

from rlvrambench import load_suite


def test_a_spreadsheets_file_gives_the_same_suite(imported):
    imported(FLAT.to_csv(index=False))
    messy = FLAT.drop(columns="margin_limit_mib").assign(secret="é").sample(frac=1, random_state=0)
    messy.iloc[0, messy.columns.get_loc("accelerator")] = MI250X.accelerator.iloc[0].lower().replace(" ", "\u00a0 ")
    text = messy.rename(columns=str.upper).to_csv(sep=";", decimal=",").replace("True", "yes").replace("False", "No")
    assert "secret" in imported(f"Runs\n\n{text}".encode("cp1252"), "--hold-out 'Model ID'", output="messy").err
    for name in ("queries", "outcomes", "sources"):
        assert Path(f"messy/{name}.csv").read_bytes() == Path(f"lab/{name}.csv").read_bytes()
    assert load_suite("messy").fingerprint == load_suite("lab").fingerprint
    assert "secret" not in next(load_suite("messy").tasks()).sources


def test_every_problem_at_once(imported):
    rows = ["two,1,40960,9000,no", "2,1,40960,,no", "2,1,40,38,no", "2,1,40960,50000,no", "2,1,40960,9000,maybe"]
    error = imported([HEADER + ",param_offload", *rows], "--hold-out gpu_count", code=1).err
    for phrase in (
        "line 2: gpu_count must be",
        "line 3: peak_mib '' has no value",
        "line 4: device_capacity_mib '40' is too small",
        "line 5: peak_mib '50000' is above",
        "line 6: oom must be",
        "Did you mean parameter_offload?",
    ):
        assert phrase in error
    assert not Path("lab").exists()


def test_the_readers_warnings_are_shown(imported):
    assert "not UTF-8" in imported(CLEAN.assign(workload_id="数学").to_csv(index=False).encode("gbk")).err
    imported(CLEAN.assign(workload_id="≥4k"))
    assert set(table().workload_id) == {"≥4k"}
    text = CLEAN.assign(max_num_seqs=[1, 2, 3, 4]).to_csv(index=False)
    assert "line 3: 1 row ends before" in imported(text.replace("True,2\n", "True\n")).err
    ditto = CLEAN.assign(note=["a", "DITTO", "DITTO", "b"]).to_csv(index=False).replace("DITTO", '"')
    assert "lines 3 to 4" in imported(ditto).err


def test_the_printed_flags_supply_the_missing_columns(imported):
    names = {"peak_mib": "GPU peak (MiB)", "device_capacity_mib": "memory.total", "oom": "State"}
    decoys = dict.fromkeys(["perf/max_memory_reserved_gb", "perf/cpu_peak_gb", f"{ACTOR}.profiler.peak_entries"], 50)
    runs = pd.DataFrame(decoys, VERL.index).join(VERL.assign(oom=STATES)).rename(columns=names)
    error = imported(runs, code=1).err
    assert "leaves vLLM out" in error
    flags = re.findall(r"add (--column (?:'.*?'|[^ ,]+))", error)
    assert "4 runs gave 4" in imported(runs, " ".join([*flags, "--failed crashed"])).out


@pytest.mark.parametrize(
    ("runs", "flags", "message"),
    [
        ("Name,Runtime\na,1\n", "", "no column peak_mib"),
        (VERL.assign(gpu_count=2), "", "line 3: gpu_count is 2 by 'gpu_count', but 4 by 'trainer.n_gpus_per_node'"),
        (VERL.assign(model_id=QWEN), "", f"line 4: model_id is '{QWEN}' by 'model_id', but '{LLAMA}'"),
        (CLEAN.assign(adaptation="lora", lora_rank=0), "", "rank 0 is full training"),
        (CLEAN.assign(device_capacity_mib=0), "", "1 or more, not '0'"),
        (CLEAN.assign(device_capacity_mib=46068 * 2**20), "--peak-unit bytes", "too large for a GPU"),
        (CLEAN.assign(device_capacity_mib=45), "--peak-unit GiB", "give MiB, not GiB"),
        (CLEAN, "--peak-unit GiB", "'30208' GiB is above the capacity"),
        (CLEAN.assign(oom="crashed"), "", "no run is left"),
        (CLEAN.assign(oom=["", True, False, False]), "", "line 2: oom has no value"),
        (CLEAN.drop(columns="gpu_count"), "", "no column gpu_count"),
        (
            VERL.assign(**{f"{ACTOR}.use_dynamic_bsz": CLEAN.oom}),
            "--hold-out actor_micro_batch",
            "line 3: actor_micro_batch has no value",
        ),
        (CLEAN, "--column peak_mib=perf/max_memory_allocated_gb", "not the device's peak"),
        (CLEAN, "--column peak_mib=peek_mib", "Did you mean peak_mib?"),
        (CLEAN, "--column gpus=gpu_count", "--column takes OURS=THEIRS: unknown column 'gpus'"),
        (CLEAN, "--column peak_mib", "--column takes OURS=THEIRS, not 'peak_mib'"),
        (CLEAN, "--set gpu_count=8", "--set gpu_count fills blanks only"),
        (CLEAN, "--set lora_rank=many", "--set lora_rank must be a whole number"),
        (CLEAN, "--set lora_rank=8 --set lora_rank=16", "twice"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(imported, runs, flags, message):
    error = imported(runs, flags, code=1).err
    assert message in error
    assert "no header" not in error
    assert not Path("lab").exists()


@pytest.mark.parametrize(
    "header",
    ["metrics.system/gpu_0_memory_usage_megabytes", "system.gpu.0.memoryAllocatedBytes", "sys.gpu.0.used_memory"],
)
def test_a_trackers_last_sample_is_not_offered_as_the_peak(imported, header):
    runs = CLEAN.rename(columns={"peak_mib": header})
    error = imported(runs, code=1).err
    assert "--column peak_mib=NAME" in error
    assert "last sample" in error
    assert "last sample" in imported(runs, f"{HOLD_OUT} --column peak_mib={header}").err


def test_a_logged_peak_is_offered(imported):
    assert "peak_mib=gpu/max_mem" in imported(CLEAN.rename(columns={"peak_mib": "gpu/max_mem"}), code=1).err
