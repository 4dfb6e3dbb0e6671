"""Filling the templates."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlvrambench.ranking.board import Board
from rlvrambench.render.board import OVERALL_MARK_NOTE, SUITE_MARK_NOTE
from rlvrambench.render.document import shorten, span
from rlvrambench.render.page.columns import p_text, support
from rlvrambench.render.page.headline import headline_of
from rlvrambench.render.page.peaks import STEP_MIB, peaks_of
from rlvrambench.render.page.profiles import name_parts, profiles_of
from rlvrambench.render.page.terms import TERMS
from rlvrambench.render.page.views import View, line_of, main_view
from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.resampling import MIN_SETTINGS
from rlvrambench.states import FAILURE
from rlvrambench.suite.folder import ALL, read_manifest
from rlvrambench.text import listing, plural, printable


def page_text(board: Board, views: list[View]) -> str:
    """The text of index.html, for a board and its views."""
    main = main_view(views)
    own_suites = {name: suite for name, suite in board.suites.items() if not suite.bundled}
    return _filled(
        "index.html",
        board=board,
        views=views,
        main=main,
        headline=headline_of(main),
        profiles=profiles_of(board),
        own_suites={name: line_of(read_manifest(suite.folder), "provenance") for name, suite in own_suites.items()},
        peaks={"stepMib": STEP_MIB, "suites": peaks_of(board)},
    )


def picture_text(board: Board, views: list[View]) -> str:
    """The text of macro_f1.svg, for a board and its views. It shows the view that the page opens on."""
    return _filled("picture.svg", board=board, view=main_view(views), profiles=profiles_of(board))


def _without_control_characters(value: object) -> object:
    """Every value that a template writes passes through here, so that none can be forgotten."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _filled(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("rlvrambench.render", "page"),
        autoescape=True,
        finalize=_without_control_characters,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    for function in (listing, name_parts, p_text, plural, shorten, span, support):
        templates.filters[function.__name__] = function
    templates.globals.update(
        ALL=ALL,
        FAILURE=FAILURE,
        METRICS=METRICS,
        MIN_SETTINGS=MIN_SETTINGS,
        OVERALL_MARK_NOTE=OVERALL_MARK_NOTE,
        SUITE_MARK_NOTE=SUITE_MARK_NOTE,
        TERMS=TERMS,
    )
    return templates.get_template(f"templates/{template}").render(values)
