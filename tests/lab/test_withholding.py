"""A blind test: the copy serves predictors as the private suite does, and holds nothing of its targets' outcomes."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, A, F, W, copy_suite, edit, tiny_suite, write

from rlvrambench import SuiteError, compare, load_suite, rank, score


@pytest.fixture
def private():
    """Scale, in which each target's outcome is also where a lab might have left it, and each peak is unique."""
    folder = copy_suite("scale", "private")
    targets = sorted(set(pd.read_csv(folder / "queries.csv").target_configuration_id))
    peaks = {target: str(777000 + number) for number, target in enumerate(targets)}

    def planted(frame):
        return frame.configuration_id.map(peaks).fillna("5000")

    edit(folder / "outcomes.csv", lambda f: f.assign(max_completed_run_peak_mib=planted(f), highest=planted(f)))
    edit(folder / "configurations.csv", lambda f: f.assign(peak_mib=planted(f), highest=planted(f), oom=planted(f)))
    edit(folder / "queries.csv", lambda f: f.assign(note=f.target_configuration_id.map(peaks)))
    write(folder / "README.md", "The first target peaked at 777000 MiB.")
    write(folder / "manifest.json", json.dumps({"scope": "Peaks from 777000 MiB.", "runs_failed": 777000}))
    return folder


def contents(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in Path(folder).iterdir()}


def test_no_targets_outcome_is_anywhere_in_the_copy(cli, private):
    cli("withhold", "--data", private, "--output", "public")
    files, suite = contents("public"), load_suite(private)
    assert len(set(suite.peaks)) == 83
    for target, peak in zip(suite.queries.target_configuration_id, suite.peaks, strict=True):
        assert target not in files["outcomes.csv"]
        assert not [name for name, text in files.items() if f"{peak:.0f}" in text]
    assert [name for name, text in files.items() if W in text or A in text or F in text] == ["outcomes.csv"]
    assert "Kobza" in files["README.md"]


def test_the_copy_is_the_same_bytes_whatever_the_targets_did(cli, private):
    cli("withhold", "--data", private, "--output", "public")

    def all_failed(frame):
        is_target = frame.highest != "5000"
        frame.loc[is_target, frame.columns[2:]] = ""
        frame.loc[is_target, "observed_state"] = F
        return frame

    edit(private / "outcomes.csv", all_failed)
    cli("withhold", "--data", private, "--output", "again")
    assert contents("again") == contents("public")


def test_predictors_get_the_same_tasks_and_the_owner_can_score(cli):
    copy_suite("scale", "private")
    cli("withhold", "--data", "private", "--output", "public")
    for ours, theirs in zip(load_suite("private").tasks(), load_suite("public").tasks(), strict=True):
        pd.testing.assert_frame_equal(ours.sources, theirs.sources)
        pd.testing.assert_frame_equal(ours.targets, theirs.targets)
    cli("predict", "source_label", "--data", "public", "--output", "p.csv")
    cli("baseline", "--data", "public", "--output", "upstreams.csv")
    cli("validate", "p.csv", "--data", "public")
    cli("suites", "--data", "public", "--write-manifest")
    assert cli("verify", "--data", "public").json["queries"] == 83
    assert len(json.loads(cli("inputs", "--data", "public", "--output", "-").out)[0]["source"]) == 90
    for returned in ("p.csv", "upstreams.csv"):
        assert score(returned, suite="private").overall == score("source_label", suite="scale").overall


def test_nothing_scores_on_the_copy(cli):
    cli("withhold", "--suite", "scale", "--output", "public")
    file = str(ROOT / "baselines/scale/logistic.csv")
    for call in (score, lambda a, suite: compare(a, a, suite=suite), lambda a, suite: rank([a], suite=suite)):
        with pytest.raises(SuiteError, match="owner"):
            call(file, suite="public")
    commands = [["leaderboard"], ["baseline-table"], ["withhold"], ["evaluate", "--predictions", file]]
    for command in commands:
        assert "owner" in cli(*command, "--data", "public", "--output", "out", code=1).err
    assert not Path("out").exists()


