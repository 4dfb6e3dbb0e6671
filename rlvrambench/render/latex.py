"""The standings as a paper's table, which needs no package but booktabs."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rlvrambench.ranking.board import Board
from rlvrambench.ranking.entries import LabelUse
from rlvrambench.render.document import narrow
from rlvrambench.render.standings import HAS_CODE, INTERVAL, LABEL_USE, MARK, RANK, has_a_mark, standings_table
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


def latex_table(board: Board, suite: str | None, track: str, metrics: Sequence[str]) -> str:
    """A tabular with its notes. The best figure of a column is bold."""
    table = standings_table(board, suite, track, metrics, best=r"\textbf{{{}}}")
    figures = table.frame.drop(columns=[RANK, LABEL_USE, HAS_CODE])
    if table.suites and board.overall:
        figures = figures.rename(columns={figures.columns[0]: f"overall {figures.columns[0]}"})
    # One suite's table is for a column of a two-column paper, and that of several for both. A longer name wraps.
    environment, letters = ("table*", 24) if table.suites else ("table", 13)
    longest = max((len(printable(name)) for name in figures.index), default=0)
    sides = "l" if longest < letters else f"p{{{letters * _EM_PER_LETTER:g}em}}"
    sides += "".join("l" if has_a_mark(texts) else "r" for _, texts in figures.items())

    rows, declared = [], set()
    for (name, *texts), label_use in zip(figures.itertuples(), table.frame[LABEL_USE], strict=True):
        claims = [key for key in _SIGNS if key == label_use or board.entries[name].get(key)]
        declared.update(claims)
        entry = _name(name, letters - len(claims)) + "".join(_SIGNS[key][0] for key in claims)
        rows.append(_row(entry, *map(_figure, texts)))

    notes = [_text(note).replace(f"{_text(MARK)} ", f"{_MARK}~") for note in table.notes]
    notes += [f"{sign}~{meaning}" for key, (sign, meaning) in _SIGNS.items() if key in declared]
    note_width = (min(longest, letters) + 7 * len(figures.columns)) * _EM_PER_LETTER  # a little under the table's
    note = rf"\multicolumn{{{1 + len(figures.columns)}}}{{@{{}}p{{{note_width:g}em}}@{{}}}}"
    lines = [
        rf"% Needs \usepackage{{booktabs}}. In a two-column paper, put it in a {environment} environment.",
        f"% {printable(table.signature)}",
        r"{\footnotesize\setlength{\tabcolsep}{0.3em}\renewcommand{\_}{\textunderscore\allowbreak}%",
        rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
        r"\toprule",
        _row("entry", *_headings(list(figures.columns))),
        r"\midrule",
        *rows,
        r"\bottomrule",
        *([rf"\addlinespace{note}{{\raggedright {' '.join(notes)}}}"] if notes else []),
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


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
            yield (
                r"\shortstack[r]{" + r"\\".join(_text(line.rstrip(",")) for line in narrow(heading).splitlines()) + "}"
            )


def _name(name: str, letters: int) -> str:
    """A long one may break after a separator, and anywhere in a word that is longer than a line."""
    if len(printable(name)) <= letters:
        return _text(name)
    words = re.findall(r"[^\W_]+[\W_]?|[\W_]", printable(name))
    pieces = [piece for word in words for piece in (word if len(word) > letters else [word])]
    breakable = r"\allowbreak{}".join(map(_text, pieces)).replace(r"\_\allowbreak{}", r"\_")  # which breaks anyway
    return rf"\raggedright\hangindent=0.5em {breakable}"


def _figure(text: str) -> str:
    with_minus = re.sub(r"(?<!\d)-(?=\d)", "$-$", text)
    with_dashes = re.sub(r"(?<!\$)-", "--", with_minus)  # between an interval's ends, or for no figure
    return with_dashes.replace("%", r"\%").replace(MARK, _MARK)
