"""The standings as a paper's table, which needs no package but booktabs."""

import re
from collections.abc import Collection, Iterator
from itertools import zip_longest

import pandas as pd

from rlvrambench.ranking.entries import LabelUse
from rlvrambench.render.standings import INTERVAL, MARK, Cell, Standings, alignment, heading_lines
from rlvrambench.text import printable

_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, these two would be read as its option
    "*": "{*}",
}
_MARK = r"$^\sim$"
_SIGNS = {
    LabelUse.blind: (r"$^\ast$", "Declared blind to the labels."),
    LabelUse.pooled: (r"$^\dagger$", "Fitted on outcomes from outside each task, and not ranked."),
    "outside_data": (r"$^\ddagger$", "Declares training on outside data."),
}
_EM_PER_LETTER = 0.5


def latex_table(table: Standings, outside_data: Collection[str]) -> str:
    """A tabular with its notes. The best figure of a column is bold. `outside_data` names who declares any."""
    cells = pd.concat([table.figures, table.suites], axis=1)
    # One suite's table is for a column of a two-column paper, and that of several for both. A longer name wraps.
    environment, letters = ("table*", 30) if len(table.suites.columns) else ("table", 13)
    longest = max((len(printable(name)) for name in cells.index), default=0)
    name_column = "l" if longest < letters else f"p{{{letters * _EM_PER_LETTER:g}em}}"

    rows, used_signs = [], set()
    for name, label_use, its_cells in zip(cells.index, table.entries["label_use"], cells.to_numpy(), strict=True):
        signs = [key for key in _SIGNS if key == label_use or (key == "outside_data" and name in outside_data)]
        used_signs.update(signs)
        rows.append(
            _row(_name(name, letters - len(signs)) + "".join(_SIGNS[key][0] for key in signs), *map(_cell, its_cells))
        )

    notes = [_text(note).replace(f"{_text(MARK)} ", f"{_MARK}~") for note in table.notes]
    notes += [f"{sign}~{meaning}" for key, (sign, meaning) in _SIGNS.items() if key in used_signs]
    note_width = (min(longest, letters) + 7 * len(cells.columns)) * _EM_PER_LETTER  # a little under the table's
    note = rf"\multicolumn{{{1 + len(cells.columns)}}}{{@{{}}p{{{note_width:g}em}}@{{}}}}"
    lines = [
        rf"% Needs \usepackage{{booktabs}}. In a two-column paper, put it in a {environment} environment.",
        f"% {printable(table.signature)}",
        r"{\footnotesize\setlength{\tabcolsep}{0.3em}\renewcommand{\_}{\textunderscore\allowbreak}%",
        rf"\begin{{tabular}}{{@{{}}{name_column}{alignment(cells)}@{{}}}}",
        r"\toprule",
        *_groups(table),
        _row("entry", *_headings(list(cells.columns))),
        r"\midrule",
        *rows,
        r"\bottomrule",
        *([rf"\addlinespace{note}{{\raggedright {' '.join(notes)}}}"] if notes else []),
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


def _groups(table: Standings) -> list[str]:
    """The headings over the overall figures, and over the suites."""
    sizes = {
        "overall": len(table.figures.columns),
        f"{table.first_metric.title} on each suite": len(table.suites.columns),
    }
    headings, rules, first = [], [], 2
    for title, size in sizes.items():
        if size:
            headings.append(rf"\multicolumn{{{size}}}{{c}}{{{_text(title)}}}")
            rules.append(rf"\cmidrule(l){{{first}-{first + size - 1}}}")
            first += size
    return [_row("", *headings), " ".join(rules)] if len(table.suites.columns) else []


def _text(text: str) -> str:
    escaped = "".join(_ESCAPES.get(char, char) for char in printable(text))
    return escaped.replace("--", "-{}-")  # not a dash


def _row(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _headings(headings: list[str]) -> Iterator[str]:
    """A figure and its interval share one, which saves the room that one column of a paper lacks."""
    for heading, following in zip_longest(headings, headings[1:]):
        if following == INTERVAL:
            yield rf"\multicolumn{{2}}{{c}}{{\shortstack{{{_text(heading)},\\{_text(INTERVAL)}}}}}"
        elif heading != INTERVAL:
            yield r"\shortstack[r]{" + r"\\".join(_text(line.rstrip(",")) for line in heading_lines(heading)) + "}"


def _name(name: str, letters: int) -> str:
    """A long one may break after a separator, and anywhere in a word that is longer than a line."""
    if len(printable(name)) <= letters:
        return _text(name)
    words = re.findall(r"[^\W_]+[\W_]?|[\W_]", printable(name))
    pieces = [piece for word in words for piece in (word if len(word) > letters else [word])]
    breakable = r"\allowbreak{}".join(map(_text, pieces)).replace(r"\_\allowbreak{}", r"\_")  # which breaks anyway
    return rf"\raggedright\hangindent=0.5em {breakable}"


def _cell(cell: Cell) -> str:
    with_minus = re.sub(r"(?<!\d)-(?=\d)", "$-$", _text(cell.text))
    text = re.sub(r"(?<!\$)-", "--", with_minus)  # between an interval's ends, or for no figure
    return (rf"\textbf{{{text}}}" if cell.is_best else text) + (_MARK if cell.is_marked else "")
