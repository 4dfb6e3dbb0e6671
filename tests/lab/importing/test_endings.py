import re

import pandas as pd
import pytest
from helpers import SHARED, A, F, W, needs_references
from lab.importing.samples import CLEAN, HOLD_OUT, KEYS, STATES, table

from rlvrambench import load_suite


def test_a_crash_is_not_guessed_to_be_out_of_memory(imported):
    runs = pd.concat([CLEAN, CLEAN[:1].assign(gpu_count="?")]).assign(oom=[*STATES, "running"])
    outcome = imported(runs)
    assert "left out 2 runs that neither finished nor ran out of memory: 1 'crashed', 1 'running'" in outcome.err
    assert sorted(table().observed_state) == [A, W, W]
    assert "--failed 'oom' matches no run" in imported(runs, f"{HOLD_OUT} --failed oom").err
    assert "1 '1'" in imported(CLEAN.assign(oom=[0, 137, 0, 1]), f"{HOLD_OUT} --failed 137").err
    assert "1 'KILLED'" in imported(CLEAN.assign(status=["FINISHED", "FAILED", "KILLED", "FINISHED"])).err
    assert sorted(table().observed_state) == [A, F, W]


def with_a_fifth_run(**columns):
    """CLEAN, and a run of another configuration whose oom cell is false."""
    return pd.concat([CLEAN, CLEAN[:1].assign(actor_micro_batch=64)]).assign(**columns)


@pytest.mark.parametrize(
    ("column", "finished", "other"),
    [
        ("State", "COMPLETED", "NODE_FAIL"),
        ("State", "COMPLETED", "CANCELLED by 1001"),
        ("JobState", "CD", "OUT_OF_MEMORY"),
        ("status", "Succeeded", "Evicted"),
        ("ExitCode", "0:0", "0:15"),
        ("return_code", "0", "-9"),
    ],
)
def test_only_a_finished_state_lets_a_run_count_as_fitted(imported, column, finished, other):
    outcome = imported(with_a_fifth_run(**{column: [finished, other, finished, finished, other]}))
    assert f"1 '{other}'" in outcome.err
    assert load_suite("lab").fingerprint == "dfde37a86012"


def test_every_column_of_states_is_heeded(imported):
    imported(with_a_fifth_run(State=[*STATES, "finished"], slurm_state=[*STATES, "TIMEOUT"], status="FINISHED"))
    assert load_suite("lab").fingerprint == "dfde37a86012"


@pytest.mark.parametrize(
    ("column", "codes"),
    [("exit_code", [0, 1, 0, 0]), ("error_code", [0, 1.0, 0, 0]), ("ExitCode", ["0:0", "1:0", "0:0", "0:0"])],
)
def test_an_exit_code_is_no_switch(imported, column, codes):
    runs, flags = CLEAN.drop(columns="oom").assign(**{column: codes}), f"{HOLD_OUT} --column oom={column}"
    error = imported(runs, flags, code=1).err
    assert "bad_switch (1)" in error
    assert "--failed" in error
    imported(runs, f"{flags} --failed 1")
    assert load_suite("lab").fingerprint == "dfde37a86012"


@pytest.mark.parametrize(("named", "other"), [("9", "-9"), ("-9", "9"), ("137", "1.37")])
def test_an_exit_code_keeps_its_sign(imported, named, other):
    outcome = imported(with_a_fifth_run(oom=["0", f"{named}.0", "0", "0", other]), f"{HOLD_OUT} --failed={named}")
    assert load_suite("lab").fingerprint == "dfde37a86012"
    assert ("host" in outcome.err) == (named != "9")


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"status": "FINISHED", "oom": ["", 1, "", ""]}, ""),
        ({"status": ["FINISHED", "FAILED", "FINISHED", "FINISHED"]}, "--column oom=status --failed FAILED"),
    ],
)
def test_mlflows_finished_is_no_proof_of_fitting(imported, columns, flags):
    runs = CLEAN.drop(columns="oom").assign(**columns)
    assert "3 'FINISHED'" in imported(runs, flags).err
    assert table().set_index("configuration_id").filter(like="lab-", axis=0).observed_state.tolist() == [F]
    imported(runs, f"{HOLD_OUT} {flags} --set oom=false")
    assert load_suite("lab").fingerprint == "dfde37a86012"


@pytest.mark.parametrize("column", ["_step", "training/global_step", "metrics.step"])
def test_a_run_that_fell_short_of_its_steps_has_not_fitted(imported, column):
    runs = with_a_fifth_run(**{column: [100, 1, 100, 100, 3], "trainer.total_training_steps": 100})
    assert "1 'short of its steps'" in imported(runs).err
    assert (table().actor_micro_batch.max(), sorted(table().observed_state)) == (16, [A, F, W, W])
    assert "Left out: 1 run" in imported(runs.assign(**{column: [100, "", 100, 100, ""]})).out
    assert "Left out" not in imported(runs.drop(columns="trainer.total_training_steps")).out


def test_nor_has_one_that_never_updated_the_actor(imported):
    runs = with_a_fifth_run(**{"trainer.critic_warmup": [0, 0, 2, 0, 3], "total_training_steps": 2})
    assert "Left out: 1 run" in imported(runs).out


@pytest.mark.parametrize(("state", "labels"), [("TIMEOUT", [A, A, F, W, W]), ("crashed", [A, F, W, W])])
def test_a_stopped_run_that_passed_the_limit_is_above_the_margin(imported, state, labels):
    imported(with_a_fifth_run(State=[*STATES, state], peak_mib=[*CLEAN.peak_mib, 45000]))
    assert sorted(table().observed_state) == labels


def test_optunas_export(imported):
    columns = {name: f"params_{key}" for name, key in KEYS.items()} | {"peak_mib": "user_attrs_peak_mib"}
    trials = with_a_fifth_run(state=["COMPLETE", "FAIL", "COMPLETE", "COMPLETE", "PRUNED"]).rename(columns=columns)
    trials = trials.drop(columns="oom").assign(system_attrs_fixed_params=str(dict.fromkeys(KEYS.values(), 1)))
    assert "1 'PRUNED'" in imported(trials.to_csv(), f"{HOLD_OUT} --column oom=state --failed FAIL").err
    assert load_suite("lab").fingerprint == "dfde37a86012"
    assert "3 runs gave" in imported(trials.to_csv(), "--column oom=state").out


def test_a_peak_below_vllms_share_is_named(imported):
    warnings = imported(CLEAN.assign(peak_mib=[23034, 5, 1204, 36854])).err
    assert re.findall(r"line (\d)", warnings) == ["4", "5"]


@needs_references
def test_reported_endings(imported):
    def reported(name):
        return (SHARED / f"reported/{name}.csv").read_bytes()

    imported(reported("ref-runs"), output="clean")
    assert "Left out: 3 runs" in imported(reported("runs-slurm-states")).out
    assert load_suite("lab").fingerprint == load_suite("clean").fingerprint
    assert "--failed" in imported(reported("runs-exit-codes"), f"{HOLD_OUT} --column oom=exit_code", code=1).err
    early = imported(reported("runs-ended-early"), "--column oom=State --set device_capacity_mib=81559").out
    assert "2 configurations" in early and "Left out: 2 runs" in early
    assert "3 runs gave 2 configurations" in imported(reported("runs-key-in-environment"), "").out
    assert "4 runs gave 4" in imported(reported("runs-optuna"), "--column oom=state").out
    assert "line 3 (1,204 against 45,864" in imported(reported("runs-low-peak")).err
