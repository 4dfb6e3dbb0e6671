"""The board as tables, for a terminal, Markdown or LaTeX."""

from collections.abc import Collection, Iterable, Sequence

from rlvrambench.errors import RlvrambenchError
from rlvrambench.ranking.board import Board, Standing
from rlvrambench.ranking.entries import LabelUse
from rlvrambench.render.document import Grid, Heading, Link, Part, Verbatim, document, failures, figure, span
from rlvrambench.scoring.metrics import LABEL_SCORES, LOSSES, METRICS, TESTED, Metric
from rlvrambench.scoring.resampling import ALPHA
from rlvrambench.scoring.scope import Scope
from rlvrambench.states import FAILURE, STATES
from rlvrambench.suite.folder import ALL
from rlvrambench.text import printable

MARK = "~"  # 'about the same as the leader', in a character that every terminal has
OVERALL = "All suites together, with each setting counted once."

_LABEL_USE = (
    "Label use: blind was fixed without seeing the suite's labels; post_hoc is not known to have been; "
    "pooled was fitted on outcomes from outside the task, and is never ranked; undeclared is a loose file. "
    "An entry with code can be checked by rlvrambench rerun."
)
_IS_BLIND: dict[str, str] = {LabelUse.blind: "yes", LabelUse.post_hoc: "no", LabelUse.pooled: "no, fitted on them"}
_MACRO_F1, _FAILURES = METRICS["macro_f1"], METRICS["approved_memory_failure"]
_IN_EVERY_TABLE = ("accuracy", "net_benefit", _FAILURES.name)

_Rows = Sequence[Standing | None]  # None where an entry does not answer a scope


def mark(row: Standing) -> str:
    """MARK for an entry that is not shown to differ from the leader, unless it shares first place; or nothing."""
    return MARK if row.not_shown_to_differ and row.rank != 1 else ""


def mark_note(overall: bool) -> str:
    """What MARK stands for on the overall board, or on any other."""
    return f"{MARK} Not shown to differ from the leader in macro-F1: {_test(overall)}."


def _test(overall: bool) -> str:
    correction = "after Holm's correction" if overall else "uncorrected"
    return f"a paired permutation test by setting gives p of {ALPHA} or more, {correction} for the number of entries"


def _note_if_marked(rows: Iterable[Standing | None], *, overall: bool) -> str:
    return mark_note(overall) if any(row and mark(row) for row in rows) else ""


def printed_board(board: Board, scope: Scope, style: str, *, every_suite: bool) -> str:
    """A scope's standings as 'table', 'markdown' or 'latex'.

    Where the scope is all the suites, LaTeX has them in one table only with `every_suite`, and otherwise the first.
    """
    suite = next(iter(board.boards)) if scope.is_overall else scope.name
    if suite not in board.boards:
        raise RlvrambenchError(f"no entry answers {suite}; say which suite's track it is with --suite")
    if style == "latex":
        return _latex_of_all(board) if every_suite else _latex_of_suite(board, suite, scope.track)

    parts: list[Part] = []
    if scope.is_overall and board.overall:
        parts += [Heading(f"Overall, ranked on {board.sort}"), OVERALL]
        parts += _standings(board.overall, board.overall_signature, [board.sort], overall=True)
    if scope.is_overall and len(board.boards) > 1:
        parts += _each_suite(board)
    if not (every_suite or (scope.is_overall and board.overall)):
        where = suite if scope.track == ALL else f"{suite} ({scope.track})"
        parts += [Heading(f"{where}, ranked on {board.sort}")]
        parts += _standings(board.boards[suite][scope.track], board.signatures[suite][scope.track], [board.sort])
    return document(parts + (_credits(board) if style == "markdown" else []), style)


def readme_text(board: Board) -> str:
    """The whole board, as its README.md."""
    parts: list[Part] = [
        Heading("Leaderboard", 1),
        f"Written by rlvrambench leaderboard, and ranked on {board.sort}; do not edit. Open index.html to sort and "
        "filter the tables, and to see each entry in detail.",
        board.warnings,
    ]
    in_detail = ["net_benefit", board.sort]
    if board.overall:
        parts += [Heading("Overall"), OVERALL, _summary(board), f"A gap could be noise if {_test(overall=True)}."]
    if len(board.boards) > 1:
        parts += _each_suite(board)
    parts += [*_credits(board), _LABEL_USE]
    if board.overall:
        parts += [Heading("Overall, in detail")]
        parts += _standings(board.overall, board.overall_signature, in_detail, LOSSES, overall=True)
    for suite, tracks in board.boards.items():
        for track, rows in tracks.items():
            parts += [Heading(suite) if track == ALL else Heading(f"{suite}: {track}", 3)]
            parts += _standings(rows, board.signatures[suite][track], in_detail, LOSSES)
    return document(parts, "markdown")


