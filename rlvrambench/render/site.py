"""The files under leaderboard/."""

from collections.abc import Sequence
from pathlib import Path

from rlvrambench.files.reading import PathLike
from rlvrambench.files.writing import json_text, spreadsheet_text, write_files
from rlvrambench.ranking.board import Board
from rlvrambench.render.board import readme_text
from rlvrambench.render.ownership import BOARD_MARKS, check_entries_kept, check_ours
from rlvrambench.render.page.views import views_of
from rlvrambench.render.page.writing import page_text, picture_text


def board_files(board: Board, folder: Path) -> dict[Path, str]:
    """The text of each file that shows a board, by its path in `folder`. Nothing is written."""
    views = views_of(board)
    return {
        folder / "README.md": readme_text(board),
        folder / "leaderboard.csv": spreadsheet_text(board.to_frame()),
        folder / "leaderboard.json": json_text(board.to_dict()),
        folder / "index.html": page_text(board, views),
        folder / "macro_f1.svg": picture_text(board, views),
    }


def write_board(board: Board, folder: Path, given: Sequence[PathLike]) -> list[Path]:
    """Write its files, unless one would replace a user's own or change an entry, such as those that were `given`."""
    files = board_files(board, folder)
    read = [submission.name for by_suite in board.submissions.values() for submission in by_suite.values()]
    check_entries_kept(files, given, read)
    check_ours(folder, files, BOARD_MARKS, "leaderboard")
    write_files(files, make_folders=True)
    return list(files)
