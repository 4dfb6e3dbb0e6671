"""JSON and CSV text, the same on every machine."""

import io
import json
from typing import Any

import pandas as pd

from rlvrambench.text import printable


def json_text(document: Any) -> str:
    """Strict, indented JSON."""
    buffer = io.StringIO()  # json.dumps would hold every token of a large document at once
    json.dump(document, buffer, indent=2, allow_nan=False)
    return buffer.getvalue() + "\n"


def csv_text(frame: pd.DataFrame) -> str:
    """For programs: every cell as it is."""
    return frame.to_csv(index=False, lineterminator="\n")


def spreadsheet_text(frame: pd.DataFrame) -> str:
    """For people: text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(cell)

    text = [name for name, column in frame.items() if not pd.api.types.is_numeric_dtype(column)]
    safe = {str(name): pd.Series([inert(c) for c in frame[name].tolist()], frame.index, object) for name in text}
    return csv_text(frame.assign(**safe).rename(columns=inert))
