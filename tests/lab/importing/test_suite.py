import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import copy_suite, write
from lab.importing.samples import (
    CLEAN,
    FLAT,
)

from rlvrambench import load_suite
from rlvrambench.predictors.builtin.registry import BUILT_INS


def test_only_an_earlier_import_is_replaced(imported):
    copy_suite()
    assert "did not write lab/configurations.csv" in imported(FLAT.to_csv(), code=1).err
    imported(FLAT.to_csv(), output="new")
    assert "2 tasks" in imported(FLAT.to_csv(), "--hold-out gpu_count", output="new").out


def test_every_command_takes_the_suite(cli, imported):
    imported(CLEAN)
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
    assert " ours " in cli("leaderboard", "--no-baselines", "--data", "lab").out


def test_importing_again_keeps_what_the_user_wrote(cli, imported):
    imported(CLEAN)
    write("lab/notes/LICENSE", "MIT")
    manifest = json.loads(Path("lab/manifest.json").read_text())
    words = {"scope": "Ours.", "provenance": "Our L40s.", "tracks": {"model_id_transfer": "Models."}, "doi": "10.1/x"}
    files = manifest["files"] | {"notes/LICENSE": {"sha256": ""}}
    write("lab/manifest.json", json.dumps(manifest | words | {"omitted_fields": ["seed"], "files": files}))
    imported(CLEAN[1:].assign(user="me"))
    manifest = json.loads(Path("lab/manifest.json").read_text())
    assert {key: manifest[key] for key in words} == words
    assert (manifest["runs"], manifest["omitted_fields"]) == (3, ["seed", "user"])
    assert manifest["files"]["notes/LICENSE"]["size_bytes"] == 3
    assert cli("verify", "--data", "lab").json["status"] == "passed"


def test_our_own_words_follow_the_import(imported):
    imported(CLEAN)
    imported(CLEAN, "--hold-out gpu_count")
    imported(CLEAN, "--hold-out gpu_count", output="fresh")
    assert Path("lab/manifest.json").read_bytes() == Path("fresh/manifest.json").read_bytes()


def test_a_withheld_copy_is_not_overwritten_with_labels(cli, imported):
    imported(CLEAN, "")
    cli("withhold", "--data", "lab", "--output", "public")
    imported(CLEAN, "", code=1, output="public")
    assert load_suite("public").withheld


@pytest.mark.parametrize("command", ["import-runs runs.csv --hold-out model_id", "withhold --suite scale"])
@pytest.mark.parametrize("is_there", [False, True])
def test_a_kill_at_any_rename_leaves_a_whole_folder_or_none(cli, monkeypatch, command, is_there):
    write("runs.csv", CLEAN.to_csv(index=False))
    if is_there:
        Path("out").mkdir()
    seen = []

    def watched(move):
        def run(*arguments):
            seen.append(sorted(path.name for path in Path().glob("out/*")))
            return move(*arguments)

        return run

    monkeypatch.setattr(Path, "replace", watched(Path.replace))
    monkeypatch.setattr(Path, "rename", watched(Path.rename))
    cli(*command.split(), "--output", "out")
    assert len(seen) >= 5 and not any(seen)
    assert cli("verify", "--data", "out").json["status"] == "passed"


def test_the_working_folder_can_be_the_output(imported):
    imported(CLEAN, output=".")
    assert len(load_suite(Path()).queries) == 4 and Path("runs.csv").exists()


def test_standard_output_is_no_folder(imported):
    imported(CLEAN, output="-", code=2)
    assert not Path("-").exists()
