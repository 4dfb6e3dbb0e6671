"""The board as it is printed, and as its README.md."""

from collections.abc import Sequence

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.ranking.board import Board, Standing
from rlvrambench.ranking.entries import LabelUse
from rlvrambench.render.document import Grid, Heading, Link, Part, Verbatim, document, narrow
from rlvrambench.render.latex import latex_table
from rlvrambench.render.standings import HAS_CODE, LABEL_USE, RANK, Table, has_a_mark, standings_table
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
    if suite is not None and suite not in board.boards:
        raise RlvrambenchError(f"no entry answers {suite}; say which suite's track it is with --suite")
    if style == "latex":
        return latex_table(board, next(iter(board.boards)) if len(board.boards) == 1 else suite, track, metrics)
    credits = _credits(board) if style == "markdown" else []
    return document(board_report(board, suite, track, metrics) + credits, style)


def board_report(board: Board, suite: str | None = None, track: str = ALL, metrics: Sequence[str] = ()) -> list[Part]:
    """As `printed_board`, for any style but LaTeX. Suites without an overall result have a table each."""
    p_in = "" if board.sort == "macro_f1" else board.sort  # for macro-F1, the mark speaks
    parts: list[Part] = []
    for name in [suite] if suite or board.overall else list(board.boards):
        title = (name or "Overall") if track == ALL else f"{name} ({track})"
        parts += [Heading(f"{title}, ranked on {METRICS[board.sort].title}")]
        parts += _parts(standings_table(board, name, track, metrics, p_in=p_in))
    return [*parts, _outside_data(board)]


def readme_text(board: Board) -> str:
    """The overall table, and that of each suite."""
    p_in = board.sort if board.sort in TESTED else "macro_f1"
    parts: list[Part] = [
        Heading("Leaderboard", 1),
        f"Written by rlvrambench leaderboard, and ranked on {METRICS[board.sort].title}; do not edit. Each p is "
        "against the leader. Every track, and every other figure, is in index.html and leaderboard.csv.",
        board.warnings,
    ]
    for suite in [None, *board.boards] if board.overall else list(board.boards):
        parts += [Heading(suite or "Overall"), *_parts(standings_table(board, suite, p_in=p_in, each_suite=False))]
        parts += [_best_blind(board.rows(suite), f"on {suite}" if suite else "overall")]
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


def _parts(table: Table) -> list[Part]:
    """The suites' columns stand under the others, since a terminal has no room for both."""
    if table.frame.empty:
        return ["No entry answers all of these queries."]
    frame = table.frame.rename_axis("entry").reset_index()
    frame.insert(0, RANK, frame.pop(RANK))
    by_suite = _grid(frame[["entry", *table.suites]]) if table.suites else ""
    return [_grid(frame.drop(columns=table.suites)), by_suite, " ".join(table.notes), Verbatim([table.signature])]


def _grid(frame: pd.DataFrame) -> Grid:
    is_left = [name in ("entry", LABEL_USE, HAS_CODE) or has_a_mark(texts) for name, texts in frame.items()]
    sides = "".join("l" if left else "r" for left in is_left)
    return Grid(list(map(narrow, frame.columns)), frame.to_numpy().tolist(), sides)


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
