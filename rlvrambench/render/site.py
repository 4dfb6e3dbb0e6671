"""The files under leaderboard/."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlvrambench.files.formats import json_text, spreadsheet_text
from rlvrambench.ranking.board import Board
from rlvrambench.render import board as tables
from rlvrambench.render import plots
from rlvrambench.render.document import document, figure, shorten, span
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.states import STATES
from rlvrambench.suite.locations import ALL
from rlvrambench.text import printable


def board_files(board: Board, folder: Path) -> dict[Path, str]:
    templates = Environment(
        loader=PackageLoader("rlvrambench.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(figure=figure, span=span, shorten=shorten, printable=printable)
    templates.globals.update(tables=tables, plots=plots, STATES=STATES, SORTS=SORTS, ALL=ALL)
    first = next(iter(board.boards))
    return {
        folder / "README.md": document(tables.readme_parts(board), "markdown"),
        folder / "leaderboard.csv": spreadsheet_text(board.to_frame()),
        folder / "leaderboard.json": json_text(board.to_dict()),
        folder / "index.html": templates.get_template("index.html").render(board=board),
        folder / "macro_f1.svg": templates.get_template("plot.svg").render(suite=first, rows=board.boards[first][ALL]),
    }
