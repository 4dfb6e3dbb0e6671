"""The board as it is printed, and as its README.md."""

from collections.abc import Sequence

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.ranking.board import Board, Standing
from rlvrambench.ranking.entries import LabelUse
from rlvrambench.render import standings
from rlvrambench.render.document import Grid, Heading, Link, Part, Verbatim, document
from rlvrambench.render.latex import latex_table
from rlvrambench.render.standings import MARK, Standings, alignment, heading_lines
from rlvrambench.scoring.metrics import METRICS, TESTED
from rlvrambench.suite.folder import ALL
from rlvrambench.text import listing

_LABEL_USE = (
    "Label use is declared by an entry's author, and is not checked: blind was fixed without seeing the suite's "
    "labels; post_hoc is not known to have been; pooled was fitted on this benchmark's outcomes from outside the "
    "task, and is never ranked; undeclared is a loose file. An entry with code can be checked by rlvrambench rerun."
)


def printed_board(board: Board, suite: str | None, track: str, metrics: Sequence[str], style: str) -> str:
    """The standings on a suite, a track or, without a suite, all of them, as 'table', 'markdown' or 'latex'."""
    if style != "latex":
        return document(board_report(board, suite, track, metrics, style), style)
    only = _one_suite(board, suite)
    table = standings.of_all(board, metrics) if only is None else standings.of_scope(board, only, track, metrics)
    return latex_table(table, [name for name, about in board.entries.items() if about["outside_data"]])


def board_report(
    board: Board, suite: str | None = None, track: str = ALL, metrics: Sequence[str] = (), style: str = "table"
) -> list[Part]:
    """As `printed_board`, for any style but LaTeX. Several suites without an overall result have a table each."""
    only, ranked_on = _one_suite(board, suite), f"ranked on {METRICS[board.sort].title}"
    p_in = "" if board.sort == "macro_f1" else board.sort  # for macro-F1, the mark speaks
    parts: list[Part] = []
    if only is None and board.overall:
        table = standings.of_all(board, metrics, p_in)
        title = table.first_metric.title
        grids: list[Part] = [_grid(table, table.figures.join(table.suites.add_prefix(f"{title} on ")))]
        if style == "table":  # a terminal has no room for both in one
            by_suite = _grid(table, table.suites, only_names=True)
            grids = [_grid(table, table.figures), f"{title[0].upper()}{title[1:]} on each suite:", by_suite]
        parts += [Heading(f"Overall, {ranked_on}"), *grids, " ".join(table.notes), Verbatim([table.signature])]
    else:
        for name in board.boards if only is None else [only]:
            parts += [Heading(f"{name if track == ALL else f'{name} ({track})'}, {ranked_on}")]
            parts += _table(standings.of_scope(board, name, track, metrics, p_in))
    return parts + [_outside_data(board)] + (_credits(board) if style == "markdown" else [])


def readme_text(board: Board) -> str:
    """The overall table, and that of each suite."""
    p_in = board.sort if board.sort in TESTED else "macro_f1"
    parts: list[Part] = [
        Heading("Leaderboard", 1),
        f"Written by rlvrambench leaderboard, and ranked on {METRICS[board.sort].title}; do not edit. Each p is "
        "against the leader. Every track, and every other figure, is in index.html and leaderboard.csv.",
        board.warnings,
    ]
    if board.overall:
        parts += [
            Heading("Overall"),
            *_table(standings.of_scope(board, None, p_in=p_in)),
            _best_blind(board.overall, "overall"),
        ]
    for suite, tracks in board.boards.items():
        parts += [Heading(suite), *_table(standings.of_scope(board, suite, p_in=p_in))]
        parts += [_best_blind(tracks[ALL], f"on {suite}")]
    return document([*parts, *_credits(board), _outside_data(board), _LABEL_USE], "markdown")


def best_blind(rows: Sequence[Standing]) -> list[Standing]:
    """The ranked entries that are declared blind, and that no other such entry is ahead of."""
    blind = [row for row in rows if row.rank and row.label_use == LabelUse.blind]
    return [row for row in blind if row.rank == blind[0].rank]


def _best_blind(rows: Sequence[Standing], where: str) -> str:
    best = best_blind(rows)
    if not best:
        return f"No entry that is ranked {where} is declared blind."
    names = listing(row.name for row in best)
    return f"Best {where} of the entries declared blind: {names}, at rank {best[0].rank}."


def _one_suite(board: Board, suite: str | None) -> str | None:
    """The suite that was asked for, or the board's only one."""
    if suite is not None and suite not in board.boards:
        raise RlvrambenchError(f"no entry answers {suite}; say which suite's track it is with --suite")
    return next(iter(board.boards)) if len(board.boards) == 1 else suite


def _table(table: Standings) -> list[Part]:
    if table.entries.empty:
        return ["No entry answers all of these queries."]
    return [_grid(table, table.figures), " ".join(table.notes), Verbatim([table.signature])]


def _grid(table: Standings, cells: pd.DataFrame, *, only_names: bool = False) -> Grid:
    entries = table.entries
    texts = cells.map(lambda cell: cell.text + (MARK if cell.is_marked else ""))
    sides = "l" + alignment(cells)
    texts.insert(0, "entry", entries.index)
    if not only_names:
        texts.insert(0, "rank", entries["rank"].astype("string").fillna("-"))
        texts["declared label use"] = entries["label_use"]
        texts["has code"] = entries["has_code"].map({True: "yes", False: "no"})
        sides = f"r{sides}ll"
    return Grid(["\n".join(heading_lines(name)) for name in texts.columns], texts.to_numpy().tolist(), sides)


def _outside_data(board: Board) -> list[str]:
    declared = {name: about["outside_data"] for name, about in board.entries.items() if about["outside_data"]}
    return [f"{name} declares training on outside data: {text}" for name, text in declared.items()]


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
