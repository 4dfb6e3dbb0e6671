"""The board as tables."""

from rlvrambench.ranking.board import Board
from rlvrambench.ranking.standings import TIE_BREAKS, Standing
from rlvrambench.render.document import Grid, Heading, Part, Verbatim, failures, figure, span, table
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.suite.locations import ALL
from rlvrambench.text import printable

MARK = "*"
LEGEND = (
    f"{MARK} Not shown to differ from the leader in macro-F1 (paired test by setting, p of 0.05 or more, "
    "uncorrected for the many comparisons). Failures approved are in queries, with settings in brackets."
)
LABEL_USE = (
    "label_use: blind was fixed without seeing the suite's labels; post_hoc is not known to have been; "
    "pooled was fitted on outcomes from outside the task, and is never ranked; undeclared is a loose file."
)
OVERVIEW = (
    "Macro-F1, then failures approved, on each suite. The order is by an entry's worst suite, so a method "
    "that fits only one falls behind."
)
# The metrics that can rank a board, beyond those that every table shows.
EXTRA_COLUMNS = {name: (metric.heading, metric.format) for name, metric in SORTS.items() if name not in TIE_BREAKS}


def standings_grid(rows: list[Standing], extra: list[str]) -> Grid:
    cells = [
        [
            row.rank or "-",
            row.name,
            f"{row.score.macro_f1:.3f}{MARK * row.not_shown_to_differ}",
            span((row.score.intervals or {}).get("macro_f1")),
            f"{row.score.accuracy:.3f}",
            failures(row.score),
            *(figure(getattr(row.score, name), EXTRA_COLUMNS[name][1]) for name in extra),
            row.label_use,
        ]
        for row in rows
    ]
    headers = ["\nrank", "\nentry", "\nmacro-F1", "95%\ninterval", "\naccuracy", "failures\napproved"]
    headers += [EXTRA_COLUMNS[name][0] for name in extra]
    return Grid([*headers, "\nlabel_use"], cells, "rllrrr" + "r" * len(extra) + "l")


def across_suites(board: Board) -> dict[str, list[Standing | None]]:
    """Each entry's standing on each whole suite: entries that are ranked on most come first."""
    by_name = [{row.name: row for row in tracks[ALL]} for tracks in board.boards.values()]
    table = {name: [rows.get(name) for rows in by_name] for name in board.entries}

    def order(name: str) -> tuple[int, float]:
        scores = [row.score.macro_f1 for row in table[name] if row and row.rank]
        return -len(scores), -min(scores, default=0)

    return {name: table[name] for name in sorted(table, key=order) if any(table[name])}


def label_uses(rows: list[Standing | None]) -> str:
    uses = [row.label_use if row else "-" for row in rows]
    return uses[0] if len(set(uses)) == 1 else " / ".join(uses)


def overview_grid(board: Board) -> Grid:
    def cell(row: Standing | None) -> str:
        return f"{row.score.macro_f1:.3f}{MARK * row.not_shown_to_differ}, {failures(row.score)}" if row else "-"

    rows = [[name, *map(cell, rows), label_uses(rows)] for name, rows in across_suites(board).items()]
    return Grid(["entry", *board.boards, "label_use"], rows, "l" * (len(board.boards) + 2))


def sorted_column(board: Board) -> list[str]:
    return [board.sort] if board.sort in EXTRA_COLUMNS else []


def board_report(board: Board, suite: str | None, track: str) -> list[Part]:
    """One track of one suite; without a suite, the overview and then the first suite."""
    name = suite or next(iter(board.boards))
    overview: list[Part] = [OVERVIEW, overview_grid(board)] if suite is None and len(board.boards) > 1 else []
    return [
        *overview,
        Heading(f"{name}{'' if track == ALL else f' ({track})'}, ranked on {board.sort}"),
        standings_grid(board.boards[name][track], sorted_column(board)),
        LEGEND,
        Verbatim([board.signatures[name][track]]),
    ]


def latex_table(board: Board, suite: str | None, track: str) -> str:
    name = suite or next(iter(board.boards))
    notes = ["Needs \\usepackage{booktabs}.", LEGEND, printable(board.signatures[name][track])]
    grid = standings_grid(board.boards[name][track], sorted_column(board))
    return "".join(f"% {note}\n" for note in notes) + table(grid, "latex") + "\n"


def readme_parts(board: Board) -> list[Part]:
    parts: list[Part] = [
        Heading("Leaderboard", 1),
        f"Written by rlvrambench leaderboard, and ranked on {board.sort}; do not edit. Open index.html for "
        "sortable tables, plots and confusion matrices.",
        LEGEND,
        LABEL_USE,
        board.warnings,
    ]
    if len(board.boards) > 1:
        parts += [Heading("Across the suites"), OVERVIEW, overview_grid(board)]
    for suite, tracks in board.boards.items():
        for track, rows in tracks.items():
            heading = Heading(suite) if track == ALL else Heading(f"{suite}: {track}", 3)
            extra = list(dict.fromkeys(["peak_mae_mib", "brier", *sorted_column(board)]))
            parts += [heading, standings_grid(rows, extra), Verbatim([board.signatures[suite][track]])]
    return parts
