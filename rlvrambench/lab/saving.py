"""Writing an imported suite's folder, whole or not at all."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.files.writing import check_outputs, spreadsheet_text, write_files
from rlvrambench.suite.folder import MANIFEST, open_table, read_manifest, unchecked
from rlvrambench.suite.loading import build_manifest
from rlvrambench.suite.models import SHAPES, Shape, load_architectures
from rlvrambench.text import listing

PROVENANCE = "Made from a flat file of runs by rlvrambench import-runs."
ARCHITECTURES = "architectures.csv"

_SCOPED_ID = re.compile(r"@[\w.-]+/[\w./-]+")  # it starts as a formula does, but can call nothing


def own_architectures(output: Path) -> dict[str, Shape]:
    """The shapes that are in a folder already, by model id. Raises SuiteError if their file is damaged."""
    return load_architectures(output, unchecked()) if (output / ARCHITECTURES).exists() else {}


def save_suite(
    output: Path, tables: Mapping[str, pd.DataFrame], shapes: Mapping[str, Shape], notes: dict[str, Any], runs: PathLike
) -> None:
    """Write a suite.

    Args:
        output: Its folder: a new one, or that of an earlier import.
        tables: Its tables, by file name.
        shapes: Models to add to the folder's architectures.csv. That file is the user's to edit, so the manifest
            does not list it, and its rows are kept.
        notes: What the manifest is to say in words.
        runs: The file of runs, which is never overwritten.

    Raises:
        RlvrambenchError: The folder has other files by these names, or cannot be written.
    """
    texts = {name: _table_text(table) for name, table in tables.items()}
    with tempfile.TemporaryDirectory() as scratch:
        write_files({Path(scratch, name): text for name, text in texts.items()})
        texts[MANIFEST] = build_manifest(Path(scratch), {"provenance": PROVENANCE} | notes)
    taken = [name for name in texts if (output / name).exists()]
    if shapes:
        texts[ARCHITECTURES] = _table_text(_architectures_with(output, shapes))
    check_outputs([output / name for name in texts], [runs])
    if taken and read_manifest(output).get("provenance") != PROVENANCE:
        raise RlvrambenchError(f"{shown(output)} has its own {listing(taken)}; choose another folder")
    write_files({output / name: text for name, text in texts.items()}, make_folders=True)


def _table_text(table: pd.DataFrame) -> str:
    """Text that no spreadsheet runs, in which a model such as '@org/model' keeps its id."""
    text = spreadsheet_text(table)
    for model_id in filter(_SCOPED_ID.fullmatch, set(table.get("model_id", []))):
        text = re.sub(rf"(?<=[,\n])'(?={re.escape(model_id)}[,\n])", "", text)
    return text


def _architectures_with(output: Path, shapes: Mapping[str, Shape]) -> pd.DataFrame:
    rows = []
    if (output / ARCHITECTURES).exists():
        columns = open_table(output, ARCHITECTURES, unchecked(), ("model_id", *SHAPES)).columns
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    rows += [{"model_id": model_id, **shape} for model_id, shape in sorted(shapes.items())]
    return pd.DataFrame(rows, dtype=object)
