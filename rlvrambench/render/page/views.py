"""The page's views: one table for the overall result, one for each suite, and one for each track."""

import json
import urllib.parse
from dataclasses import dataclass

from rlvrambench.ranking.board import Board, Standing
from rlvrambench.render.document import shorten
from rlvrambench.render.page.table import columns_of
from rlvrambench.render.standings import Cell, Column
from rlvrambench.suite.folder import ALL, read_manifest
from rlvrambench.text import printable

_LINE_LIMIT = 600
_DECIMALS = 5  # a machine that rounds the last one the other way still passes `leaderboard --check`
_WHOLE_FROM = 100  # peaks, whose fractions of a MiB would only make the page longer


@dataclass(frozen=True)
class Row:
    """An entry's `standing` in a view, its `cells`, and the `numbers` behind them as JSON for the scripts."""

    standing: Standing
    cells: list[Cell]
    numbers: str


@dataclass(frozen=True)
class View:
    """One scope of the board."""

    suite: str  # 'all' for the overall result
    track: str
    title: str
    about: str  # what it tests, from the suite's manifest
    signature: str
    is_overall: bool
    rows: list[Row]  # best first; there are none if no entry answers all of it
    columns: list[Column]
    shown_first: int  # how many of the columns
    separates: bool  # whether any entry is shown to differ from the leader
    absent: list[str]  # the entries of the board that are not in it

    @property
    def address(self) -> str:
        """What follows the # of a link to it. It is the view's id too, so that links work without JavaScript."""
        parts = {"suite": self.suite} | ({} if self.track == ALL else {"track": self.track})
        return urllib.parse.urlencode({name: printable(value) for name, value in parts.items()})

    @property
    def ranked(self) -> list[Standing]:
        """The standings that have a rank."""
        return [row.standing for row in self.rows if row.standing.rank]


def views_of(board: Board) -> list[View]:
    """A board's views: the overall result if it has one, then each suite, followed by its tracks."""
    views = [_view(board, None, ALL, "All suites together, with each setting counted once.")] if board.overall else []
    for suite, tracks in board.boards.items():
        manifest = read_manifest(board.suites[suite].folder)
        for track in tracks:
            about = line_of(manifest, "scope") if track == ALL else line_of(manifest.get("tracks"), track)
            views.append(_view(board, suite, track, about))
    return views


def main_view(views: list[View]) -> View:
    """The one of these views that a visitor sees first: the first that ranks anyone or, failing that, lists anyone."""
    return max(views, key=lambda view: (bool(view.ranked), bool(view.rows)))


def line_of(lines: object, key: str) -> str:
    """The text under a key of a manifest, or of a part of one. A lab's may hold anything; only text is shown."""
    line = lines.get(key) if isinstance(lines, dict) else None
    return shorten(" ".join(line.split()), _LINE_LIMIT) if isinstance(line, str) else ""


def _view(board: Board, suite: str | None, track: str, about: str) -> View:
    """Without a suite, the overall result."""
    overall, standings, signature = suite is None, board.rows(suite, track), board.signature(suite, track)
    title = (suite or "Overall") if track == ALL else f"{suite}: {track}"
    separates = any(row.p_value is not None and not row.not_shown_to_differ for row in standings)
    first, on_request = columns_of(board, standings, overall=overall, marks=separates) if standings else ([], [])
    columns = first + on_request
    numbers = {name: number for number, name in enumerate(board.entries)}
    rows = [_row(numbers[row.name], row, [column.cells[row.name] for column in columns]) for row in standings]
    present = {standing.name for standing in standings}
    absent = [name for name in board.entries if name not in present]
    return View(suite or ALL, track, title, about, signature, overall, rows, columns, len(first), separates, absent)


def _row(entry_number: int, standing: Standing, cells: list[Cell]) -> Row:
    """scripts/board.js reads `numbers`, in this order. The intervals are for the download."""
    score = standing.score
    values = [_rounded(value) for value in (standing.rank, *(cell.value for cell in cells))]
    intervals = [[_rounded(end) for end in score.interval(name) or ()] for name in ("macro_f1", "net_benefit")]
    confusion = [list(counts.values()) for counts in score.confusion.values()]
    return Row(standing, cells, json.dumps([entry_number, values, intervals, confusion], separators=(",", ":")))


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    rounded = round(value, _DECIMALS)
    return round(value) if rounded >= _WHOLE_FROM or rounded == int(rounded) else rounded
