import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASELINE, CORE, ROOT, A, F, W, copy_suite, edit, tiny_suite, write

from rlvrambench import SuiteError, load_suite, score


@pytest.mark.parametrize(
    ("name", "queries", "settings", "fingerprint"),
    [
        ("core", 400, 29, "8fa4ef0c6aca"),
        ("scale", 83, 26, "eb7ca8056363"),
        ("hardware", 178, 40, "6ec83cbf0498"),
        ("frontier", 108, 64, "eafc03c67690"),
    ],
)
def test_bundled_suites(name, queries, settings, fingerprint):
    suite = load_suite(name)
    assert (len(suite.queries), len(set(suite.setting)), suite.fingerprint) == (queries, settings, fingerprint)


@pytest.mark.parametrize("name", ["core", "scale", "hardware", "frontier"])
def test_manifests_are_what_the_command_writes(cli, name):
    folder = copy_suite(name, manifest=True)
    cli("suites", "--write-manifest", "--data", folder)
    assert (folder / "manifest.json").read_text() == (ROOT / "data" / name / "manifest.json").read_text()


def test_a_changed_table_is_refused_until_its_manifest_is_rewritten(cli):
    folder = copy_suite(manifest=True)
    edit(folder / "outcomes.csv", lambda frame: frame.replace(A, W))
    assert "outcomes.csv has changed" in cli("score", BASELINE, "--data", folder, code=1).err
    cli("suites", "--write-manifest", "--data", folder)
    assert load_suite(folder).fingerprint != load_suite().fingerprint


def test_a_windows_checkout_keeps_its_hashes(cli):
    folder = copy_suite(manifest=True)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("verify", "--data", folder).json["status"] == "passed"


def test_a_lost_optional_table_is_noticed():
    folder = copy_suite("scale", manifest=True)
    (folder / "sources.csv").unlink()
    with pytest.raises(SuiteError, match=r"sources\.csv"):
        load_suite(folder)


TARGET = pd.read_csv(CORE / "queries.csv").target_configuration_id[0]


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("queries", lambda f: pd.concat([f, f[:1]]), "line 402: .* is repeated: it is also on line 2"),
        ("outcomes", lambda f: pd.concat([f, f[:1]]), "is repeated"),
        ("outcomes", lambda f: f.replace(F, "oom"), "'oom' is not a label"),
        ("outcomes", lambda f: f[f.configuration_id != TARGET], "has no row in outcomes.csv"),
        ("outcomes", lambda f: f[:0], "has no row in outcomes.csv"),
        ("configurations", lambda f: f[f.configuration_id != TARGET], "is not in configurations.csv"),
        ("configurations", lambda f: f[:0], "is not in configurations.csv"),
        ("configurations", lambda f: f.assign(gpu_count="two"), "gpu_count must be a whole number"),
        ("queries", lambda f: f.assign(source_configuration_id=TARGET), "among its own task's sources"),
        ("queries", lambda f: f.assign(task_id="one"), "is in two tracks"),
        ("queries", lambda f: f.assign(track="All"), "cannot be named 'all'"),
        ("queries", lambda f: f.drop(columns="track"), "no column track"),
        ("queries", lambda f: f[:0], "no queries"),
    ],
)
def test_an_inconsistent_suite_is_explained(table, change, message):
    folder = copy_suite()
    edit(folder / f"{table}.csv", change)
    with pytest.raises(SuiteError, match=message):
        load_suite(folder)


@pytest.mark.parametrize(("row", "message"), [("task0,c0", "own task's sources"), ("nope,c0", "has no query")])
def test_sources_csv_is_checked(row, message):
    write(tiny_suite([W, F]) / "sources.csv", ["task_id,configuration_id", row])
    with pytest.raises(SuiteError, match=message):
        load_suite("tiny")


@pytest.mark.parametrize(
    "manifest",
    [
        "{",
        "[]",
        '{"files": []}',
        '{"files": {"a": 1}}',
        '{"format_version": 2}',
        '{"files": {"../a": {"sha256": "0"}}}',
    ],
)
def test_a_bad_manifest_is_explained(manifest):
    write(tiny_suite([W]) / "manifest.json", manifest)
    with pytest.raises(SuiteError, match=r"manifest\.json"):
        load_suite("tiny")


@pytest.mark.parametrize(("version", "fix"), [("2", "upgrade"), ('"1"', "without quotes")])
def test_a_manifest_of_another_version_says_what_to_do(version, fix):
    write(tiny_suite([W]) / "manifest.json", f'{{"format_version": {version}}}')
    with pytest.raises(SuiteError, match=fix):
        load_suite("tiny")


def test_tables_saved_from_a_spreadsheet_are_the_same_suite():
    folder = copy_suite()
    for path in folder.iterdir():
        frame = pd.read_csv(path).sample(frac=1, random_state=0).iloc[:, ::-1]
        frame = frame.replace({W: "Within Margin"}).rename(columns=lambda name: name.replace("_", " ").title())
        text = frame.to_csv(sep=";", decimal=",", lineterminator="\r\n").replace("True", "TRUE")
        path.write_bytes(f"Données;;\r\n;;\r\n{text};;\r\n".encode("cp1252"))
    assert load_suite(folder).fingerprint == load_suite().fingerprint
    assert score(BASELINE, suite=folder).overall == score(BASELINE).overall


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [("outcomes", "max_completed_run_peak_mib", "1"), ("configurations", "max_num_seqs", "7")],
)
def test_the_fingerprint_follows_peaks_and_settings(table, column, value):
    edit(copy_suite() / f"{table}.csv", lambda frame: frame.assign(**{column: value}))
    assert load_suite("lab").fingerprint != load_suite().fingerprint


def test_changing_a_loaded_suite_changes_no_later_score():
    suite = load_suite()
    suite.outcomes["observed_state"] = F
    suite.observed[:] = 0
    assert score(BASELINE, resamples=0).accuracy == 0.88


def test_upstreams_manifest_is_checked_by_table_and_wholly_by_verify(cli):
    folder = copy_suite(manifest=True)
    files = json.loads((folder / "manifest.json").read_text())["files"] | {"runs.csv": {"sha256": "0" * 64}}
    write(folder / "manifest.json", json.dumps({"protocol_version": "1.0", "algorithm": "sha256", "files": files}))
    cli("score", BASELINE, "--data", folder)
    assert "runs.csv" in cli("verify", "--data", folder, code=1).err


def test_listing_and_wrong_names(cli):
    assert "scale: 83 queries, 2 tasks, 26 settings" in cli("suites").out
    assert "Did you mean scale?" in cli("score", BASELINE, "--suite", "scales", code=1).err
    assert "horizon_transfer" in cli("score", BASELINE, "--track", "x", code=1).err
    assert "not a folder" in cli("score", BASELINE, "--data", "nowhere", code=1).err
    assert "--data" in cli("suites", "--write-manifest", code=1).err
    assert not list(Path().iterdir())


def test_nan_in_a_manifest_opens_but_is_not_written(cli):
    write(tiny_suite([W]) / "manifest.json", '{"noise": NaN}')
    cli("suites", "--data", "tiny")
    assert "holds NaN" in cli("suites", "--data", "tiny", "--write-manifest", code=1).err


def test_a_short_row_in_a_suite_is_named_by_every_command(cli):
    write(tiny_suite([W, F]) / "configurations.csv", ["configuration_id,gpu_count", "c0,2", "c1"])
    assert "configurations.csv: line 3: 1 row ends before" in cli("suites", "--data", "tiny").err