def _beside_macro_f1(*names: str) -> list[Metric]:
    return [METRICS[name] for name in dict.fromkeys(names) if name != "macro_f1"]


def _text(row: Standing | None, metric: Metric) -> str:
    if row is None:
        return "-"
    return failures(row.score) if metric is _FAILURES else metric.text(getattr(row.score, metric.name))


def _marked_macro_f1(row: Standing | None) -> str:
    return _text(row, _MACRO_F1) + (mark(row) if row else "")


def _yes_or_no(value: bool) -> str:
    return "yes" if value else "no"


def _summary(board: Board) -> Grid:
    """The overall standings, in words that need no legend."""

    def gap(row: Standing) -> str:
        if row.rank == 1 or row.p_value is None:
            return "-"
        return "could be noise" if row.not_shown_to_differ else "more than noise"

    metrics = _beside_macro_f1("net_benefit", _FAILURES.name, board.sort)
    failing = board.overall[0].score.per_class[STATES[FAILURE]]["support"]
    headings = [f"{metric.title}, of {failing}" if metric is _FAILURES else metric.title for metric in metrics]
    rows = [
        [
            row.rank or "-",
            row.name,
            _text(row, _MACRO_F1),
            gap(row),
            *(metric.text(getattr(row.score, metric.name)) for metric in metrics),
            _IS_BLIND.get(row.label_use, row.label_use),
            _yes_or_no(row.has_code),
        ]
        for row in board.overall
    ]
    headers = ["rank", "entry", "macro-F1", "gap to the leader", *headings, "blind to the labels", "has code"]
    return Grid(headers, rows, "rlrl" + "r" * len(metrics) + "ll")


def _standings(
    rows: list[Standing],
    signature: str | None,
    in_detail: Collection[str],
    further: Iterable[str] = (),
    *,
    overall: bool = False,
) -> list[Part]:
    """One scope's table and its notes. The metrics `in_detail` have their interval and their test beside them."""
    columns: list[tuple[str, str, list[object]]] = [
        ("rank", "r", [row.rank or "-" for row in rows]),
        ("entry", "l", [row.name for row in rows]),
        ("macro-F1", "l", [_marked_macro_f1(row) for row in rows]),
        ("95%\ninterval", "r", [span(row.score.interval("macro_f1")) for row in rows]),
    ]
    for metric in _beside_macro_f1(*_IN_EVERY_TABLE, *further, *in_detail):
        heading = metric.title + "\n(settings)" * (metric is _FAILURES)
        columns.append((heading, "r", [_text(row, metric) for row in rows]))
        if metric.name in in_detail and metric.name in TESTED:
            spec = metric.format.replace(".3f", ".2f")
            columns.append(("its 95%\ninterval", "r", [span(row.score.interval(metric.name), spec) for row in rows]))
        if metric.name in in_detail and metric.name in LABEL_SCORES:
            p_values: list[object] = [figure(row.p_values.get(metric.name), ".2g") for row in rows]
            columns.append(("its p against\nthe leader,\nuncorrected", "r", p_values))
    columns.append(("label\nuse", "l", [row.label_use for row in rows]))
    columns.append(("has\ncode", "l", [_yes_or_no(row.has_code) for row in rows]))

    headers, sides, cells = zip(*columns, strict=True)
    grid = Grid(headers, list(zip(*cells, strict=True)), "".join(sides))
    return [grid, _note_if_marked(rows, overall=overall), Verbatim([signature or ""])]


def _across_suites(board: Board) -> dict[str, _Rows]:
    """Each entry's standing on each whole suite, in the overall order. Then come the others, by their worst suite."""
    by_name = [{row.name: row for row in tracks[ALL]} for tracks in board.boards.values()]
    table = {name: [rows.get(name) for rows in by_name] for name in board.entries}
    overall_place = {row.name: place for place, row in enumerate(board.overall)}

    def order(name: str) -> tuple[int, int, float]:
        scores = [row.score.macro_f1 for row in table[name] if row and row.rank]
        return overall_place.get(name, len(overall_place)), -len(scores), -min(scores, default=0)

    return {name: table[name] for name in sorted(table, key=order) if any(table[name])}


def _each_suite(board: Board) -> list[Part]:
    by_entry = _across_suites(board)
    cells = [[name, *map(_marked_macro_f1, rows)] for name, rows in by_entry.items()]
    return [
        Heading("Macro-F1 on each suite"),
        Grid(["entry", *board.boards], cells, "l" * (len(board.boards) + 1)),
        _note_if_marked((row for rows in by_entry.values() for row in rows), overall=False),
    ]


