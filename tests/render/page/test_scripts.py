"""The page in Chromium. With AXE_CORE set to the path of axe.min.js, its accessibility is checked too."""

import csv
import itertools
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASELINE, ROOT, A, F, W, answers, edit, tiny_suite

from rlvrambench import rank
from rlvrambench.files.writing import write_files
from rlvrambench.render.site import board_files
from rlvrambench.render.standings import MARK
from rlvrambench.scoring.metrics import METRICS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
if not os.environ.get("RLVRAMBENCH_REQUIRE_BROWSER"):
    pytest.importorskip("playwright")
    pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

PHONE_WIDTH, HEIGHT = 390, 844
LONGEST_NAME = "ds3_lora%2Bfrozen_base%2Breservation%2Bactivations"
OVERFLOWING = "all => all.filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.textContent)"
START_OVER = """async (address) => {
    await new Promise(requestAnimationFrame); // by when the page has answered a change of width
    for (const each of document.querySelectorAll("html, .scroll")) each.scrollTo(0, 0);
    history.pushState(null, "", address);
    dispatchEvent(new Event("addresschange"));
}"""
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*OFFLINE, "--disable-gpu", "--no-first-run"])


@pytest.fixture(scope="module")
def tab(browser):
    """Starting a tab takes longer than most tests, so they share one."""
    return browser.new_page(offline=True, has_touch=True)


@pytest.fixture
def visit(tab, site):
    """Open an address, and fail the test on any console message, dialog or other request.

    The address holds all of the page's state, so a file that is open is loaded again only if `fresh`.
    """
    surprises = []

    def note(event):
        surprises.append(event)

    def note_request(request):
        if not request.is_navigation_request():
            surprises.append(request.url)

    def load(address="", folder=site, width=1280, color_scheme="light", fresh=False):
        url = (folder / "index.html").as_uri()
        is_open = tab.url.partition("#")[0] == url
        if is_open and fresh:
            tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": HEIGHT})
        tab.emulate_media(media="screen", color_scheme=color_scheme)
        if is_open and not fresh:
            tab.evaluate(START_OVER, address or "#")
        else:
            tab.goto(url + address)
        return tab

    listeners = {"console": note, "pageerror": note, "dialog": note, "request": note_request}
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield load
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert surprises == []


@pytest.fixture(scope="module")
def scale(board):
    return [row.to_dict() for row in board.boards["scale"]["all"]]


def title(page):
    return page.locator(".current h2").inner_text()


def names(page):
    return page.locator(".current tbody a").all_text_contents()


def names_of(rows):
    return [row["name"] for row in rows]


def sort_by(page, key):
    page.press(f".current [data-key={key}] .label", "Enter")


