import json

import pytest

from rlvrambench import RlvrambenchError
from rlvrambench.lab.recording.record import WITHHELD, Status, read_record, read_records, shareable

RECORD = {
    "format_version": 1,
    "status": "completed",
    "peak_mib": 30000,
    "device_capacity_mib": 40960,
    "accelerator": "NVIDIA A100-SXM4-40GB",
    "gpu_count": 2,
    "steps": 3,
    "mean_tokens": 412.5,
    "failing_stage": None,
    "config": {"trainer.n_gpus_per_node": 2, "trainer.nnodes": 1},
    "problems": [],
    "mean_response_tokens": None,
}


def saved(folder, name="run.json", **changes):
    (folder / name).write_text(json.dumps(RECORD | changes))
    return folder / name


def test_a_record_reads_back_as_it_was_written(tmp_path):
    record = read_record(saved(tmp_path, written_by="another tool", steps=3.0))
    assert json.dumps(record.to_dict()) == json.dumps(RECORD)
    assert record.has_outcome and not record.doubts()


def test_a_folder_gives_its_own_json_files_by_name(tmp_path):
    (tmp_path / "older").mkdir()
    (tmp_path / "._a.json").write_bytes(b"\0\5\26\7")
    for name in ("b.json", "a.json", "older/c.json", "notes.txt"):
        saved(tmp_path, name)
    assert [path.name for path in read_records(tmp_path)] == ["a.json", "b.json"]


def test_a_folder_without_records_is_refused(tmp_path):
    with pytest.raises(RlvrambenchError, match="no records"):
        read_records(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"problems": ["Someone else's job held 20 GB."]},
        {"config": None},
        {"config": {"trainer.nnodes": 2}},
        {"config": {"trainer.n_gpus_per_node": 4}},
        {"config": {"actor_rollout_ref.model.path": WITHHELD}},
        {"gpu_count": 0},
        {"device_capacity_mib": None},
        {"peak_mib": None},
        {"peak_mib": 50000},
        {"steps": 0},
    ],
)
def test_a_record_is_doubted_for_what_it_states_or_shows(tmp_path, changes):
    assert len(read_record(saved(tmp_path, **changes)).doubts()) == 1


def test_a_memory_failure_needs_no_peak_or_step(tmp_path):
    record = read_record(saved(tmp_path, status="out_of_memory", peak_mib=None, steps=0))
    assert record.status is Status.OUT_OF_MEMORY and record.has_outcome and not record.doubts()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("format_version", 2),
        ("status", "done"),
        ("status", []),
        ("peak_mib", "30 GB"),
        ("peak_mib", float("nan")),
        ("peak_mib", -1),
        ("gpu_count", True),
        ("steps", 1.5),
        ("config", []),
        ("problems", "busy"),
    ],
)
def test_a_wrong_value_is_refused_by_its_key(tmp_path, key, value):
    with pytest.raises(RlvrambenchError, match=rf"run\.json.* {key}"):
        read_record(saved(tmp_path, **{key: value}))


@pytest.mark.parametrize("text", ["", json.dumps(RECORD)[:50], "[]", '{"name": "a package"}'])
def test_damaged_or_foreign_json_is_refused_by_its_name(tmp_path, text):
    saved(tmp_path)
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(RlvrambenchError, match=r"other\.json"):
        read_records(tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "shared"),
    [
        ("actor_rollout_ref.model.path", "Qwen/Qwen2.5-3B", "Qwen/Qwen2.5-3B"),
        ("actor_rollout_ref.model.path", "${oc.env:HOME,hunter2}/Qwen2.5-3B", f"{WITHHELD}/Qwen2.5-3B"),
        ("actor_rollout_ref.model.path", "s3://me:hunter2@bucket/Qwen2.5-3B?key=hunter2", "s3://bucket/Qwen2.5-3B"),
        ("actor_rollout_ref.rollout.name", "sglang", "sglang"),
        ("actor_rollout_ref.rollout.cudagraph_capture_sizes", [8, 16], [8, 16]),
        ("actor_rollout_ref.model.target_modules", ["q_proj", "v_proj"], ["q_proj", "v_proj"]),
        ("actor_rollout_ref.rollout.engine_kwargs.vllm.hf_token", "hunter2", WITHHELD),
        ("ray_kwargs.ray_init.runtime_env.env_vars.WANDB_API_KEY", "hunter2", WITHHELD),
        ("ray_kwargs.ray_init.runtime_env.env_vars.PIN", 1234, WITHHELD),
        ("mine.keys", [1, {"a": "hunter2"}], WITHHELD),
        ("mine.limit", float("inf"), WITHHELD),
        ("mine.size", 3, 3),
        ("trainer.total_epochs", 15, 15),
        ("trainer.experiment_name", "hunter2", "left out"),
        ("reward_model.sandbox_fusion.url", "https://hunter2", "left out"),
    ],
)
def test_text_is_shared_only_under_a_key_that_bears_on_memory(key, value, shared):
    assert shareable({key: value}).get(key, "left out") == shared
