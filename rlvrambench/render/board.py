"""The board as tables, for a terminal, Markdown or LaTeX."""

from collections.abc import Sequence

from rlvrambench.ranking.board import TIE_BREAKS, Board, Standing
from rlvrambench.render.document import Grid, Heading, Link, Part, Verbatim, failures, span
from rlvrambench.scoring.metrics import LOSSES, METRICS, SORTS, Metric
from rlvrambench.suite.folder import ALL
from rlvrambench.text import printable

MARK = "*"
SUITE_MARK_NOTE = (
    f"{MARK} Not shown to differ from the suite's leader in macro-F1 (paired test by setting, p of 0.05 or more, "
    "uncorrected for the many comparisons)."
)
OVERALL_MARK_NOTE = (
    f"{MARK} Not shown to differ from the leader in macro-F1 (paired test by setting, p of 0.05 or more after "
    "Holm's correction)."
)
FAILURES_NOTE = "Failures approved are in queries, with settings in brackets."
LEGEND = f"{SUITE_MARK_NOTE} {FAILURES_NOTE}"
LABEL_USE = (
    "label_use: blind was fixed without seeing the suite's labels; post_hoc is not known to have been; "
    "pooled was fitted on outcomes from outside the task, and is never ranked; undeclared is a loose file."
)
OVERALL = "All suites together, with each setting counted once."
OVERVIEW = "A suite's cell is its macro-F1, then its failures approved."

# The metrics that can rank a board, beyond those that every table shows.
EXTRA_COLUMNS = {name: metric for name, metric in SORTS.items() if name not in TIE_BREAKS}


def sorted_metrics(board: Board) -> list[Metric]:
    """The metric that ranks the board, unless every table shows it anyway."""
    return [EXTRA_COLUMNS[board.sort]] if board.sort in EXTRA_COLUMNS else []


def _marked(row: Standing) -> str:
    return METRICS["macro_f1"].text(row.score.macro_f1) + MARK * row.not_shown_to_differ


def _interval(row: Standing) -> str:
    return span((row.score.intervals or {}).get("macro_f1"))


def _suite_cell(row: Standing | None) -> str:
    return f"{_marked(row)}, {failures(row.score)}" if row else "-"


def standings_grid(rows: list[Standing], extra: Sequence[Metric]) -> Grid:
    """One scope's standings, with some further metrics."""
    cells = [
        [
            row.rank or "-",
            row.name,
            _marked(row),
            _interval(row),
            METRICS["accuracy"].text(row.score.accuracy),
            failures(row.score),
            *(metric.text(getattr(row.score, metric.name)) for metric in extra),
            row.label_use,
        ]
        for row in rows
    ]
    headers = ["rank", "entry", "macro-F1", "95%\ninterval", "accuracy", "failures\napproved"]
    headers += [metric.heading for metric in extra]
    return Grid([*headers, "label_use"], cells, "rllrrr" + "r" * len(extra) + "l")


def across_suites(board: Board) -> dict[str, list[Standing | None]]:
    """Each entry's standing on each whole suite, in the overall order. Then come the others, by their worst suite."""
    by_name = [{row.name: row for row in tracks[ALL]} for tracks in board.boards.values()]
    table = {name: [rows.get(name) for rows in by_name] for name in board.entries}
    overall_place = {row.name: place for place, row in enumerate(board.overall)}

    def order(name: str) -> tuple[int, int, float]:
        scores = [row.score.macro_f1 for row in table[name] if row and row.rank]
        return overall_place.get(name, len(overall_place)), -len(scores), -min(scores, default=0)

    return {name: table[name] for name in sorted(table, key=order) if any(table[name])}


def label_uses(rows: list[Standing | None]) -> str:
    """An entry's label use across the suites: one word, or one for each suite."""
    uses = [row.label_use for row in rows if row]
    return uses[0] if len(set(uses)) == 1 else " / ".join(row.label_use if row else "-" for row in rows)


def overview_grid(board: Board) -> Grid:
    """Each entry on each suite."""
    rows = [[name, *map(_suite_cell, rows)] for name, rows in across_suites(board).items()]
    return Grid(["entry", *board.boards], rows, "l" * (len(board.boards) + 1))


def overall_grid(board: Board) -> Grid:
    """The overall standings, with each suite beside them. An entry that lacks a suite has only the others."""
    overall = {row.name: row for row in board.overall}
    rows = []
    for name, suites in across_suites(board).items():
        row = overall.get(name)
        figures = [_marked(row), _interval(row), failures(row.score)] if row else ["-"] * 3
        rank = row.rank if row and row.rank else "-"
        rows.append([rank, name, *figures, *map(_suite_cell, suites), label_uses(suites)])
    headers = ["rank", "entry", "macro-F1", "95% interval", "failures approved", *board.boards, "label_use"]
    return Grid(headers, rows, "rllrr" + "l" * (len(board.boards) + 1))


