"""Entries get the same checks however they arrive, and no command loses a file of the user's."""

import errno
import json
import os
import re
import shutil
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import BASELINE, ROOT, write

from rlvrambench import RlvrambenchError, rank, score
from rlvrambench.files import folders
from rlvrambench.ranking import submit
from rlvrambench.ranking.entries import read_entry

MINE = Path("leaderboard/submissions/mine")
SCALE = ROOT / "baselines/scale/logistic.csv"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def metadata():
    return tomllib.loads((MINE / "entry.toml").read_text(encoding="utf-8"))


@pytest.fixture
def mine(cli):
    facts = [
        "--description",
        "7B\u00d72",
        "--author",
        "A. One",
        "--author",
        "B|Two",
        "--link",
        "https://example.org/a|b",
    ]
    cli("submit", BASELINE, "--name", "mine", "--label-use", "blind", *facts)


def rename(folder, name):
    path = Path("leaderboard/submissions", folder, "entry.toml")
    write(path, path.read_text(encoding="utf-8").replace('"mine"', json.dumps(name)))


def refusal(cli):
    return cli("leaderboard", "--no-baselines", code=1).err


def test_authors_link_and_description_reach_the_markdown_board(cli, mine):
    row = "| mine | 7B\u00d72 | A. One, B\\|Two | <https://example.org/a%7Cb> |"
    assert row in cli("leaderboard", "--no-baselines", "--format", "markdown").out
    assert row in Path("leaderboard/README.md").read_text(encoding="utf-8")


def test_an_update_changes_only_what_it_is_given(cli, mine):
    before, core = metadata(), (MINE / "core.csv").read_bytes()
    add_scale = ["submit", SCALE, "--suite", "scale", "--name", "mine", "--update"]
    assert "pass --label-use" in cli(*add_scale, code=1).err
    cli(*add_scale, "--label-use", "post_hoc")
    cli("submit", "--name", "MINE", "--update", "--description", "New")
    scale = {"label_use": "post_hoc", "fingerprint": "eb7ca8056363"}
    assert metadata() == before | {"description": "New", "suites": before["suites"] | {"scale": scale}}
    assert (MINE / "core.csv").read_bytes() == core
    cli("submit", "--name", "mine", "--update", "--suite", "core", "--label-use", "pooled", "--link", "")
    assert [table["label_use"] for table in metadata()["suites"].values()] == ["pooled", "post_hoc"]
    assert "link" not in metadata()
    assert "no entry 'other'" in cli("submit", "--name", "other", "--update", "--link", "", code=1).err
    assert "a field to change" in cli("submit", "--name", "mine", "--update", code=2).err


def test_blind_on_some_suites(cli):
    def claims(*options, code=0):
        printed = cli("submit", "--name", "mine", *options, code=code).err
        return printed if code else read_entry(MINE).label_use

    for suite in ("core", "scale", "frontier"):
        write(f"all/{suite}.csv", (ROOT / "baselines" / suite / "logistic.csv").read_bytes())
    assert "on core, frontier; pass --label-use" in claims("all", "--blind-on", "scale", code=1)
    assert "Did you mean scale?" in claims("all", "--label-use", "post_hoc", "--blind-on", "scael", code=1)
    assert "unknown suite 'hardware'" in claims("all", "--label-use", "post_hoc", "--blind-on", "hardware", code=1)
    assert not Path("leaderboard").exists()
    both = ["--blind-on", "scale", "--blind-on", "Frontier"]
    assert claims("all", "--label-use", "post_hoc", *both) == {
        "core": "post_hoc",
        "scale": "blind",
        "frontier": "blind",
    }
    assert claims("--update", "--label-use", "pooled", *both[:2]) == {
        "core": "pooled",
        "scale": "blind",
        "frontier": "pooled",
    }
    assert claims("--update", *both[2:]) == {"core": "pooled", "scale": "blind", "frontier": "blind"}


def test_outside_data_is_declared_kept_and_ranked(cli, mine):
    cli("submit", "--name", "mine", "--update", "--outside-data", "Simulated runs")
    cli("submit", BASELINE, "--name", "mine", "--update")
    assert read_entry(MINE).outside_data == metadata()["outside_data"] == "Simulated runs"
    assert rank(baselines=False, resamples=10).to_frame()["rank"].dropna().unique().tolist() == [1]
    assert "the outside data" in cli("submit", "--name", "mine", "--update", "--outside-data", "").out
    assert "outside_data" not in metadata()


