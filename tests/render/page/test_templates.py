"""What the page and the picture say, as a reader without JavaScript gets them. No browser is needed."""

import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from helpers import BASELINE, ROOT, A, F, W, answers, edit, tiny_suite, track_rows, write

from rlvrambench import rank, validate
from rlvrambench.render.board import MARK, mark_note
from rlvrambench.render.document import span
from rlvrambench.render.site import board_files
from rlvrambench.scoring.metrics import SORTS

OBSERVED = [W, W, W, A, F, F] * 2


@pytest.fixture(scope="module")
def page(site):
    return parsed((site / "index.html").read_text("utf-8"))


def parsed(text):
    """This parser needs the end tags of the tables' rows and cells, which the page leaves out as HTML allows."""

    def closed(row):
        return re.sub(r"<(t[dh])\b(.*?)(?=<t[dh]\b|$)", r"<\1\2</\1>", row[0]) + "</tr>"

    return BeautifulSoup(re.sub(r"<tr data-row.*", closed, text), "html.parser")


def files_of(board):
    return {path.name: text for path, text in board_files(board, Path()).items()}


def page_of(entries, **options):
    board = rank(entries, **{"baselines": False, "resamples": 200} | options)
    return parsed(files_of(board)["index.html"])


def words(element):
    return " ".join(element.get_text().split())


def view(page, suite, track="all"):
    return page.find("section", {"data-suite": suite, "data-track": track})


def leaders(page):
    return [words(name) for name in page.select("#leader .leader .name")]


def keys(section):
    return [heading["data-key"] for heading in section.select("thead th")]


def column(section, key):
    """Each row's cell, as text."""
    place = keys(section).index(key)
    return [words(row.find_all(["td", "th"])[place]) for row in section.select("tbody tr")]


def scopes(board):
    yield "all", "all", board.overall
    yield from ((suite, track, rows) for suite, tracks in board.boards.items() for track, rows in tracks.items())


def test_the_first_screen_gives_the_overall_leader_and_how_sure_that_is(board, page):
    leader, text = board.overall[0].to_dict(), words(page.select_one("#leader"))
    low, high = leader["intervals"]["macro_f1"]
    failures = leader["per_class"][F]
    assert words(page.select_one("#leader .name")) == leader["name"]
    assert f"{leader['approved_memory_failure']} of {failures['support']}" in text
    assert f"{leader['macro_f1']:.3f}" in text
    assert f"{leader['net_benefit']:.3f}" in text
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
    assert MARK not in words(small)
    assert not {"usable_before_first_failure", "approved_memory_failure"} & set(keys(small))
    assert view(page, "core").select(".notice") == []


def test_net_benefit_has_its_interval_and_its_test(board, page):
    overall = view(page, "all")
    figures = [f"{row.score.net_benefit:.3f} {span(row.score.interval('net_benefit'))}" for row in board.overall]
    assert column(overall, "net_benefit") == figures
    assert dict(zip(column(overall, "name"), figures, strict=True))["always_approve"].startswith("-0.919 -")
    p_values = [f"{row.p_values['net_benefit']:.3f}" for row in board.overall[1:]]
    assert column(overall, "net_benefit_p_value") == ["-", *p_values]


def test_without_a_usable_run_there_is_no_net_benefit():
    page = page_of({"a": answers([F] * 12), "b": answers([W] * 12)}, suite=tiny_suite([A, F] * 6))
    assert not [key for key in keys(view(page, "tiny")) if "net_benefit" in key]
    assert not page.select("#leader [popovertarget=term-net_benefit]")


def test_every_table_with_a_failure_shows_the_bound_at_first(board, page):
    key = "approved_memory_failure_bound"
    for suite, track, rows in scopes(board):
        section = view(page, suite, track)
        shown_first = keys(section)[: 2 + int(section.table["data-shown-first"])]
        assert (key in shown_first) == (rows[0].score.per_class[F]["support"] > 0)
        if key in shown_first:
            assert column(section, key) == [f"{getattr(row.score, key):.0%}" for row in rows]


