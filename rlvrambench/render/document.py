"""Paragraphs and tables, laid out for a terminal, Markdown or a notebook. All text in them stays text."""

import html
import re
import textwrap
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.resampling import Interval
from rlvrambench.scoring.summary import Summary
from rlvrambench.text import printable

WIDTH = 80  # of a terminal
_MOST_DECIMALS = 5

_ADDRESS_MARKS = ":/?#@!$&'()*+,;=%~"  # any other could end the link or its cell

# An underscore inside a word is no markup, and escaping it would only clutter names.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Grid:
    """A table. `align` has an l or r for each column; a header may break at its newline."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    align: str


@dataclass(frozen=True)
class Link:
    """A cell with a web address, or an empty one."""

    address: str


@dataclass(frozen=True)
class Heading:
    """A section's title."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class Verbatim:
    """Lines to copy, which are never wrapped."""

    lines: Sequence[str]


Part = str | list[str] | Grid | Heading | Verbatim  # a list is lines that belong together


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _cell(cell: object, style: str) -> str:
    if not isinstance(cell, Link):
        return markdown_text(str(cell)) if style == "markdown" else printable(str(cell))
    if cell.address and style == "markdown":
        return f"<{urllib.parse.quote(cell.address, safe=_ADDRESS_MARKS)}>"
    return printable(cell.address)


def _headers(grid: Grid, style: str) -> list[str]:
    if style != "table":
        return [_cell(name.replace("\n", " ").strip(), style) for name in grid.headers]
    # Each stands on the rule under it, however many lines the tallest has.
    broken = [[printable(line) for line in name.split("\n")] for name in grid.headers]
    height = max(map(len, broken))
    return ["\n".join([""] * (height - len(lines)) + lines) for lines in broken]


def table(grid: Grid, style: str) -> str:
    """A grid as text, in the style 'table', 'markdown' or 'html'."""
    text = tabulate(
        [[_cell(cell, style) for cell in row] for row in grid.rows],
        headers=_headers(grid, style),
        tablefmt={"table": "simple", "markdown": "pipe", "html": "html"}[style],
        colalign=[{"l": "left", "r": "right"}[side] for side in grid.align] if grid.rows else None,
        disable_numparse=True,
    )
    if style != "markdown":
        return text
    # Unpadded, so that one new row changes one line.
    unpadded = re.sub(r" {2,}(?=\|)|(?<=\|) {2,}", " ", text)
    return re.sub(r"-{3,}(?=:?\|)", "---", unpadded)


def _part(part: Part, style: str) -> str:
    markdown = style == "markdown"
    if isinstance(part, Grid):
        return table(part, style)
    if isinstance(part, Heading):
        return f"{'#' * part.level} {markdown_text(part.text)}" if markdown else _part(part.text, style)
    if isinstance(part, Verbatim):
        return "\n".join(("    " if markdown else "") + printable(line) for line in part.lines)
    lines = [part] if isinstance(part, str) else part
    if markdown:
        return "\n".join(("" if isinstance(part, str) else "- ") + markdown_text(line.strip()) for line in lines)
    indent = "" if isinstance(part, str) else "  "
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return "\n".join(wrapper.fill(printable(line)) for line in lines)


def document(parts: Sequence[Part], style: str = "table") -> str:
    """The parts that are not empty, one after another."""
    return "\n\n".join(_part(part, style) for part in parts if part) + "\n"


def notebook_html(parts: Sequence[Part]) -> str:
    """The parts as a notebook shows them."""
    return "".join(
        table(part, "html") if isinstance(part, Grid) else f"<pre>{html.escape(_part(part, 'table'))}</pre>"
        for part in parts
        if part
    )


def figure(value: float | None, spec: str = ".3f") -> str:
    """A number, or a dash for none."""
    return "-" if value is None else format(value, spec)


def span(interval: Interval | None, spec: str = ".2f", between: str = "-") -> str:
    """An interval, or a dash for none. Where ends have signs, one that is near zero gets the decimals to show it."""
    if interval is None:
        return "-"
    sign, decimals = "+" * spec.startswith("+"), int(spec[-2])
    if sign or interval[0] < 0:
        between = " to "
        while decimals < _MOST_DECIMALS and any(end and not round(end, decimals) for end in interval):
            decimals += 1
    return between.join(f"{end:{sign}z,.{decimals}f}" for end in interval)


def interval_text(summary: Summary, metric: str) -> str:
    """A metric's interval, if that is shown; or nothing."""
    interval = summary.shown_interval(metric)
    return span(interval, ".0f" if METRICS[metric].format.endswith(".0f") else ".2f") if interval else ""


def narrow(heading: str) -> str:
    """A column's heading, broken between its words."""
    return textwrap.fill(heading, 9, break_long_words=False, break_on_hyphens=False)


def shorten(text: str, width: int) -> str:
    """Printable text, cut to a width."""
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