def credits_parts(board: Board) -> list[Part]:
    """What each entry is, and whose."""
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


def overall_report(board: Board) -> list[Part]:
    """The overall standings, and then each suite: side by side they would not fit a terminal."""
    parts: list[Part] = []
    if board.overall:
        parts += [
            Heading(f"Overall, ranked on {board.sort}"),
            OVERALL,
            standings_grid(board.overall, sorted_metrics(board)),
            f"{OVERALL_MARK_NOTE} {FAILURES_NOTE}",
        ]
    parts += [Heading("Each suite"), OVERVIEW, overview_grid(board), SUITE_MARK_NOTE]
    return [*parts, Verbatim([board.overall_signature])] if board.overall and board.overall_signature else parts


def suite_report(board: Board, suite: str, track: str) -> list[Part]:
    """The standings on one suite, or on one track of it."""
    return [
        Heading(f"{suite}{'' if track == ALL else f' ({track})'}, ranked on {board.sort}"),
        standings_grid(board.boards[suite][track], sorted_metrics(board)),
        LEGEND,
        Verbatim([board.signatures[suite][track]]),
    ]


def readme_parts(board: Board) -> list[Part]:
    """The whole board, as its README.md."""
    parts: list[Part] = [
        Heading("Leaderboard", 1),
        f"Written by rlvrambench leaderboard, and ranked on {board.sort}; do not edit. Open index.html to sort and "
        "filter the tables, and to see each entry in detail.",
        LABEL_USE,
        board.warnings,
    ]
    extra = list(dict.fromkeys([*(METRICS[name] for name in LOSSES), *sorted_metrics(board)]))
    if board.overall:
        parts += [Heading("Overall"), f"{OVERALL} {OVERVIEW} {FAILURES_NOTE}", overall_grid(board)]
        parts += [f"Overall: {OVERALL_MARK_NOTE}", f"On a suite: {SUITE_MARK_NOTE}"]
        parts += [Heading("Overall: more figures", 3), standings_grid(board.overall, extra)]
        parts += [Verbatim([board.overall_signature or ""])]
    elif len(board.boards) > 1:
        parts += [Heading("Each suite"), OVERVIEW, overview_grid(board), LEGEND]
    else:
        parts += [LEGEND]
    parts += credits_parts(board)
    for suite, tracks in board.boards.items():
        for track, rows in tracks.items():
            heading = Heading(suite) if track == ALL else Heading(f"{suite}: {track}", 3)
            parts += [heading, standings_grid(rows, extra), Verbatim([board.signatures[suite][track]])]
    return parts


_WIDTH_NOTE = r"About 15 cm wide at 10 pt: in a narrower column, use \footnotesize or table*."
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


def _latex(text: str) -> str:
    escaped = "".join(_LATEX_ESCAPES.get(char, char) for char in printable(text))
    return escaped.replace("--", "-{}-")  # not a dash


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_figure(row: Standing | None, metric: Metric, rivals: Sequence[Standing | None]) -> str:
    """One cell. Entries that are not ranked are never the best."""
    value = getattr(row.score, metric.name) if row else None
    if row is None or value is None:
        return "--"
    text = _latex(metric.text(value))
    if metric.name == "approved_memory_failure":
        text += f" ({row.score.approved_memory_failure_settings})"
    values = [getattr(rival.score, metric.name) for rival in rivals if rival and rival.rank]
    best = (max if metric.better == "higher" else min)((other for other in values if other is not None), default=None)
    if row.rank and best is not None and abs(value - best) < 1e-12:
        text = rf"\textbf{{{text}}}"
    return text + (rf"\rlap{{$^{MARK}$}}" if metric.name == "macro_f1" and row.not_shown_to_differ else "")


def _latex_interval(row: Standing | None) -> str:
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
    head = _latex_row([_latex(name) for name in ("rank", "entry", "macro-F1", "95% interval", *headings, "label use")])
    body = [
        _latex_row(
            [
                str(row.rank or "--"),
                _latex(row.name),
                _latex_figure(row, METRICS["macro_f1"], rows),
                _latex_interval(row),
                *(_latex_figure(row, metric, rows) for metric in others),
                _latex(row.label_use),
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
        return [_latex_figure(row, metric, others) for row, others in zip(rows, rivals, strict=True)]

    body: list[str] = []
    for name, rows in by_entry.items():
        body += [r"\addlinespace"] if body else []
        body += [
            _latex_row([_latex(name), "macro-F1", *figures(rows, METRICS["macro_f1"])]),
            _latex_row(["", r"95\% interval", *map(_latex_interval, rows)]),
            _latex_row(["", "failures approved", *figures(rows, METRICS["approved_memory_failure"])]),
        ]
        for metric in sorted_metrics(board):
            body.append(_latex_row(["", _latex(metric.title), *figures(rows, metric)]))
    head = _latex_row(["entry", "", *map(_latex, board.boards), "overall"])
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