def test_a_mark_has_its_test_beside_it_and_a_tied_leader_has_none(board):
    def close_second(rows):
        return [rows[0], replace(rows[1], rank=1, not_shown_to_differ=True), replace(rows[2], not_shown_to_differ=True)]

    core = board.boards["core"]
    changed = replace(
        board,
        overall=close_second(board.overall) + board.overall[3:],
        boards=board.boards | {"core": core | {"all": close_second(core["all"]) + core["all"][3:]}},
    )
    page = parsed(files_of(changed)["index.html"])
    for suite in ("all", "core"):
        assert [MARK in cell for cell in column(view(page, suite), "macro_f1")[:3]] == [False, False, True]
        assert words(view(page, suite).select_one(".legend")) == mark_note(overall=suite == "all")


def test_no_zero_has_a_minus_sign(board):
    leader, *others = board.overall
    nearly_zero = vars(leader.score) | {"net_benefit": -1e-9}
    nearly_zero["intervals"] = leader.score.intervals | {"net_benefit": (-1e-9, 1e-9)}
    changed = replace(board, overall=[replace(leader, score=type(leader.score)(**nearly_zero)), *others])
    page = parsed(files_of(changed)["index.html"])
    row = view(page, "all").tbody.tr
    for text in (words(page.select_one("#leader")), words(row), row["data-row"]):
        assert not re.search(r"(?<!\d)-0(\.0+)?(?![\d.])", text)


def test_without_resamples_nothing_is_said_of_a_test():
    page = page_of({"a": answers(OBSERVED), "b": answers([W] * 12)}, suite=tiny_suite(OBSERVED), resamples=0)
    assert view(page, "tiny").select(".notice, .legend") == []
    assert not re.search("differ|chance|interval", words(page.select_one("#leader")))


def test_the_table_says_which_entries_have_code():
    table = view(page_of({"a file": BASELINE, "logistic": "logistic"}, suite="core"), "core")
    assert dict(zip(column(table, "name"), column(table, "has_code"), strict=True)) == {
        "a file": "no",
        "logistic": "yes",
    }


def test_the_way_to_enter_has_the_install_a_real_row_and_the_predictor(page):
    install, example, *commands = (block.get_text() for block in page.select("#enter pre"))
    assert install == "pip install ."
    assert any("--predictor" in command for command in commands)
    header, row = example.splitlines()
    others = [line for line in BASELINE.read_text().splitlines()[1:] if line.split(",")[0] != row.split(",")[0]]
    assert validate(write("entry.csv", [header, row, *others])).ready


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
    about = board.entries[bad] | {"description": bad, "authors": [bad], "link": f"https://example.org/{bad}"}
    files = files_of(replace(board, entries={bad: about}, warnings=[bad]))
    for name in ("index.html", "macro_f1.svg"):
        assert files[name].replace("\n", "").isprintable()
        assert not re.search(r"<b>|\\u001b|%1B|&#27;", files[name])
        assert r"x\x1b[2J\x07\x9b\u202e&lt;b&gt;" in files[name]
    ElementTree.fromstring(files["macro_f1.svg"])


def test_the_picture_shows_the_overall_result(board, site):
    picture = ElementTree.parse(site / "macro_f1.svg")
    texts = [element.text for element in picture.iter() if element.text and element.text.strip()]
    assert "overall" in texts[0]
    first = board.overall[0].to_dict()
    assert f"{first['macro_f1']:.3f}" in texts[texts.index(first["name"]) :][:3]


def test_the_page_is_small_and_grows_by_under_10_kb_an_entry(board):
    """The entry that is taken away has peaks and probabilities, and is shown as a user's would be."""
    name = "stage_model"

    def size(**changes):
        return len(files_of(replace(board, **changes))["index.html"].encode())

    def without(rows):
        return [row for row in rows if row.name != name]

    with_it = size(entries=board.entries | {name: board.entries[name] | {"baseline": False}})
    without_it = size(
        entries={other: about for other, about in board.entries.items() if other != name},
        overall=without(board.overall),
        boards={suite: {track: without(rows) for track, rows in each.items()} for suite, each in board.boards.items()},
    )
    assert 0 < with_it - without_it < 10_000
    assert with_it < 400_000
