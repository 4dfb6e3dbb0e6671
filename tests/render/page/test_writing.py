"""What the page and the picture say, as a reader without JavaScript gets them. No browser is needed."""

import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from helpers import BASELINE, ROOT, A, F, W, answers, edit, tiny_suite, track_rows, write

from rlvrambench import rank
from rlvrambench.render.ownership import BOARD_MARKS
from rlvrambench.render.site import board_files
from rlvrambench.scoring.metrics import SORTS

OBSERVED = [W, W, W, A, F, F] * 2


@pytest.fixture(scope="module")
def page(site):
    return BeautifulSoup((site / "index.html").read_text("utf-8"), "html.parser")


def files_of(board):
    return {path.name: text for path, text in board_files(board, Path()).items()}


def page_of(entries, **options):
    board = rank(entries, **{"baselines": False, "resamples": 200} | options)
    return BeautifulSoup(files_of(board)["index.html"], "html.parser")


def words(element):
    return " ".join(element.get_text().split())


def view(page, suite, track="all"):
    return page.find("section", {"data-suite": suite, "data-track": track})


def leaders(page):
    return [words(name) for name in page.select("#leader .leader .name")]


def keys(section):
    return [heading["data-key"] for heading in section.select("thead th")]


def test_the_first_screen_gives_the_overall_leader_and_how_sure_that_is(board, page):
    leader, text = board.overall[0].to_dict(), words(page.select_one("#leader"))
    low, high = leader["intervals"]["macro_f1"]
    failures = leader["per_class"][F]
    assert words(page.select_one("#leader .name")) == leader["name"]
    assert f"{leader['approved_memory_failure']} of {failures['support']}" in text
    assert f"{leader['macro_f1']:.3f}" in text
    assert f"{low:.2f}-{high:.2f}" in text
    assert f"of {failures['settings']} " in text
    assert f"{leader['approved_memory_failure_bound']:.0%}" in text


def test_every_suite_and_track_has_its_line(board, page):
    for suite in board.suites:
        manifest = json.loads((ROOT / "data" / suite / "manifest.json").read_text("utf-8"))
        for track, line in {"all": manifest["scope"], **manifest["tracks"]}.items():
            assert words(view(page, suite, track).select_one(".about")) == line


def test_every_column_is_explained_in_the_words_of_its_metric(page):
    notes = {note["id"]: words(note) for note in page.select("[popover]")}
    assert {button["popovertarget"] for button in page.select("[popovertarget]")} <= set(notes)
    headings = {heading["data-key"]: heading for heading in view(page, "all").select("thead th")}
    assert all(heading.select_one("[popovertarget]") for heading in headings.values())
    for name, metric in SORTS.items():
        assert metric.meaning in notes[headings[name].button["popovertarget"]]
        assert f"{metric.better} is better" in words(headings[name])


def test_a_small_track_says_so_once_and_leaves_out_what_means_nothing(page):
    small = view(page, "core", "horizon_transfer")
    assert len(small.select(".notice")) == 1
    assert "*" not in words(small)
    assert not {"usable_before_first_failure", "approved_memory_failure"} & set(keys(small))
    assert view(page, "core").select(".notice") == []


def test_a_tie_for_first_place_names_everyone_in_it():
    entries = {"b": answers(OBSERVED), "a": answers(OBSERVED), "c": answers([W] * 12)}
    assert leaders(page_of(entries, suite=tiny_suite(OBSERVED))) == ["a", "b"]


def test_another_sort_leads_the_page():
    page = page_of(["source_label", "always_reject"], suite="core", sort="approved_above_margin")
    assert leaders(page) == ["always_reject"]
    assert SORTS["approved_above_margin"].title in words(page.select_one("#leader h2"))
    assert keys(view(page, "core"))[2:4] == ["macro_f1", "approved_above_margin"]


def test_a_board_that_ranks_nobody_says_so():
    page = page_of({"a": answers(OBSERVED)}, suite=tiny_suite(OBSERVED), sort="brier")
    assert leaders(page) == []
    assert page.select_one("#leader [popovertarget=term-rank]")


def test_an_entry_of_one_track_leads_only_there():
    part = write("part.csv", [BASELINE.read_text().splitlines()[0], *track_rows("model_transfer")])
    page = page_of([part])
    assert leaders(page) == ["part"]
    assert page.select_one(".view.current") == view(page, "core", "model_transfer")
    assert view(page, "core").table is None
    assert view(page, "core").select(".notice")


def test_only_our_own_baselines_are_marked_and_as_tuned_only_where_they_were(page):
    def marks(suite):
        return {mark.parent.contents[0].strip(): "tuned" in words(mark) for mark in view(page, suite).select(".ours")}

    assert marks("all") == {"stage_model_2": True, "stage_model": True}
    assert marks("frontier") == {"stage_model_2": True, "stage_model": False}
    assert page_of({"random_forest": "logistic"}, suite="scale").select(".ours") == []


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


def test_the_picture_shows_the_overall_result_and_both_files_are_known_as_ours(board, site):
    picture = ElementTree.parse(site / "macro_f1.svg")
    texts = [element.text for element in picture.iter() if element.text and element.text.strip()]
    assert "overall" in texts[0]
    first = board.overall[0].to_dict()
    assert f"{first['macro_f1']:.3f}" in texts[texts.index(first["name"]) :][:3]
    for name in ("index.html", "macro_f1.svg"):
        assert re.search(BOARD_MARKS[name], (site / name).read_bytes()[:4096])


def test_the_page_is_small_and_grows_by_under_10_kb_an_entry(board, site):
    """The entry that is taken away has peaks and probabilities."""

    def without(rows):
        return [row for row in rows if row.name != "stage_model"]

    smaller = replace(
        board,
        entries={name: about for name, about in board.entries.items() if name != "stage_model"},
        overall=without(board.overall),
        boards={suite: {track: without(rows) for track, rows in each.items()} for suite, each in board.boards.items()},
    )
    size = (site / "index.html").stat().st_size
    assert 0 < size - len(files_of(smaller)["index.html"].encode()) < 10_000
    assert size < 400_000
