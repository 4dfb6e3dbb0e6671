"""What the page and the picture say, as a reader without JavaScript gets them. No browser is needed."""

import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from helpers import BASELINE, ROOT, A, F, W, answers, edit, tiny_suite, track_rows, write

from rlvrambench import rank
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.render.ownership import BOARD_MARKS
from rlvrambench.render.site import board_files
from rlvrambench.scoring.metrics import SORTS

STORED = json.loads((ROOT / "leaderboard/leaderboard.json").read_text("utf-8"))
SUITES = list(STORED["boards"])
OBSERVED = [W, W, W, A, F, F] * 2


@pytest.fixture(scope="module")
def stored_page():
    return BeautifulSoup((ROOT / "leaderboard/index.html").read_text("utf-8"), "html.parser")


def files_of(board):
    return {path.name: text for path, text in board_files(board, Path()).items()}


def page_of(entries, **options):
    board = rank(entries, **{"baselines": False, "resamples": 200} | options)
    return BeautifulSoup(files_of(board)["index.html"], "html.parser")


def words(element):
    return " ".join(element.get_text().split())


def view(page, suite, track="all"):
    return page.find("section", {"data-suite": suite, "data-track": track})


def keys(section):
    return [heading["data-key"] for heading in section.select("thead th")]


def test_the_first_screen_gives_the_overall_leader_and_how_sure_that_is(stored_page):
    leader, text = STORED["overall"][0], words(stored_page.select_one("#leader"))
    low, high = leader["intervals"]["macro_f1"]
    failures = leader["per_class"][F]
    assert text.startswith(f"Leads overall {leader['name']} ")
    assert f"{leader['approved_memory_failure']} of {failures['support']} failing runs approved" in text
    assert f"{leader['macro_f1']:.3f} macro-F1, where 1 is perfect; 95% interval {low:.2f}-{high:.2f}" in text
    bound = leader["approved_memory_failure_bound"]
    assert f"of {failures['settings']} failing settings, so its true rate could be up to {bound:.0%}" in text


def test_every_suite_and_track_has_its_line(stored_page):
    for suite in SUITES:
        manifest = json.loads((ROOT / "data" / suite / "manifest.json").read_text("utf-8"))
        for track, line in {"all": manifest["scope"], **manifest["tracks"]}.items():
            assert words(view(stored_page, suite, track).select_one(".about")) == line


def test_every_column_is_explained_in_the_words_of_its_metric(stored_page):
    notes = {note["id"]: words(note) for note in stored_page.select("[popover]")}
    assert {button["popovertarget"] for button in stored_page.select("[popovertarget]")} <= set(notes)
    headings = {heading["data-key"]: heading for heading in view(stored_page, "all").select("thead th")}
    assert all(heading.select_one("[popovertarget]") for heading in headings.values())
    for name, metric in SORTS.items():
        assert metric.meaning in notes[headings[name].button["popovertarget"]]
        assert f"{metric.better} is better" in words(headings[name])


def test_a_small_track_says_so_once_and_leaves_out_what_means_nothing(stored_page):
    small = view(stored_page, "core", "horizon_transfer")
    assert words(small).count("Too small to separate the entries") == 1
    assert "*" not in words(small)
    assert not {"usable_before_first_failure", "approved_memory_failure"} & set(keys(small))
    assert "Too small" not in words(view(stored_page, "core"))


def test_a_tie_for_first_place_names_everyone_in_it():
    entries = {"b": answers(OBSERVED), "a": answers(OBSERVED), "c": answers([W] * 12)}
    text = words(page_of(entries, suite=tiny_suite(OBSERVED)).select_one("#leader"))
    assert text.startswith("2 entries share the lead on tiny a b 0 of 4 failing runs")


def test_another_sort_leads_the_page():
    page = page_of(["source_label", "always_reject"], suite="core", sort="approved_above_margin")
    assert words(page.select_one("#leader")).startswith("Leads on core, by above-margin approved: 0 always_reject")
    assert keys(view(page, "core"))[2:4] == ["macro_f1", "approved_above_margin"]


