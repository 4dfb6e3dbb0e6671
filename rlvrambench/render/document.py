"""Paragraphs and tables, laid out for a terminal, Markdown or LaTeX. All text in them stays text."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from rlvrambench.scoring.block import Block
from rlvrambench.scoring.resampling import Interval
from rlvrambench.text import printable

WIDTH = 80

# An underscore inside a word is no markup, and escaping it would only clutter names.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Grid:
    """A table. `align` has an l or r for each column; a header may break at its newline."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    align: str


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Verbatim:
    """Lines to copy, which are never wrapped."""

    lines: Sequence[str]


Part = str | list[str] | Grid | Heading | Verbatim  # a list is lines that belong together


def markdown_text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def table(grid: Grid, style: str) -> str:
    escape = markdown_text if style == "markdown" else printable
    text = tabulate(
        [[escape(str(cell)) for cell in row] for row in grid.rows],
        headers=[name if style == "table" else escape(name.replace("\n", " ").strip()) for name in grid.headers],
        tablefmt={"table": "simple", "markdown": "pipe", "latex": "latex_booktabs"}[style],
        colalign=[{"l": "left", "r": "right"}[side] for side in grid.align] if grid.rows else None,
        disable_numparse=True,
    )
    if style == "latex":
        return text.replace("|", r"\textbar{}")
    if style == "markdown":  # unpadded, so that one new row changes one line
        return re.sub(r"-{3,}(?=:?\|)", "---", re.sub(r" {2,}(?=\|)|(?<=\|) {2,}", " ", text))
    return text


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
    return "\n\n".join(_part(part, style) for part in parts if part) + "\n"


def figure(value: float | None, spec: str = ".3f") -> str:
    return "-" if value is None else format(value, spec)


def span(interval: Interval | None, spec: str = ".2f", between: str = "-") -> str:
    return "-" if interval is None else between.join(format(end, spec) for end in interval)


def failures(block: Block) -> str:
    """Approved memory failures: queries (settings)."""
    return f"{block.approved_memory_failure} ({block.approved_memory_failure_settings})"


def shorten(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
