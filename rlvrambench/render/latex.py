"""The board as a booktabs table for a paper. The best figure of each column is bold."""

from collections.abc import Sequence

from rlvrambench.ranking.board import Board, Standing
from rlvrambench.render.board import (
    FAILURES_NOTE,
    MARK,
    OVERALL_MARK_NOTE,
    SUITE_MARK_NOTE,
    across_suites,
    sorted_metrics,
)
from rlvrambench.render.document import span
from rlvrambench.scoring.metrics import METRICS, Metric
from rlvrambench.text import printable

_WIDTH_NOTE = r"About 15 cm wide at 10 pt: in a narrower column, use \footnotesize or table*."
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


def _text(text: str) -> str:
    escaped = "".join(_ESCAPES.get(char, char) for char in printable(text))
    return escaped.replace("--", "-{}-")  # not a dash


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _figure(row: Standing | None, metric: Metric, rivals: Sequence[Standing | None]) -> str:
    """One cell. Entries that are not ranked are never the best."""
    value = getattr(row.score, metric.name) if row else None
    if row is None or value is None:
        return "--"
    text = _text(metric.text(value))
    if metric.name == "approved_memory_failure":
        text += f" ({row.score.approved_memory_failure_settings})"
    values = [getattr(rival.score, metric.name) for rival in rivals if rival and rival.rank]
    best = (max if metric.better == "higher" else min)((other for other in values if other is not None), default=None)
    if row.rank and best is not None and abs(value - best) < 1e-12:
        text = rf"\textbf{{{text}}}"
    return text + (rf"\rlap{{$^{MARK}$}}" if metric.name == "macro_f1" and row.not_shown_to_differ else "")


def _interval(row: Standing | None) -> str:
    return span(row.score.intervals["macro_f1"], between="--") if row and row.score.intervals else "--"


def _tabular(notes: Sequence[str], columns: str, head: Sequence[str], body: Sequence[str]) -> str:
    comments = [f"% {printable(note)}" for note in (r"Needs \usepackage{booktabs}.", *notes)]
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join([*comments, *lines]) + "\n"


def suite_table(board: Board, suite: str, track: str) -> str:
    """The standings on one suite, or on one track of it."""
    rows = board.boards[suite][track]
    others = [METRICS["accuracy"], METRICS["approved_memory_failure"], *sorted_metrics(board)]
    headings = [metric.title for metric in others]
    head = _row([_text(name) for name in ("rank", "entry", "macro-F1", "95% interval", *headings, "label use")])
    body = [
        _row(
            [
                str(row.rank or "--"),
                _text(row.name),
                _figure(row, METRICS["macro_f1"], rows),
                _interval(row),
                *(_figure(row, metric, rows) for metric in others),
                _text(row.label_use),
            ]
        )
        for row in rows
    ]
    notes = [SUITE_MARK_NOTE, FAILURES_NOTE, board.signatures[suite][track]]
    return _tabular(notes, "rlrr" + "r" * len(others) + "l", [head], body)


def main_table(board: Board) -> str:
    """Every suite and the overall result. Each takes three lines: macro-F1, its interval, and failures approved."""
    overall = {row.name: row for row in board.overall}
    by_entry = {name: [*rows, overall.get(name)] for name, rows in across_suites(board).items()}
    rivals = list(zip(*by_entry.values(), strict=True))

    def figures(rows: list[Standing | None], metric: Metric) -> list[str]:
        return [_figure(row, metric, others) for row, others in zip(rows, rivals, strict=True)]

    body: list[str] = []
    for name, rows in by_entry.items():
        body += [r"\addlinespace"] if body else []
        body += [
            _row([_text(name), "macro-F1", *figures(rows, METRICS["macro_f1"])]),
            _row(["", r"95\% interval", *map(_interval, rows)]),
            _row(["", "failures approved", *figures(rows, METRICS["approved_memory_failure"])]),
        ]
        for metric in sorted_metrics(board):
            body.append(_row(["", _text(metric.title), *figures(rows, metric)]))
    head = _row(["entry", "", *map(_text, board.boards), "overall"])
    uses = [
        f"{name}: label use {' / '.join(row.label_use if row else '-' for row in rows)}"
        for name, rows in by_entry.items()
    ]
    notes = [
        _WIDTH_NOTE,
        SUITE_MARK_NOTE,
        f"Overall: {OVERALL_MARK_NOTE}",
        FAILURES_NOTE,
        *uses,
        board.overall_signature or "",
    ]
    return _tabular(notes, "ll" + "c" * (len(board.boards) + 1), [head], body)
