import os
import shutil
from pathlib import Path

import pytest
from conftest import BASELINE, ROOT

from rlvrambench import rank
from rlvrambench.files.writing import write_files
from rlvrambench.render.site import board_files

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
if not os.environ.get("RLVRAMBENCH_REQUIRE_BROWSER"):
    pytest.importorskip("playwright")
    pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@pytest.fixture
def visit():
    """Open a file, and fail the test on any console message, dialog or other request."""
    from playwright.sync_api import sync_playwright

    events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])

        def open_page(path, width=1280):
            page, url = (
                browser.new_page(viewport={"width": width, "height": 900}, offline=True),
                path.resolve().as_uri(),
            )
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda what: events.append(what))
            page.on("request", lambda request: request.url == url or events.append(request.url))
            page.goto(url)
            return page

        yield open_page
        browser.close()
    assert events == []


def test_sorting_and_switching(visit):
    page = visit(ROOT / "leaderboard/index.html")
    view = page.locator(".view:visible")

    def column(place):
        return view.locator(f".sortable tbody tr > :nth-child({place})").all_inner_texts()

    assert view.locator("h2").inner_text() == "core"
    for reverse in (False, True):
        view.get_by_role("button", name="failures approved").click()
        counts = [int(text.split()[0]) for text in column(4)]
        assert counts == sorted(counts, reverse=reverse)
    view.get_by_role("button", name="Brier").click()
    assert float(column(12)[0]) < float(column(12)[1])
    assert column(12)[-1] == "-"
    page.select_option("#suite", "hardware")
    page.select_option("#track", "a100_to_mi250x")
    assert view.locator("h2").inner_text() == "hardware: a100_to_mi250x"
    assert (view.locator("svg").count(), view.locator(".matrix").count()) == (2, len(column(1)))


def test_a_phone_never_scrolls_the_whole_page_sideways(visit):
    assert visit(ROOT / "leaderboard/index.html", width=360).evaluate("document.documentElement.scrollWidth") == 360


def test_hostile_names_are_inert(visit):
    names = ["<img src=x onerror=alert(1)>", "</script><script>alert(1)</script>", '"><b>x</b>', "{{ 7 * 7 }}"]
    write_files(board_files(rank(dict.fromkeys(names, BASELINE), baselines=False, resamples=100), Path()))
    page = visit(Path("index.html"))
    assert page.locator(".view:visible .sortable tbody th").all_inner_texts() == sorted(names)
    assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 1)
    matrix = page.locator(".view:visible .matrix").first
    assert matrix.locator("td[class]").all_inner_texts() == ["235", "12", "2", "12", "25", "10", "2", "10", "92"]