def _credits(board: Board) -> list[Part]:
    rows = [
        [
            name,
            about["description"],
            "baseline" if about["baseline"] else ", ".join(about["authors"]),
            Link(about["link"]),
        ]
        for name, about in board.entries.items()
        if about["description"] or about["authors"] or about["link"]
    ]
    return [Heading("Entries"), Grid(["entry", "description", "authors", "link"], rows, "llll")] if rows else []


_LATEX_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, these two would be read as its option
    "*": "{*}",
}
_LATEX_MARK = r"$\sim$"


def _latex_of_suite(board: Board, suite: str, track: str) -> str:
    """The standings on one suite, or on one track of it."""
    rows, others = board.boards[suite][track], _beside_macro_f1(*_IN_EVERY_TABLE, board.sort)
    head = ["rank", "entry", "macro-F1", "95% interval", *(metric.title for metric in others), "label use"]
    body = [
        _latex_row(
            str(row.rank or "--"),
            _latex(row.name),
            _latex_figure(row, _MACRO_F1, rows),
            _latex_interval(row),
            *(_latex_figure(row, metric, rows) for metric in others),
            _latex(row.label_use),
        )
        for row in rows
    ]
    note = _note_if_marked(rows, overall=False)
    return _tabular("rlrr" + "r" * len(others) + "l", head, body, note, board.signatures[suite][track])


def _latex_of_all(board: Board) -> str:
    """A column for each suite and for the overall result, and a few lines for each entry."""
    overall = {row.name: row for row in board.overall}
    by_entry = {name: [*rows, overall.get(name)] for name, rows in _across_suites(board).items()}
    columns = list(zip(*by_entry.values(), strict=True))

    def figures(rows: _Rows, metric: Metric) -> list[str]:
        cells = [_latex_figure(row, metric, column) for row, column in zip(rows, columns, strict=True)]
        return [_latex(metric.title), *cells]

    others = _beside_macro_f1("net_benefit", _FAILURES.name, board.sort)
    body: list[str] = []
    for name, rows in by_entry.items():
        body += [r"\addlinespace"] if body else []
        body += [
            _latex_row(_latex(name), *figures(rows, _MACRO_F1)),
            _latex_row("", r"95\% interval", *map(_latex_interval, rows)),
            *(_latex_row("", *figures(rows, metric)) for metric in others),
            _latex_row("", "label use", *(_latex(row.label_use) if row else "--" for row in rows)),
        ]
    note = _note_if_marked((row for column in columns for row in column), overall=False)
    note += " Overall, p is corrected by Holm's method." if note else ""
    head = ["entry", "", *board.boards, "overall"]
    return _tabular("ll" + "c" * (len(head) - 2), head, body, note, board.overall_signature or "")


def _latex(text: str) -> str:
    escaped = "".join(_LATEX_ESCAPES.get(char, char) for char in printable(text))
    return escaped.replace("--", "-{}-")  # not a dash


def _latex_row(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _latex_figure(row: Standing | None, metric: Metric, column: _Rows) -> str:
    """One cell, in bold if it is the best of its column. An entry that is not ranked is never the best."""
    value = getattr(row.score, metric.name) if row else None
    if row is None or value is None:
        return "--"
    text = _latex(_text(row, metric)).replace("-", "$-$")
    values = [getattr(other.score, metric.name) for other in column if other and other.rank]
    best = (max if metric.better == "higher" else min)((other for other in values if other is not None), default=None)
    if row.rank and best is not None and abs(value - best) < 1e-12:
        text = rf"\textbf{{{text}}}"
    return text + (rf"\rlap{{{_LATEX_MARK}}}" if metric is _MACRO_F1 and mark(row) else "")


def _latex_interval(row: Standing | None) -> str:
    return span(row.score.intervals["macro_f1"], between="--") if row and row.score.intervals else "--"


def _tabular(sides: str, head: Sequence[str], body: Sequence[str], note: str, signature: str) -> str:
    """A booktabs table, with the note on its marks under it."""
    footnote = f"Failures approved are queries, with settings in brackets. {note.replace(MARK, _LATEX_MARK)}".strip()
    lines = [
        r"% Needs \usepackage{booktabs}. In a narrow column, use \footnotesize or table*.",
        f"% {printable(signature)}",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        _latex_row(*map(_latex, head)),
        r"\midrule",
        *body,
        r"\bottomrule",
        rf"\multicolumn{{{len(sides)}}}{{p{{12cm}}}}{{\footnotesize {footnote}}}",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