def boxes(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map((each) => each.getBoundingClientRect().toJSON())")


def whole_columns(page):
    """The keys of those that are neither behind the names nor past the table's frame."""
    return page.locator(".current .scroll").evaluate(
        """(frame) => {
            const headings = [...frame.querySelectorAll("thead th")];
            const box = (each) => each.getBoundingClientRect();
            const [from, to] = [box(headings[1]).right - 1, box(frame).right + 1];
            const isWhole = (each) => box(each).left > from && box(each).right < to;
            return headings.filter(isWhole).map((each) => each.dataset.key);
        }"""
    )


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    with Path(download.value.path()).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def written(entries, **options):
    write_files(board_files(rank(entries, baselines=False, resamples=100, **options), Path()))
    return Path.cwd()


def test_the_address_holds_every_choice(visit, board):
    page = visit()
    assert (title(page), names(page)) == ("Overall", [row.name for row in board.overall])
    page.select_option("#suite", "scale")
    page.select_option("#track", "replication")
    page.check("#blind")
    page.check("#more")
    page.click(".current [data-key=accuracy] .label")
    sort_by(page, "accuracy")
    shown = names(page)
    page.click(".current tbody a >> nth=0")

    visit("#" + page.url.partition("#")[2], fresh=True)
    assert page.inner_text("#entry-name") == shown[0]
    page.click("#entry-back")
    assert (title(page), names(page)) == ("scale: replication", shown)
    assert (page.input_value("#track"), page.is_checked("#blind")) == ("replication", True)
    assert page.get_attribute(".current [data-key=accuracy]", "aria-sort") == "ascending"
    assert page.evaluate("document.activeElement.textContent") == shown[0]


def test_back_restores_the_table_with_its_pickers(visit):
    page = visit()
    page.select_option("#suite", "hardware")
    page.goto("about:blank")
    page.go_back()
    assert (title(page), page.input_value("#suite")) == ("hardware", "hardware")
    page.select_option("#track", "a100_to_mi250x")
    assert title(page) == "hardware: a100_to_mi250x"
    for expected in ("hardware", "Overall"):
        page.go_back()
        page.locator(".current h2").get_by_text(expected, exact=True).wait_for()
    assert page.input_value("#suite") == "all"


@pytest.mark.parametrize(
    ("address", "section"), [("", "suites"), ("#suite=scale&safe=1", "cite"), ("#suite=core&entry=logistic", "enter")]
)
def test_back_returns_from_a_section(visit, address, section):
    page = visit(address)
    page.evaluate("scrollTo(0, 0)")
    before = page.inner_text("main")
    page.click(f".masthead [href='#{section}']")
    assert 0 <= page.locator(f"#{section}").bounding_box()["y"] < HEIGHT
    assert page.is_checked("#safe") == ("safe" in address)
    page.go_back()
    page.wait_for_selector("#entry" if "entry" in address else "#front")
    page.wait_for_function("() => scrollY === 0")
    assert page.inner_text("main") == before


@pytest.mark.parametrize("width", [PHONE_WIDTH, 1280])
@pytest.mark.parametrize("link", [".current tbody a >> nth=-1", "#suites li a >> nth=3", ".mark >> nth=2"])
def test_back_returns_to_where_the_reader_was_and_closes_an_explanation(visit, width, link):
    def place():
        return page.evaluate("[scrollY, document.querySelector('.current .scroll').scrollLeft]")

    page = visit("#suite=core", width=width, fresh=True)
    page.locator(".current .scroll").evaluate("(frame) => frame.scrollTo(9999, 0)")
    page.locator(link).evaluate("(link) => link.scrollIntoView({ block: 'center' })")
    before = place()
    page.dispatch_event(link, "click")
    assert place() != before
    page.click(":is(#entry, .current) .term:visible >> nth=0")
    page.wait_for_selector(":popover-open")
    page.go_back()
    page.wait_for_selector(":popover-open", state="detached")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert (title(page), place()) == ("core", before)


@pytest.mark.parametrize("width", [PHONE_WIDTH, 1280])
def test_a_link_to_an_entry_opens_with_its_confusion_matrix_in_view(visit, width):
    def is_in_view():
        (matrix,) = boxes(page, "#confusion tbody")
        return matrix["top"] > 0 and matrix["bottom"] < 600

    page = visit(f"#suite=hardware&track=mi250x_model_transfer&entry={LONGEST_NAME}", width=width, fresh=True)
    assert is_in_view()
    page.click("#entry-scores >> text=frontier")
    assert is_in_view()
    page.click("#entry-back")
    page.click(".current tbody a >> nth=-1")
    assert is_in_view()
    assert "rlvrambench rerun" in page.inner_text("#entry-profile")


def test_the_headings_stay_in_view_on_a_phone(visit):
    page = visit("#suite=core", width=PHONE_WIDTH)
    page.locator(".current tbody tr >> nth=3").evaluate("(row) => row.scrollIntoView()")
    page.wait_for_function(
        "() => Math.abs(document.querySelector('.current thead th').getBoundingClientRect().top) < 1"
    )
    on_top = "(x) => document.elementFromPoint(x, 20).closest('th').dataset.key"
    assert [page.evaluate(on_top, x) for x in (20, 100, 220)] == ["rank", "name", "macro_f1"]


@pytest.mark.parametrize("scope", ["frontier&track=a100_full_training", "core&track=horizon_transfer"])
def test_a_track_that_tests_peaks_shows_peak_error_at_once(visit, scope):
    assert whole_columns(visit(f"#suite={scope}", width=PHONE_WIDTH)) == ["macro_f1", "peak_mae_mib"]


def test_the_p_that_shows_is_that_of_the_metric_that_sorts(visit):
    def shown(address, **options):
        return visit(address, **options).locator(".current [data-tests]:visible .label").all_text_contents()

    assert shown("") == shown("#sort=approved_memory_failure") == ["p in macro-F1"]
    assert shown("#sort=net_benefit") == shown("#sort=net_benefit_p_value") == ["p in net benefit"]
    assert shown("#suite=core&sort=peak_mae_mib") == ["p in peak error"]
    assert shown("", folder=written(["logistic", "stage_model"], suite="core", sort="brier")) == ["p in Brier"]


def test_a_link_to_a_section_opens_there_and_leads_on_to_a_table(visit):
    page = visit("#suite=core&section=suites", fresh=True)
    assert 0 <= page.locator("#suites").bounding_box()["y"] < 100
    page.click("#suites >> text=replication")
    assert title(page) == "scale: replication"
    assert 0 <= page.locator(".current h2").bounding_box()["y"] < HEIGHT


def test_an_address_that_names_nothing_here_says_so_where_it_is_seen(visit):
    def named():
        assert 0 <= page.locator("#unknown").bounding_box()["y"] < HEIGHT
        return re.findall("“(.*?)”", page.inner_text("#unknown"))

    page = visit("#suite=scale&track=gone&entry=nobody&__proto__=1&%", width=PHONE_WIDTH, fresh=True)
    assert (title(page), named()) == ("scale", ["gone", "nobody"])
    page.check("#more")
    assert page.is_hidden("#unknown")
    page.evaluate("location.hash = '#suite=lost&entry=logistic'")
    page.wait_for_selector("#entry")
    assert named() == ["lost"]


def test_ties_stay_in_rank_order_and_blanks_stay_last(visit, scale):
    page = visit("#suite=scale&more=1")
    sort_by(page, "name")
    for sign in (1, -1):
        sort_by(page, "approved_memory_failure")
        assert names(page) == names_of(sorted(scale, key=lambda row: sign * row["approved_memory_failure"]))
    for sign in (1, -1):
        sort_by(page, "brier")
        assert names(page) == names_of(sorted(scale, key=lambda row: (not row["brier"], sign * (row["brier"] or 0))))
    sort_by(page, "net_benefit")
    assert names(page) == names_of(sorted(scale, key=lambda row: -row["net_benefit"]))
    sort_by(page, "brier")
    page.uncheck("#more")
    assert page.is_visible(".current [data-key=brier]")
    assert page.is_hidden(".current [data-key=accuracy]")


def test_label_use_sorts_by_the_strength_of_the_claim(visit):
    order = names(visit("#sort=label_use"))
    assert order[:3] == ["source_label", "always_approve", "always_reject"]


def test_the_filters_and_the_download_agree_with_the_board(visit, board, scale):
    page = visit("#suite=scale")
    page.check("#safe")
    safe = [row for row in scale if not row["approved_memory_failure"]]
    assert names(page) == names_of(safe)
    assert page.locator(".mark").count() == len(safe)
    lines = downloaded(page)
    assert names_of(lines) == names_of(safe)
    p_values = {row.name: row.p_values for row in board.boards["scale"]["all"]}
    for line, row in zip(lines, safe, strict=True):
        assert (line["suite"], line["rank"], line["label_use"]) == ("scale", str(row["rank"]), row["label_use"])
        assert (line["signature"], line["has_code"]) == (board.signatures["scale"]["all"], "true")
        figures = row | {f"{metric}_p_value": p_values[row["name"]].get(metric) for metric in METRICS}
        for metric in ("macro_f1", "net_benefit"):
            figures[f"{metric}_low"], figures[f"{metric}_high"] = row["intervals"][metric]
        for key in line.keys() - {"suite", "track", "name", "label_use", "ours", "has_code", "signature"}:
            tolerance = 0.5 if key.endswith("_mib") else 1e-5
            assert (float(line[key]) if line[key] else None) == pytest.approx(figures[key], abs=tolerance), key
    page.check("#blind")
    assert names(page) == names_of(row for row in safe if row["label_use"] == "blind")


def test_no_column_of_the_download_ever_moves(visit):
    released = (
        "suite,track,rank,name,macro_f1,approved_memory_failure,rejected_within_margin,p_value_holm,label_use,"
        "core_macro_f1,scale_macro_f1,hardware_macro_f1,frontier_macro_f1,accuracy,approved_above_margin,"
        "peak_mae_mib,peak_worst_under_mib,failure_worst_under_mib,brier,usable_before_first_failure,"
        "approved_memory_failure_settings,macro_f1_low,macro_f1_high,ours,"
    )
    added = "net_benefit,net_benefit_low,net_benefit_high,net_benefit_p_value,approved_memory_failure_bound,has_code"
    assert ",".join(downloaded(visit())[0]).startswith(f"{released}{added},signature")


def test_an_entrys_view_tells_weighted_figures_from_counts(visit, board):
    def kinds():
        notes = page.locator("#entry-figures dt small").all_text_contents()
        figures = page.locator("#entry-figures dt button").all_text_contents()
        return {figure: note.partition(",")[0] for figure, note in zip(figures, notes, strict=True)}

    page = visit("#entry=stage_model")
    weighted = ["macro_f1", "net_benefit", "accuracy", "peak_mae_mib", "brier", "usable_before_first_failure"]
    assert {figure for figure, kind in kinds().items() if kind == "weighted"} == {METRICS[m].title for m in weighted}
    assert kinds()[METRICS["approved_memory_failure"].title] == "of 190"
    assert page.is_visible("#unweighted")
    assert page.inner_text("#entry-scores tbody td >> nth=2").startswith("0.851")
    page.click("#entry-scores >> text=hardware")
    assert MARK in page.text_content("[data-suite=hardware][data-track=all] tbody tr >> nth=1")
    assert MARK not in page.inner_text("#entry")  # which lacks its note
    assert "weighted" not in kinds().values()
    assert page.is_hidden("#unweighted")


def test_an_entry_has_its_own_view(visit, board):
    page = visit("#suite=core&entry=source_label")
    assert board.entries["source_label"]["description"] in page.inner_text("#entry-profile")
    counts = page.locator("#confusion tbody td").all_inner_texts()
    assert counts == ["235", "12", "2", "12", "25", "10", "2", "10", "92"]
    assert page.locator("#entry-scores tbody th").all_inner_texts() == ["Overall", *board.suites]
    assert page.is_hidden("#peaks")


def test_the_peak_plot_has_each_query_of_the_track_in_its_place(visit):
    page = visit("#suite=scale&track=replication&entry=stage_model")
    assert (page.locator("#peak-plot circle").count(), page.locator("#peak-plot .failed").count()) == (11, 24)
    queries = pd.read_csv(ROOT / "data/scale/queries.csv").query("track == 'replication'")
    queries = queries.merge(pd.read_csv(ROOT / "baselines/scale/stage_model.csv"), on="query_id")
    outcomes = pd.read_csv(ROOT / "data/scale/outcomes.csv").set_index("configuration_id")
    finished = queries[queries.target_configuration_id.map(outcomes.observed_state) != F]

    ticks = page.eval_on_selector_all(
        "#peak-plot .left", "all => all.map((t) => [+t.textContent, t.y.baseVal[0].value])"
    )
    (_, zero), (end, top) = ticks[0], ticks[-1]
    heights = page.eval_on_selector_all("#peak-plot circle", "all => all.map((c) => c.cy.baseVal.value + 4)")
    drawn = sorted(1024 * end * (zero - height) / (zero - top) for height in heights)
    assert drawn == pytest.approx(sorted(finished.predicted_peak_mib), abs=1)


def test_a_phone_has_the_headline_on_its_first_screen_and_names_that_stay(visit):
    page = visit(width=PHONE_WIDTH)
    card = page.locator("#leader").bounding_box()
    assert card["y"] + card["height"] < HEIGHT
    assert min(box["height"] for box in boxes(page, "#controls :is(select, button, .switches label)")) >= 44
    page.check("#more")
    before = boxes(page, ".current tbody th")[0]["left"]
    page.focus(".current thead th:last-child .label")
    assert page.locator(".current .scroll").evaluate("(box) => box.scrollLeft") > 300
    assert boxes(page, ".current tbody th")[0]["left"] == before


@pytest.mark.parametrize("width", [PHONE_WIDTH, 900])
def test_a_column_that_is_sorted_or_focused_shows_whole(visit, width):
    page = visit("#suite=core&sort=brier&more=1", width=width, fresh=width == PHONE_WIDTH)
    assert "brier" in whole_columns(page)
    page.select_option("#suite", "scale")
    assert "brier" in whole_columns(page)
    keys = page.eval_on_selector_all(".current thead th", "all => all.map((heading) => heading.dataset.key)")
    for key in reversed(keys[2:]):
        page.focus(f".current [data-key={key}] .help")
        assert key in whole_columns(page)


@pytest.mark.parametrize("width", [320, 360, 600])
def test_a_phone_cuts_off_no_column_and_never_scrolls_the_whole_page_sideways(visit, width):
    page = visit("#more=1", width=width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.eval_on_selector_all(".current :is(th, td)", OVERFLOWING) == []
    for distance in (0, 130, 9999):
        page.locator(".current .scroll").evaluate("(box, distance) => box.scrollTo(distance, 0)", distance)
        frame, _, name, *others = boxes(page, ".current .scroll, .current thead th")
        for edge in (name["right"], frame["right"]):
            assert not any(box["left"] + 1 < edge < box["right"] - 1 for box in others)

    page.evaluate(f"location.hash = '#suite=core&track=gpu_count_transfer&entry={LONGEST_NAME}'")
    page.wait_for_selector("#entry")
    assert page.eval_on_selector_all("html, #entry :is(.scroll, th, td)", OVERFLOWING) == []


def test_words_and_marks_explain_themselves_by_touch_and_by_keyboard(visit, board):
    page = visit("#suite=core", width=PHONE_WIDTH)
    page.tap(".current [data-key=approved_memory_failure] .help")
    assert METRICS["approved_memory_failure"].meaning in page.inner_text(":popover-open")
    (note,) = boxes(page, ":popover-open")
    assert min(note["left"], note["top"], PHONE_WIDTH - note["right"], HEIGHT - note["bottom"]) >= 0
    page.keyboard.press("Escape")
    page.press(".current [data-key=macro_f1] .help", "Enter")
    assert METRICS["macro_f1"].meaning in page.inner_text(":popover-open")
    page.keyboard.press("Escape")

    core, marks = [row.name for row in board.boards["core"]["all"]], page.locator(".mark")
    marks.nth(1).hover()
    assert page.text_content("#safety-readout").startswith(f"{core[1]} approved")
    marks.nth(2).focus()
    assert page.text_content("#safety-readout").startswith(f"{core[2]} approved")
    pairs = itertools.combinations(boxes(page, ".mark"), 2)
    assert all(max(abs(a["x"] - b["x"]), abs(a["y"] - b["y"])) >= 24 for a, b in pairs)
    page.keyboard.press("Enter")
    assert page.inner_text("#entry-name") == core[2]


def test_a4_has_every_column(visit):
    page = visit(width=680)  # A4, less margins of 15 mm
    page.emulate_media(media="print")
    assert all(box["width"] > 0 and box["right"] <= 680.5 for box in boxes(page, ".current thead th"))


def test_without_javascript_every_table_reads_and_no_dead_control_shows(browser, board, site):
    page = browser.new_page(offline=True, java_script_enabled=False)
    page.goto((site / "index.html").as_uri())
    assert page.locator(".view:visible").count() == 1 + sum(map(len, board.boards.values()))
    assert page.locator("select:visible, #download:visible, #entry:visible").count() == 0
    first = page.locator(".view tbody tr").first
    few = first.locator("td:visible").count()
    assert f"{board.overall[0].score.macro_f1:.3f}" in first.inner_text()
    page.check("#more")
    assert first.locator("td:visible").count() > few + 5


def test_only_the_entries_with_code_can_be_shown(visit):
    folder = written({"a file": BASELINE, "logistic": "logistic"}, suite="core")
    page = visit("#sort=has_code", folder=folder)
    assert [(line["name"], line["has_code"]) for line in downloaded(page)] == [
        ("logistic", "true"),
        ("a file", "false"),
    ]
    page.check("#code")
    visit("#" + page.url.partition("#")[2], folder=folder, fresh=True)
    assert (names(page), page.is_checked("#code")) == (["logistic"], True)


def test_an_entry_without_an_overall_result_opens_on_a_suite_that_it_has(visit):
    page = visit(folder=written({"stage_model": "stage_model", "core only": BASELINE}))
    assert names(page) == ["stage_model"]
    page.click("#entries summary")
    page.click("#entries >> text=core only")
    assert page.inner_text("#entry-scores [aria-current]") == "core"
    assert page.locator("#entry-scores td[colspan]").count() == 4  # overall, and the other suites


def test_hostile_names_are_inert(visit):
    hostile = ["<img src=x onerror=alert(1)>", "</script><script>alert(1)</script>", '"><b>x</b>', "{{ 7 * 7 }}"]
    hostile += ["a&entry=b#c 100%", "__proto__"]
    page = visit(folder=written(dict.fromkeys(hostile, answers([W, A, F])), suite=tiny_suite([W, A, F])))
    assert names(page) == sorted(hostile)
    for place, name in enumerate(sorted(hostile)):
        page.dispatch_event(f".current tbody a >> nth={place}", "click")
        assert page.text_content("#entry-name") == name
        assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 2)
        page.dispatch_event("#entry-back", "click")


def test_users_text_stays_text_in_the_download(visit):
    suite = tiny_suite([W, A, F], folder="=suite")
    edit(suite / "queries.csv", lambda frame: frame.assign(track="@a & b"))
    entries = dict.fromkeys(["=1+1", "-1.5", '-a,"b"', "c\x1b\nd"], answers([W, A, F]))
    page = visit(folder=written(entries, suite=suite))
    page.click("#suites li a")
    lines = downloaded(page)
    assert names_of(lines) == ["-1.5", '\'-a,"b"', "'=1+1", r"c\x1b\nd"]
    assert {(line["suite"], line["track"]) for line in lines} == {("'=suite", "'@a & b")}


@pytest.mark.skipif("AXE_CORE" not in os.environ, reason="AXE_CORE does not give the path of axe.min.js")
@pytest.mark.parametrize("options", [{}, {"color_scheme": "dark", "width": PHONE_WIDTH}])
@pytest.mark.parametrize("address", ["", "#suite=core&track=horizon_transfer&more=1", "#entry=stage_model"])
def test_axe_finds_nothing(visit, address, options):
    page = visit(address, **options)
    page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")
    page.evaluate(Path(os.environ["AXE_CORE"]).read_text("utf-8"))
    violations = page.evaluate("axe.run({ rules: { 'target-size': { enabled: true } } })")["violations"]
    assert [(found["id"], found["nodes"][0]["html"]) for found in violations] == []