def test_a_stronger_claim_warns(cli, mine):
    def warns(label_use):
        return (
            "stronger" in cli("submit", "--name", "mine", "--update", "--suite", "core", "--label-use", label_use).err
        )

    assert list(map(warns, ["blind", "pooled", "post_hoc", "blind"])) == [False, False, True, True]


def test_updates_at_once_are_both_kept(mine, monkeypatch):
    both_have_read = threading.Barrier(2)

    def store_late(*arguments, **options):
        with suppress(threading.BrokenBarrierError):  # as it must be: the other waits for the lock
            both_have_read.wait(timeout=0.5)
        folders.write_folder(*arguments, **options)

    monkeypatch.setattr(submit, "write_folder", store_late)
    changes = [{"description": "New"}, {"authors": ["C"]}]
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda change: submit.submit(submit.Draft("mine", None, {}, update=True, **change), None), changes)
        )
    assert (metadata()["description"], metadata()["authors"]) == ("New", ["C"])
    assert list(MINE.parent.iterdir()) == [MINE]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_replacement_keeps_the_authors_files_and_says_what_it_dropped(cli, mine, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(folders, "_exchange", lambda *_: False)
    kept = [write(MINE / "ablations/core.csv", "mine"), write(MINE / "old/entry.toml", "mine")]
    text = cli("submit", SCALE, "--suite", "scale", "--name", "mine", "--label-use", "blind", "--replace").out
    assert "dropped from the old entry: the suite core, the description, the authors, the link" in text
    assert set(everything()) == {*kept, MINE / "scale.csv", MINE / "entry.toml"}


def test_a_stray_table_is_not_deleted_to_make_an_entry_valid(cli, mine):
    write(MINE / "notes.csv", "mine")
    before = everything()
    assert "notes" in cli("submit", BASELINE, "--name", "mine", "--label-use", "blind", "--replace", code=1).err
    assert everything() == before


WITH_NOTES = BASELINE.read_text().replace("\n", ",note\n")


@pytest.mark.parametrize("old_entry", ["none", "whole", "damaged"])
@pytest.mark.parametrize(
    ("source", "core"),
    [
        (MINE / "core.csv", WITH_NOTES),
        (MINE, WITH_NOTES),
        (MINE / "core.csv", BASELINE.read_text().replace("query-", "QUERY-")),
        (BASELINE, WITH_NOTES),
    ],
    ids=["an input", "in an input", "an input in its own spelling", "no input"],
)
def test_a_table_of_the_users_is_not_replaced(cli, request, old_entry, source, core):
    if old_entry != "none":
        request.getfixturevalue("mine")
    if old_entry == "damaged":
        write(MINE / "entry.toml", "name")
    write(MINE / "core.csv", core)
    before = everything()
    error = cli("submit", source, "--name", "mine", "--label-use", "blind", "--replace", code=1).err
    assert str(MINE / ("entry.toml" if (old_entry, source) == ("damaged", MINE) else "core.csv")) in error
    assert everything() == before


@pytest.mark.parametrize("old_metadata", [None, "name"])
def test_a_neighbour_is_not_taken_for_an_old_suite(cli, old_metadata):
    write(MINE / "scale.csv", SCALE.read_bytes())
    if old_metadata:
        write(MINE / "entry.toml", old_metadata)
    before = everything()
    assert "scale" in cli("submit", BASELINE, "--name", "mine", "--label-use", "blind", "--replace", code=1).err
    assert everything() == before


def test_an_entry_is_repaired_or_declared_anew_from_its_own_table(cli, mine):
    write(MINE / "entry.toml", "name")
    for source, label_use in ((BASELINE, "pooled"), (MINE / "core.csv", "post_hoc")):
        cli("submit", source, "--name", "mine", "--label-use", label_use, "--replace")
        assert read_entry(MINE).label_use == {"core": label_use}


@pytest.mark.parametrize(("owner", "function"), [(shutil, "copyfile"), (Path, "write_bytes")])
def test_a_failed_write_is_told_in_words(cli, mine, monkeypatch, owner, function):
    def fail(path, *_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", os.fspath(path))

    before = everything()
    monkeypatch.setattr(owner, function, fail)
    error = cli("submit", "--name", "mine", "--update", "--description", "New", code=1).err
    assert re.fullmatch(rf"error: cannot write {re.escape(str(MINE))}[^\['\n]*: no space left on device\n", error)
    assert everything() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("description", "score = 1\ndescription", "unknown field `score`"),
        ("fingerprint", "fingerprnt", "unknown field `fingerprnt`"),
        ('name = "mine"', "", "missing required field `name`"),
        ('name = "mine"', "name = 3", "Expected `str`, got `int` - at `$.name`"),
        ('"A. One"', "1", "$.authors[0]"),
        ("= 1\n", "= 2\nnew_key = 1\n", "only format_version = 1"),
        ('"blind"', '"blnd"', "Did you mean blind?"),
        ("https://example.org", "javascript:alert(1)", "link must be"),
        ("[suites.core]", "[environment]\npython = 3.11\n[suites.core]", "$.environment"),
        ("suites.core", "suites.scale", "has .csv files for core"),
        ("name =", "name", "not valid TOML"),
    ],
)
def test_a_fault_in_the_metadata_is_named(cli, mine, old, new, message):
    write(MINE / "entry.toml", (MINE / "entry.toml").read_text(encoding="utf-8").replace(old, new))
    error = refusal(cli)
    assert "entry 'mine'" in error
    assert message in error


