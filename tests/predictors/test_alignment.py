"""An answer reaches the target that it was made for, whatever pandas did to its order."""

import numpy as np
import pandas as pd
import pytest
from helpers import F, W

from rlvrambench import PredictorError, load_suite, predict
from rlvrambench.predictors.runner import run

TRACK = "model_transfer"


def peaks(task):
    runs = task.targets
    return runs.vllm_gpu_memory_utilization * runs.device_capacity_mib + 300 * runs.actor_micro_batch


def framed(task):
    return task.targets.assign(predicted_peak_mib=peaks(task))


IDENTIFYING = ["actor_micro_batch", "vllm_gpu_memory_utilization", "workload_id"]


def by(columns, task, append=False):
    return framed(task).set_index(columns, append=append).predicted_peak_mib


def sorted_in_place(task):
    task.targets.sort_values(["vllm_gpu_memory_utilization", "actor_micro_batch"], inplace=True, ignore_index=True)
    return peaks(task).tolist()


REORDERED = {
    "sort_values": lambda task: peaks(task).sort_values(),
    "reversed": lambda task: peaks(task)[::-1],
    "a frame": lambda task: framed(task).sort_values("predicted_peak_mib")[["predicted_peak_mib"]],
    "groupby and concat": lambda task: pd.concat(
        part for _, part in peaks(task).groupby(task.targets.actor_micro_batch)
    ),
    "a MultiIndex": lambda task: pd.concat(dict(list(peaks(task).groupby(task.targets.actor_micro_batch)))),
    "query ids in a MultiIndex": lambda task: (
        framed(task).set_index(["actor_micro_batch", "query_id"]).predicted_peak_mib.sort_values()
    ),
    "a column appended to the index": lambda task: by("actor_micro_batch", task, append=True).sort_values(),
    "a column before the index": lambda task: by("actor_micro_batch", task, append=True).swaplevel().sort_values(),
    "columns that identify only together": lambda task: by(IDENTIFYING, task).sort_values(),
    "the same without names": lambda task: by(IDENTIFYING, task).rename_axis([None] * 3).sort_values(),
    "a MultiIndex of no ids": lambda task: framed(task).set_index(["model_id", "gpu_count"]).predicted_peak_mib,
    "configuration ids": lambda task: framed(task).set_index("configuration_id").predicted_peak_mib.sort_values(),
    "a column of those": lambda task: framed(task).sort_values("predicted_peak_mib", ignore_index=True)[
        ["configuration_id", "predicted_peak_mib"]
    ],
    "a fresh index": lambda task: pd.Series(peaks(task).to_numpy()).sort_values(),
    "a predictor that needs the usual index": lambda task: (peaks(task) + 0 * task.targets.gpu_count[0]).sort_values(),
    "sorted in place": sorted_in_place,
}


@pytest.fixture(scope="module")
def tasks():
    return list(load_suite().tasks(TRACK))[::12]


@pytest.fixture(scope="module")
def in_order(tasks):
    return run(peaks, tasks)


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize("name", REORDERED)
def test_a_reordered_answer_is_aligned(tasks, in_order, name):
    pd.testing.assert_frame_equal(run(REORDERED[name], tasks)[in_order.columns], in_order)


@pytest.mark.parametrize("answer", [peaks, lambda task: by("configuration_id", task)])
def test_an_answer_that_differs_each_time_is_aligned_too(tasks, in_order, answer):
    noise = np.random.default_rng(0)
    found = run(lambda task: (answer(task) + noise.random(len(task.targets))).sort_values(), tasks)
    np.testing.assert_allclose(found.predicted_peak_mib, in_order.predicted_peak_mib, atol=1)


@pytest.mark.parametrize("column", ["actor_micro_batch", "model_id"])
def test_a_sorted_index_that_does_not_identify_the_targets_is_refused(tasks, column):
    with pytest.raises(PredictorError, match="query_id"):
        run(lambda task: by(column, task).sort_values(), tasks)


def matched_positions(task):
    return pd.Index(task.sources.configuration_id).get_indexer(task.targets.source_configuration_id)


def test_an_index_from_the_sources_is_not_the_targets(caplog):
    shuffled = [
        task
        for task in load_suite().tasks()
        if sorted(positions := matched_positions(task).tolist()) == list(range(len(task.targets))) != positions
    ]
    assert len(shuffled) >= 30
    answer = run(lambda task: task.sources.observed_state.iloc[matched_positions(task)], shuffled[::3])
    pd.testing.assert_frame_equal(answer, run("source_label", shuffled[::3]))
    assert not caplog.messages


def test_an_answer_in_order_is_asked_for_once():
    calls = []
    predict(lambda task: calls.append(task.task_id) or peaks(task), track=TRACK)
    assert len(calls) == len(set(calls)) == 24


def test_what_cannot_be_told_is_said(tasks, caplog):
    draw = np.random.default_rng(0)
    run(lambda task: pd.Series(draw.uniform(9e3, 5e4, 6), index=[5, 4, 3, 2, 1, 0]), tasks)
    assert "shuffled index, which were read by position" in caplog.text

    seen = set()

    def only_once(task):
        assert task.task_id not in seen
        seen.add(task.task_id)
        return pd.Series([W, W, W, F, F, F])[::-1]

    with pytest.raises(PredictorError, match="index is in another order"):
        predict(only_once, track=TRACK)
