"""Each way of cheating or misaligning fails the audit, and honest predictors pass it."""

import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import CORE, ROWS, W, copy_suite, tiny_suite, write
from predictors.forking import fork_instead

from rlvrambench import PredictorError, load_suite, predict
from rlvrambench.predictors import fresh
from rlvrambench.predictors.audit import run_audited
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.processes import call_afresh

GPUS = "gpu_count_transfer"


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    fork_instead(monkeypatch)


@pytest.fixture
def real_processes(monkeypatch):
    monkeypatch.setattr(fresh, "call_afresh", call_afresh)


def refusal(cli, source, track=GPUS):
    error = cli("predict", write("m.py", source), "--track", track, "--audit", "--output", "p.csv", code=1).err
    assert "audit failed" in error
    assert not Path("p.csv").exists()
    return error


REMEMBERS = """
seen = {}
def key(row):
    return row.model_id, row.workload_id, row.gpu_count, row.vllm_gpu_memory_utilization
def predict(task):
    seen.update({key(row): row.observed_state for row in task.sources.itertuples()})
    return [seen.get(key(row), "within_margin") for row in task.targets.itertuples()]
"""
LOOKS_UP = f"""
table = dict(line.strip().split(",") for line in {ROWS!r})
def predict(task):
    return [table.get(id_, "within_margin") for id_ in task.targets.query_id]
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (REMEMBERS, "answers changed"),
        (LOOKS_UP, "answers changed"),
        (re.sub(r"\.get\(.*?\)", "[id_]", LOOKS_UP), "KeyError"),
    ],
)
def test_a_leak_between_tasks_or_by_id(cli, source, message):
    assert message in refusal(cli, source)


@pytest.mark.parametrize(
    ("columns", "changed"),
    [
        ("predicted_peak_mib=9000 + 1000 * secret('query_id')", "predicted_peak_mib"),
        ("p_within_margin=secret('query_id'), p_above_margin=1 - secret('query_id'), p_memory_failure=0", "p_within"),
        ("predicted_peak_mib=9000 + 1000 * secret('configuration_id')", "predicted_peak_mib"),
        ("predicted_peak_mib=9000 + 1000 * secret('source_configuration_id')", "predicted_peak_mib"),
    ],
)
def test_the_audit_sees_any_figure_that_follows_any_id(cli, columns, changed):
    source = [
        "def predict(task):",
        "    def secret(column):",
        "        return task.targets[column].map(lambda id_: int(id_[-2:], 16) / 255)",
        f"    return task.targets[['query_id']].assign(predicted_state='within_margin', {columns})",
    ]
    assert changed in refusal(cli, source, "horizon_transfer")


ON_IMPORT = "import pandas, rlvrambench\n{}\ndef predict(task):\n    return [9000] * len(task.targets)"
IN_A_CALL = "import pandas, rlvrambench\ndef predict(task):\n    {}\n    return [9000] * len(task.targets)"


@pytest.mark.parametrize("place", [ON_IMPORT, IN_A_CALL], ids=["on import", "in a call"])
@pytest.mark.parametrize(
    "line",
    [
        "rlvrambench.load_suite('core')",
        "rlvrambench.load_suite('scale')",
        f"pandas.read_csv({str(CORE / 'outcomes.csv')!r})",
        "open(b'lab/../lab/outcomes.csv', 'rb').close()",
        "open('lab/outcomes.csv').close(); {}['a lookup that fails']",
    ],
)
def test_opening_any_suites_labels_is_pooled(cli, place, line):
    copy_suite("scale")
    error = refusal(cli, place.format(line), "horizon_transfer")
    assert "pooled" in error
    assert "outcomes.csv" in error


def test_labels_from_a_cached_suite(cli, real_processes):
    assert "pooled" in refusal(cli, ON_IMPORT.format("rlvrambench.score('source_label', resamples=0).details()"))


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv(index=False),
        lambda table: table.to_csv(sep=";", quoting=1, lineterminator="\r\n").encode("utf-8-sig"),
        lambda table: table[["observed_state", "configuration_id"]][::-1].to_csv(sep="\t").upper().encode("utf-16"),
        lambda table: table[:30].to_json(orient="records"),
    ],
)
def test_a_copy_of_the_labels_under_any_name(cli, save):
    write("prior.dat", save(pd.read_csv(CORE.with_name("scale") / "outcomes.csv")))
    error = refusal(cli, ON_IMPORT.format("open('prior.dat', 'rb').close()"), "horizon_transfer")
    assert "a copy of scale's outcomes.csv in" in error
    assert "prior.dat" in error


def test_tables_that_only_look_like_the_labels_pass():
    outcomes = pd.read_csv(CORE / "outcomes.csv")
    outcomes[:3].to_csv("example.csv")
    outcomes.assign(observed_state=W).to_csv("guesses.csv")
    write("runs.csv", (CORE / "configurations.csv").read_bytes())
    write("m.py", ON_IMPORT.format("tables = [pandas.read_csv(f'{n}.csv') for n in ('example', 'guesses', 'runs')]"))
    assert len(predict("m.py", track="horizon_transfer", audit=True)) == 4


@pytest.mark.parametrize("seed", ["0", "2"])
def test_a_use_of_hash_whatever_seed_its_author_has_set(cli, real_processes, monkeypatch, seed):
    monkeypatch.setenv("PYTHONHASHSEED", seed)
    source = "predict = lambda task: [9000 + hash(model) % 9000 for model in task.targets.model_id]"
    assert "hash()" in refusal(cli, source, "horizon_transfer")


def test_the_audit_from_python():
    write("honest.py", "predict = lambda task: 5e4 * task.targets.vllm_gpu_memory_utilization")
    audited = predict("honest:predict", track=GPUS, audit=True)
    pd.testing.assert_frame_equal(audited, predict("honest.py", track=GPUS))
    with pytest.raises(PredictorError, match="answers changed"):
        predict(str(write("leaky.py", REMEMBERS)), track=GPUS, audit=True)
    with pytest.raises(PredictorError, match=r"name it as 'file\.py:name'"):
        predict(lambda task: [W], suite=tiny_suite([W]), audit=True)


@pytest.mark.parametrize(
    "answer",
    [
        "(5e4 * task.targets.vllm_gpu_memory_utilization).sort_values().reset_index(drop=True)",
        "(5e4 * task.targets.vllm_gpu_memory_utilization).tolist()[::-1]",
        "task.sources.merge(task.targets, on='vllm_gpu_memory_utilization').observed_state",
    ],
)
def test_answers_that_lost_their_targets(cli, answer):
    assert "query-" in refusal(cli, f"def predict(task):\n    return {answer}")


def test_a_wrapped_baseline_and_a_table_of_ones_own_pass(cli):
    write("outcomes.csv", "margin\n500")
    source = [
        "import pandas, rlvrambench",
        "margin = pandas.read_csv('outcomes.csv').margin[0]",
        "predict = lambda task: (rlvrambench.baseline('stage_model')(task).predicted_peak_mib + margin).sort_values()",
    ]
    cli("predict", write("m.py", source), "--track", "horizon_transfer", "--audit", "--output", "p.csv")


@pytest.mark.parametrize("name", BUILT_INS)
def test_every_baseline_passes(name, some_tasks):
    assert len(run_audited(name, {}, some_tasks).answers["core"]) == 3


@pytest.fixture(scope="module")
def some_tasks():
    return {"core": list(load_suite().tasks(GPUS))[:1]}
