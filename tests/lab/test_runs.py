from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, A, F, W, copy_suite, write

from rlvrambench import load_suite
from rlvrambench.predictors.builtin.registry import BUILT_INS

HARDWARE = pd.read_csv(ROOT / "data/hardware/configurations.csv").merge(
    pd.read_csv(ROOT / "data/hardware/outcomes.csv")
)
MI250X = HARDWARE[HARDWARE.device_capacity_mib == 65520]
COLUMNS = list(pd.read_csv(ROOT / "data/hardware/configurations.csv").columns[1:])
FLAT = MI250X[COLUMNS].assign(peak_mib=MI250X.max_completed_run_peak_mib, oom=MI250X.observed_state == F)
HEADER = "gpu_count,actor_micro_batch,device_capacity_mib,peak_mib,oom"


@pytest.fixture
def imported(cli):
    def run(content, hold_out="model_id", output="lab", code=0):
        return cli("import-runs", write("runs.csv", content), "--hold-out", hold_out, "--output", output, code=code)

    return run


def test_the_mi250x_runs_give_the_bundled_track(imported):
    assert "89 runs gave 76 configurations in 4 tasks; 63 rest on a single run" in imported(FLAT.to_csv()).out
    suite = load_suite("lab")
    both = suite.configurations.merge(suite.outcomes).merge(MI250X, on=COLUMNS)
    assert len(both) == 89
    assert (both.observed_state_x == both.observed_state_y).all()
    for task in suite.tasks():
        assert len(task.sources) + len(task.targets) == 76
        assert not set(task.sources.model_id) & set(task.targets.model_id)
        matched = task.sources.set_index("configuration_id").loc[task.targets.source_configuration_id]
        assert matched.workload_id.tolist() == task.targets.workload_id.tolist()


def test_a_spreadsheets_file_gives_the_same_suite(imported):
    imported(FLAT.to_csv(index=False))
    messy = FLAT.drop(columns="margin_limit_mib").assign(secret="é").sample(frac=1, random_state=0)
    messy.iloc[0, messy.columns.get_loc("accelerator")] = MI250X.accelerator.iloc[0].lower().replace(" ", "\u00a0 ")
    text = messy.rename(columns=str.upper).to_csv(sep=";", decimal=",").replace("True", "yes").replace("False", "No")
    assert "secret" in imported(f"Runs\n\n{text}".encode("cp1252"), "Model ID", "messy").err
    for name in ("queries", "outcomes", "sources"):
        assert Path(f"messy/{name}.csv").read_bytes() == Path(f"lab/{name}.csv").read_bytes()
    assert load_suite("messy").fingerprint == load_suite("lab").fingerprint
    assert "secret" not in next(load_suite("messy").tasks()).sources


def test_a_configuration_is_labelled_by_its_worst_run(imported):
    rows = ["2,1,40960,38912,no", "2,2,40960,9000,no", "2,2,40960,38913,no", "4,1,40960,9000,no", "4,1,40960,40900,yes"]
    imported([HEADER, *rows], "gpu_count")
    suite = load_suite("lab")
    table = suite.configurations.merge(suite.outcomes).sort_values(["gpu_count", "actor_micro_batch"])
    assert table.observed_state.tolist() == [W, A, F]
    assert table.max_completed_run_peak_mib.tolist() == [38912, 38913, 9000]


def test_every_problem_at_once(imported):
    rows = ["two,1,40960,9000,no", "2,1,40960,,no", "2,1,40,38,no", "2,1,40960,50000,no", "2,1,40960,9000,maybe"]
    error = imported([HEADER + ",param_offload", *rows], "gpu_count", code=1).err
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


@pytest.mark.parametrize(
    ("rows", "hold_out", "message"),
    [
        (["2,1,40960,9000,no"], "gpu_count", "has 1 value"),
        ([], "gpu_count", "no runs"),
        ([], "model_id", "no column model_id"),
        ([], "oom", "to hold out"),
    ],
)
def test_nothing_to_hold_out(imported, rows, hold_out, message):
    assert message in imported([HEADER, *rows], hold_out, code=1).err


def test_only_an_earlier_import_is_replaced(imported):
    copy_suite()
    assert "has its own" in imported(FLAT.to_csv(), code=1).err
    imported(FLAT.to_csv(), output="new")
    assert "2 tasks" in imported(FLAT.to_csv(), "gpu_count", "new").out


def test_every_command_takes_the_suite(cli, imported):
    imported(FLAT.to_csv())
    for command in (
        "predict stage_model --output p.csv",
        "validate p.csv",
        "score p.csv --details d.csv",
        "compare p.csv source_label",
        "submit p.csv --name ours --label-use blind",
        "baseline-table",
        "inputs --output i.json",
        "baseline --output b.csv",
        "evaluate --predictions p.csv --output e.json",
        "verify",
        "suites",
    ):
        cli(*command.split(), "--data", "lab")
    assert len(pd.read_csv("baselines/table.csv")) == len(BUILT_INS)
    assert " ours " in cli("leaderboard", "--data", "lab").out
