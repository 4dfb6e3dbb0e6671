"""The files under leaderboard/."""

from pathlib import Path

from rlvrambench.files.writing import json_text, spreadsheet_text
from rlvrambench.ranking.board import Board
from rlvrambench.render.board import readme_text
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