@pytest.mark.parametrize(
    "name", ["stage_model", "stage_model ", "Stage_Model", "stage\u200b_model", "st\u0430ge_model"]
)
def test_no_entry_passes_for_a_baseline(cli, mine, name):
    cli("submit", BASELINE, "--name", name, "--label-use", "blind", code=1)
    rename("mine", name)
    assert "would pass for the baseline stage_model" in refusal(cli)


def test_an_entry_that_is_older_than_a_baseline_of_its_name_still_opens(mine):
    rename("mine", "stage_model_2")
    board = rank(baselines=["stage_model_2"], suite="core", resamples=10)
    assert {name: about["baseline"] for name, about in board.entries.items()} == {
        MINE.as_posix(): False,
        "stage_model_2": True,
    }


@pytest.mark.parametrize("name", ["mine", "Mine "])
def test_a_copied_name_is_the_copiers_fault(cli, mine, name):
    shutil.copytree(MINE, MINE.with_name("copy"))
    rename("copy", name)
    error = refusal(cli)
    assert "entry 'copy' cannot be ranked" in error
    assert "entry 'mine'" not in error


@needs_posix
@pytest.mark.parametrize("name", ["core.csv", "entry.toml"])
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_links_and_pipes_are_not_followed(cli, mine, name, kind):
    elsewhere = (MINE / name).rename("elsewhere").resolve()
    (MINE / name).symlink_to(elsewhere) if kind == "link" else os.mkfifo(MINE / name)
    assert f"{name} is not a plain file" in refusal(cli)


@needs_posix
def test_a_linked_entry_is_not_followed(cli, mine):
    MINE.symlink_to(MINE.rename("elsewhere").resolve())
    assert "is a symbolic link" in refusal(cli)
    assert "is a symbolic link" in cli("submit", "--name", "mine", "--update", "--link", "", code=1).err


def test_a_huge_dotted_key_is_refused_before_it_is_parsed(cli, mine):
    write(MINE / "entry.toml", "a." * 20_000 + "a = 1")
    assert "limit of 2,000" in refusal(cli)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--description", "caf\udce9"),
        ("--author", "\udcff"),
        ("--outside-data", "\udcff"),
        ("--link", "https://a.org/\x1b[2J"),
    ],
)
def test_submit_writes_nothing_that_the_board_would_refuse(cli, option, value):
    cli("submit", BASELINE, "--name", "mine", "--label-use", "blind", option, value, code=1)
    assert not everything()


def test_names_stand_for_baselines_and_entries(cli, mine):
    assert score("mine", resamples=0).accuracy == 0.88
    assert "identical" in cli("compare", "mine", "source_label").out
    assert list(rank(["mine", "logistic", "logistic"], baselines=False, resamples=10).entries) == ["logistic", "mine"]
    assert list(rank({"x": BASELINE}, baselines=["stage_model"], resamples=10).entries) == ["stage_model", "x"]
    assert "none for scale" in cli("score", "mine", "--suite", "scale", code=1).err
    with pytest.raises(RlvrambenchError, match="Did you mean stage_model"):
        rank([], baselines=["stage_modl"])
