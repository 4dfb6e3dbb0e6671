import json
import os

import msgspec
import pytest

from rlvrambench import RlvrambenchError
from rlvrambench.lab.recording.record import Status, read_record, record_paths
from rlvrambench.lab.verl.privacy import WITHHELD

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
    "model": None,
}


def saved(folder, name="run.json", **changes):
    (folder / name).write_text(json.dumps(RECORD | changes))
    return folder / name


def test_a_record_reads_back_as_it_was_written(tmp_path):
    record = read_record(saved(tmp_path, written_by="another tool", steps=3.0))
    assert json.dumps(msgspec.to_builtins(record)) == json.dumps(RECORD)
    assert record.has_outcome and not record.doubts()


def test_a_folder_gives_its_own_json_files_by_name(tmp_path):
    (tmp_path / "older").mkdir()
    (tmp_path / "._a.json").write_bytes(b"\0\5\26\7")
    for name in ("b.json", "a.json", "older/c.json", "notes.txt"):
        saved(tmp_path, name)
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "folder.json").mkdir()
    assert [path.name for path in record_paths(tmp_path)] == ["a.json", "b.json"]


def test_a_folder_without_records_is_refused(tmp_path):
    with pytest.raises(RlvrambenchError, match="no records"):
        record_paths(tmp_path)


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


def test_an_older_record_that_fell_short_of_its_steps_did_not_complete(tmp_path):
    older = {key: value for key, value in RECORD.items() if key not in ("mean_response_tokens", "model")}
    (tmp_path / "older.json").write_text(json.dumps(older | {"config": {"trainer.total_training_steps": 100}}))
    assert read_record(tmp_path / "older.json").status is Status.UNFINISHED
    assert read_record(saved(tmp_path, config={"trainer.total_training_steps": 100})).status is Status.COMPLETED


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
        ("model", {"hidden_size": 64}),
    ],
)
def test_a_wrong_value_is_refused_by_its_key(tmp_path, key, value):
    with pytest.raises(RlvrambenchError, match=rf"run\.json.*{key}"):
        read_record(saved(tmp_path, **{key: value}))


@pytest.mark.parametrize("text", ["", json.dumps(RECORD)[:50], "[]", '{"name": "a package"}'])
def test_damaged_or_foreign_json_is_refused_by_its_name(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(RlvrambenchError, match=r"other\.json"):
        read_record(tmp_path / "other.json")
