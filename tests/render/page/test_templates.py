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
from rlvrambench.render.document import span
from rlvrambench.render.site import board_files
from rlvrambench.render.standings import MARK, mark_note
from rlvrambench.scoring.metrics import SORTS

OBSERVED = [W, W, W, A, F, F] * 2


@pytest.fixture(scope="module")
def page(site):
    return parsed((site / "index.html").read_text("utf-8"))


def parsed(text):
    """This parser needs the end tags of the tables' rows and cells, which the page leaves out as HTML allows."""

    def closed(row):
        return re.sub(r"<(t[dh])\b(.*?)(?=<t[dh]\b|$)", r"<\1\2</\1>", row[0]) + "</tr>"

    return BeautifulSoup(re.sub(r"<tr data-row.*?(?=<tr |\n)", closed, text), "html.parser")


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


def test_net_benefit_has_its_test_and_its_interval_only_where_that_says_something(board, page):
    for suite, track, rows in scopes(board):
        section = view(page, suite, track)
        for row, cell in zip(rows, column(section, "net_benefit"), strict=True):
            shows = suite == "all" and row.name != "always_reject"
            interval = f" {span(row.score.interval('net_benefit'))}" if shows else ""
            assert cell == f"{row.score.net_benefit:z.3f}{interval}"
    p_values = [f"{row.p_values['net_benefit']:.3f}" for row in board.overall[1:]]
    assert column(view(page, "all"), "net_benefit_p_value") == ["-", *p_values]
    assert words(page_of(["logistic"], suite="core").select_one(".figures")).count("interval") == 1
    assert "padded" in words(page.select_one("#term-interval"))


def test_every_p_names_its_metric(page):
    headings = view(page, "all").select("th[data-key*=p_value]")
    assert [words(heading.select_one(".label")) for heading in headings] == [
        f"p in {title}" for title in ("macro-F1", "accuracy", "peak error", "Brier", "net benefit")
    ]


def test_the_top_card_says_when_the_leader_has_no_code_or_is_not_blind(cli):
    def flags(entries, suite="core"):
        return [words(flag) for flag in page_of(entries, suite=suite, resamples=0).select("#leader .flag:not(.ours)")]

    for use in ("blind", "post_hoc"):
        cli("submit", BASELINE, "--name", use, "--label-use", use)
    assert flags(["blind"]) == ["declared blind", "no code"]
    assert flags(["post_hoc"]) == ["not blind", "no code"]
    assert flags([BASELINE]) == ["not declared blind", "no code"]
    assert flags(["analytic_bf16"]) == ["not blind"]
    assert flags(["stage_model"], "all") == ["not blind on core, scale, hardware"]


def test_outside_data_is_shown_on_the_card_in_the_table_and_with_the_entry():
    board = rank([BASELINE], baselines=False, resamples=0)
    about = board.entries["source_label"] | {"outside_data": "<i>900</i> simulated runs"}
    page = parsed(files_of(replace(board, entries={"source_label": about}))["index.html"])
    assert all(about["outside_data"] in words(page.select_one(part)) for part in ("#leader", "#entries dd"))
    assert column(view(page, "core"), "name") == ["source_label outside data"]


def test_an_entry_with_code_has_its_rerun_command():
    page = page_of({"a file": BASELINE, "logistic": "logistic", "-a $(b)": "ds3_full"}, suite="core", resamples=0)
    assert [words(command) for command in page.select("#entries .rerun")] == [
        "rlvrambench rerun -- '-a $(b)'",
        "rlvrambench rerun logistic",
    ]


@pytest.mark.parametrize("in_a_clone", [True, False])
def test_the_page_links_only_to_files_that_are_there(board, in_a_clone):
    folder = ROOT / "leaderboard" if in_a_clone else Path("board")
    files = board_files(board, folder)
    page = parsed(files[folder / "index.html"])
    links = {link["href"] for link in page.select("#enter a, footer a")}
    assert all(folder / link in files or (folder / link).is_file() for link in links)
    assert ({"../docs/tutorial.md", "../data/core/queries.csv"} <= links) == in_a_clone
    assert "leaderboard.csv" in links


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
        return {words(mark.parent).split()[0]: "tuned" in words(mark) for mark in view(page, suite).select(".ours")}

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


def test_a_new_leader_changes_two_lines_of_each_other_row_and_few_besides(board):
    """Every row of the JSON and of the CSV has a new rank. With 19 other entries, that is 1,560 lines."""
    smaller = rank([], baselines=[name for name in board.entries if name != board.overall[0].name], resamples=200)
    before, after = files_of(smaller), files_of(board)
    changed = {name: len(set(before[name].splitlines()) ^ set(after[name].splitlines())) for name in after}
    rows = len(board.to_frame())
    assert max(changed["leaderboard.json"], changed["leaderboard.csv"]) <= 2 * rows + 10
    assert changed["index.html"] < 120
    assert changed["README.md"] + changed["macro_f1.svg"] < 15 * len(board.entries)
    assert len(after["index.html"]) - len(before["index.html"]) < 20_000
    assert json.loads(after["leaderboard.json"]) == board.to_dict()