def test_a_board_that_ranks_nobody_says_so():
    page = page_of({"a": answers(OBSERVED)}, suite=tiny_suite(OBSERVED), sort="brier")
    assert "No entry is ranked" in words(page.select_one("#leader"))


def test_an_entry_of_one_track_leads_only_there():
    part = write("part.csv", [BASELINE.read_text().splitlines()[0], *track_rows("model_transfer")])
    page = page_of([part])
    assert words(page.select_one("#leader")).startswith("Leads on core: model_transfer part")
    assert "No entry answers all of these queries" in words(view(page, "core"))


def test_only_our_own_baselines_are_marked_and_as_tuned_only_where_they_were():
    page = page_of({"stage_model": "stage_model", "random_forest": "logistic", "logistic": "logistic"})
    marks = {suite: [words(mark) for mark in view(page, suite).select(".ours")] for suite in ("all", "frontier")}
    assert marks == {"all": ["ours, tuned with the labels in view"], "frontier": ["ours"]}


@pytest.mark.parametrize("lines", [{}, {"scope": 7, "tracks": ["t"]}, {"scope": None, "tracks": {"t": {"a": 1}}}])
def test_a_labs_manifest_may_hold_anything_and_its_runs_are_not_credited_to_others(lines):
    suite = tiny_suite(OBSERVED)
    write(suite / "manifest.json", json.dumps(lines))
    page = page_of({"a": answers(OBSERVED)}, suite=suite)
    assert page.select(".about") == []
    assert "Kobza" not in words(page.select_one("#cite"))


def test_no_control_character_reaches_the_page_or_the_picture():
    bad = "x\x1b[2J\x07\x9b\u202e<b>"
    suite = tiny_suite(OBSERVED, folder=f"suite{bad}")
    edit(suite / "queries.csv", lambda frame: frame.assign(track=f"track{bad}"))
    write(suite / "manifest.json", json.dumps({"scope": bad, "provenance": bad, "tracks": {f"track{bad}": bad}}))
    board = rank({bad: answers(OBSERVED)}, suite=suite, baselines=False, resamples=200)
    about = {"description": bad, "authors": [bad], "link": f"https://example.org/{bad}", "baseline": False}
    files = files_of(replace(board, entries={bad: about}, warnings=[bad]))
    for name in ("index.html", "macro_f1.svg"):
        assert files[name].replace("\n", "").isprintable()
        assert not re.search(r"<b>|\\u001b|%1B|&#27;", files[name])
        assert r"x\x1b[2J\x07\x9b\u202e&lt;b&gt;" in files[name]
    ElementTree.fromstring(files["macro_f1.svg"])


def test_the_picture_shows_the_overall_result_and_both_files_are_known_as_ours():
    picture = ElementTree.parse(ROOT / "leaderboard/macro_f1.svg")
    texts = [element.text for element in picture.iter() if element.text and element.text.strip()]
    assert texts[0] == "Macro-F1 overall, with 95% intervals"
    first = STORED["overall"][0]
    assert f"{first['macro_f1']:.3f}" in texts[texts.index(first["name"]) :][:3]
    for name in ("index.html", "macro_f1.svg"):
        assert re.search(BOARD_MARKS[name], (ROOT / "leaderboard" / name).read_bytes()[:4096])


def test_the_page_is_small_and_grows_by_under_10_kb_an_entry():
    def size(entries):
        return len(files_of(rank(entries, baselines=False, resamples=200))["index.html"].encode())

    with_everything = {suite: pd.read_csv(ROOT / f"baselines/{suite}/stage_model.csv") for suite in SUITES}
    two = {"source_label": "source_label", "stage_model_2": "stage_model_2"}
    assert size(two | {"an entry with peaks and probabilities": with_everything}) - size(two) < 10_000
    submitted = len(STORED["entries"]) - len(BUILT_INS)
    assert (ROOT / "leaderboard/index.html").stat().st_size < 700_000 + 10_000 * submitted
