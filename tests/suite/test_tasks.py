import numpy as np
import pandas as pd
import pytest
from helpers import copy_suite, edit, write

from rlvrambench import RlvrambenchError, SuiteError, Task, load_suite, predict, score
from rlvrambench.predictors.runner import run

SHAPES = "model_id,hidden_size,layers,attention_heads,intermediate_size,vocab_size"
NEEDED = ["configuration_id", "model_id", "gpu_count", "vllm_gpu_memory_utilization", "actor_micro_batch"]
NEEDED += ["device_capacity_mib"]
QWEN = "Qwen/Qwen2.5-3B-Instruct"


def changed(change, table="configurations"):
    edit(copy_suite("scale") / f"{table}.csv", change)
    return load_suite("lab")


def test_a_suite_hands_out_its_tasks():
    suite = load_suite()
    assert sorted(id_ for task in suite.tasks() for id_ in task.targets.query_id) == suite.queries.query_id.tolist()
    assert {task.track for task in suite.tasks("Horizon Transfer")} == {"horizon_transfer"}
    with pytest.raises(RlvrambenchError, match="unknown track"):
        suite.tasks("nope")


def test_a_bundled_task_has_the_values_of_its_table():
    suite = load_suite("scale")
    sources = next(suite.tasks()).sources
    rows = suite.configurations.set_index("configuration_id").loc[sources.configuration_id].reset_index()
    pd.testing.assert_frame_equal(sources[list(rows)], rows)
    assert "lora_rank" not in sources


@pytest.mark.parametrize("lengths", [["max_prompt_length", "max_response_length"], ["max_model_len"]])
def test_absent_columns_get_the_baselines_defaults(lengths):
    suite = changed(lambda frame: frame[[*NEEDED, *lengths]])
    task, bundled = next(suite.tasks()), next(load_suite("scale").tasks())
    pd.testing.assert_series_equal(task.targets.dtypes.sort_index(), bundled.targets.dtypes.sort_index())
    assert task.targets.notna().all(axis=None)
    assert task.targets.free_cache_engine.all()
    assert task.targets.ref_logprob_micro_batch.equals(task.targets.actor_micro_batch)
    assert task.targets.max_model_len.equals(bundled.targets.max_model_len)

    added = set(bundled.targets) & set(load_suite("scale").configurations) - set(suite.configurations)
    bare = Task(task.task_id, task.track, *(f.drop(columns=list(added)) for f in (task.sources, task.targets)))
    for name in ("stage_model", "component_regression", "analytic_bf16"):
        pd.testing.assert_frame_equal(run(name, [task]), run(name, [bare]))


def test_blank_cells_get_them_too():
    blank = {"free_cache_engine": "", "max_num_seqs": "NA", "margin_limit_mib": "", "actor_micro_batch": ""}
    further = {"lora_rank": "", "adaptation": "full", "actor_max_tokens_per_gpu": "8192"}
    lengths = {"max_prompt_length": "512", "max_response_length": "1536"}
    target = next(changed(lambda frame: frame.assign(**blank, **further, **lengths)).tasks()).targets.iloc[0]
    assert target[[*blank, "lora_rank"]].tolist() == [True, 256, 38912, 4, 0]


def test_a_stored_suites_own_column_changes_no_score():
    suite = changed(lambda frame: frame.assign(lora_rank=np.arange(len(frame)), node_count="one"))
    assert set(next(suite.tasks()).targets.node_count) == {"one"}
    assert suite.fingerprint == load_suite("scale").fingerprint
    assert suite.setting.tolist() == load_suite("scale").setting.tolist()


def test_a_configuration_column_repeated_in_outcomes_stays_in_the_targets():
    offload = pd.read_csv(copy_suite("scale", "whole") / "configurations.csv").parameter_offload
    suite = changed(lambda frame: frame.assign(parameter_offload=offload, lora_rank=8), "outcomes")
    assert score(predict("stage_model", suite=suite), suite=suite, resamples=0).overall.correct == 82
    assert "lora_rank" not in next(suite.tasks()).sources


def test_the_fingerprint_follows_the_shapes_that_are_used():
    folder, bundled = copy_suite("scale"), load_suite("scale").fingerprint

    def fingerprint(*rows):
        write(folder / "architectures.csv", [SHAPES, *rows])
        return load_suite(folder).fingerprint

    small, large, unused = f"{QWEN},64,2,4,128,1000", f"{QWEN},64,3,4,128,1000", "other,64,2,4,128,1000"
    assert len({bundled, fingerprint(small), fingerprint(large)}) == 3
    assert fingerprint(unused) == bundled
    assert fingerprint(unused, small.upper()) == fingerprint(small)


def test_a_model_stored_with_an_apostrophe_finds_its_shapes():
    changed(lambda frame: frame.assign(model_id="'@org/model"))
    write("lab/architectures.csv", [SHAPES, "@org/model,64,2,4,128,1000"])
    assert set(next(load_suite("lab").tasks()).targets.hidden_size) == {64}


def test_a_capacity_of_zero_is_refused():
    with pytest.raises(SuiteError, match="device_capacity_mib must be a number of MiB, 1 or more"):
        changed(lambda frame: frame.assign(device_capacity_mib="0"))