def test_targets_that_are_other_tasks_sources_are_refused(cli):
    refusal = cli("withhold", "--suite", "core", "--output", "public", code=1).err
    assert ("horizon_transfer" in refusal, "model_transfer" in refusal) == (True, False)
    cli("withhold", "--suite", "core", "--track", "model_transfer", "--output", "public", code=1)
    cli("withhold", "--data", ROOT / "tests/stored/0.1.0/lab", "--output", "public", code=1)
    assert not Path("public").exists()
    cli("withhold", "--suite", "core", "--track", "horizon_transfer", "--output", "public")
    assert (len(load_suite("public").queries), len(load_suite("public").outcomes)) == (4, 4)


def test_an_import_with_the_bundled_runs_as_sources(cli):
    cli("import-runs", ROOT / "tests/stored/0.1.0/runs.csv", "--output", "lab")
    cli("withhold", "--data", "lab", "--output", "public")
    assert set(load_suite("public").outcomes.configuration_id).isdisjoint(
        load_suite("lab").queries.target_configuration_id
    )
    assert list(load_suite("public").queries.query_id) == list(load_suite("lab").queries.query_id)


def test_targets_that_repeat_public_runs_under_other_ids_are_counted(cli):
    cli("import-runs", ROOT / "docs/example-runs.csv", "--output", "lab")
    outcome = cli("withhold", "--data", "lab", "--output", "public")
    assert "24 of 24 targets repeat" in outcome.err and "Hand it out" not in outcome.out


def test_so_is_one_that_repeats_a_source_of_its_own_suite(cli):
    tiny_suite([W, F, W])
    write("tiny/queries.csv", ["query_id,task_id,track,target_configuration_id", "q0,a,t,c0", "q1,a,t,c1"])
    write("tiny/sources.csv", ["task_id,configuration_id", "a,c2"])
    main = dict.fromkeys(["gpu_count", "max_prompt_length", "max_response_length", "vllm_gpu_memory_utilization"], 1)
    edit("tiny/configurations.csv", lambda frame: frame.assign(model_id="ours", actor_micro_batch=[4, 8, 4], **main))
    assert (
        "1 of 2 targets repeat a bundled run or a source (c0)"
        in cli("withhold", "--data", "tiny", "--output", "public").err
    )


def test_a_formula_stays_text_and_its_answers_can_be_scored(cli):
    edit(tiny_suite([W, F]) / "configurations.csv", lambda frame: frame.assign(note="=1+1"))
    edit("tiny/queries.csv", lambda frame: frame.assign(query_id=["=2+2", "q1"]))
    cli("withhold", "--data", "tiny", "--output", "public")
    assert set(pd.read_csv("public/configurations.csv").note) == {"'=1+1"}
    cli("predict", "always_approve", "--data", "public", "--output", "returned.csv")
    assert score("returned.csv", suite="tiny").accuracy == 0.5


def test_a_suite_without_sources_and_with_its_own_model(cli):
    header = "model_id,hidden_size,layers,attention_heads,intermediate_size,vocab_size"
    write(tiny_suite([W, F]) / "architectures.csv", [header, "ours,1024,12,8,4096,32000"])
    edit("tiny/configurations.csv", lambda frame: frame.assign(model_id="ours"))
    cli("withhold", "--data", "tiny", "--output", "public")
    pd.testing.assert_frame_equal(next(load_suite("public").tasks()).targets, next(load_suite("tiny").tasks()).targets)
    cli("inputs", "--data", "public", "--output", "inputs.json")


def test_only_an_earlier_copy_is_replaced_and_its_readme_is_kept(cli):
    shutil.copytree(tiny_suite([W, F]), "other")
    before = contents("tiny")
    for output in ("tiny", "other", "tiny/queries.csv"):
        cli("withhold", "--data", "tiny", "--output", output, code=1)
    cli("withhold", "--data", "tiny", "--output", "-", code=2)
    assert contents("tiny") == contents("other") == before
    cli("withhold", "--suite", "scale", "--output", "public")
    write("public/README.md", "Send them by Friday.")
    cli("withhold", "--data", "tiny", "--output", "public")
    assert (len(load_suite("public").queries), contents("public")["README.md"]) == (2, "Send them by Friday.")
