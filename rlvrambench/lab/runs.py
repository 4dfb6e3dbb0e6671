"""A file of runs as one checked table."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.csv_reader import read_any_table
from rlvrambench.files.reading import PathLike, read_bytes
from rlvrambench.files.table import Table
from rlvrambench.files.values import is_blank
from rlvrambench.lab import hints
from rlvrambench.lab.claims import Values, log_rows
from rlvrambench.lab.configurations import read_configurations
from rlvrambench.lab.flags import Flags, column_of
from rlvrambench.lab.headers import OOM, PEAK, dotted, is_read
from rlvrambench.lab.layout import Layout, lay_out
from rlvrambench.lab.measurements import Ending, check_sizes, describe_left_out, read_endings, read_peaks
from rlvrambench.lab.models import Models
from rlvrambench.problems import Log, announce
from rlvrambench.states import DEFAULT_MARGIN_MIB, Bools, Floats
from rlvrambench.submission.reading import LIMIT_MIB, name_of
from rlvrambench.suite.columns import CAPACITY, MARGIN_LIMIT
from rlvrambench.text import listing, quote
from rlvrambench.verl.unmodelled import plain_value


@dataclass(frozen=True)
class Runs:
    """The runs that fitted or ran out of memory, in the file's order.

    Attributes:
        configurations: Their configuration columns.
        other_keys: As text, their keys that may bear on memory and are in no configuration column.
        peaks: In MiB; NaN for a run that failed.
        failed: Whether each ran out of memory.
        table: Their cells, as typed.
        layout: The roles of its columns.
        left_out: The file's other runs, counted by its word for how they ended.
    """

    configurations: pd.DataFrame
    other_keys: dict[str, list[str]]
    peaks: Floats
    failed: Bools
    table: Table
    layout: Layout
    left_out: Counter[str]


def read_runs(path: PathLike, flags: Flags, models: Models) -> Runs:
    """Read a file of runs.

    Args:
        path: A CSV file, or '-' for standard input.
        flags: What the user says about it.
        models: Finds the models that it gives as paths.

    Returns:
        The runs.

    Raises:
        RlvrambenchError: With every problem of the file.
    """
    table = _open(path, flags)
    layout = lay_out(table, flags)
    # Among bundled runs, a blank GPU count would pass for 1.
    needed = list(dict.fromkeys([flags.hold_out or "gpu_count", CAPACITY]))
    _check_header(table, layout, flags, [*needed, PEAK, OOM])

    endings, left_out = read_endings(table, layout, flags)
    if not table.log.counts:  # otherwise the other rows' problems are wanted too
        table, endings = _without_silent_runs(table, endings, left_out)
    failed = np.array([ending is Ending.OUT_OF_MEMORY for ending in endings], dtype=bool)
    fitted = np.array([ending is Ending.FITTED for ending in endings], dtype=bool)
    peaks = read_peaks(table, layout, fitted, flags.peak_unit)

    configurations, unexpressed = read_configurations(table, layout, flags, models)
    for name in needed:
        _require_filled(table, layout, configurations, name)
    sizes = configurations.reindex(columns=[CAPACITY, MARGIN_LIMIT]).astype(float)
    check_sizes(table, peaks, sizes[CAPACITY].to_numpy(), sizes[MARGIN_LIMIT].to_numpy(), flags.peak_unit)
    _raise_problems(table.log)
    configurations[MARGIN_LIMIT] = sizes[MARGIN_LIMIT].fillna(sizes[CAPACITY] - DEFAULT_MARGIN_MIB)
    return Runs(configurations, _other_keys(table, layout, unexpressed), peaks, failed, table, layout, left_out)


def _open(path: PathLike, flags: Flags) -> Table:
    named = {dotted(header) for header in flags.columns.values()}

    def recognises(cell: str) -> bool:
        return is_read(cell) or dotted(cell) in named

    log = Log(name_of(path))
    table = read_any_table(read_bytes(path, LIMIT_MIB), log, recognises)
    announce(*log.notices)
    log.warnings.clear()  # the rest are about what upstream would refuse in a submission
    if table is None:
        raise RlvrambenchError(str(log))
    return table


def _check_header(table: Table, layout: Layout, flags: Flags, needed: list[str]) -> None:
    log = table.log
    hints.require_columns(needed, layout, flags, log)
    if "missing_column" in log.counts:
        log.warn("columns", None, f"the file has the columns {listing(map(quote, table.columns))}")
        _raise_problems(log)
    hints.check_spelling(layout, flags, log)
    if not table.lines:
        if not log.counts:
            log.add("empty_file", None, "there are no runs under the header")
        _raise_problems(log)


def _without_silent_runs(table: Table, endings: list[Ending], left_out: Counter[str]) -> tuple[Table, list[Ending]]:
    if not left_out:
        return table, endings
    rows = [row for row, ending in enumerate(endings) if ending is not Ending.NOTHING]
    if not rows:
        raise RlvrambenchError(f"no run is left: {describe_left_out(left_out)}")
    announce(describe_left_out(left_out))
    return table.select(rows), [endings[row] for row in rows]


def _require_filled(table: Table, layout: Layout, configurations: pd.DataFrame, name: str) -> None:
    """Log the runs without a value, except those whose cell has been reported as bad."""
    lacking = blank_rows(configurations, name)
    if table.log.counts:
        headers = [header for claimed in layout.read if column_of(claimed) == name for header in layout.read[claimed]]
        lacking = [row for row in lacking if all(is_blank(table.columns[header][row]) for header in headers)]
    log_rows(table, "empty_cell", dict.fromkeys(lacking, f"{name} has no value; --set {name}=VALUE would fill it"))


def blank_rows(configurations: pd.DataFrame, name: str) -> list[int]:
    """The rows without a value in a column; all of them, if it is absent."""
    values = configurations[name].tolist() if name in configurations else [None] * len(configurations)
    return [row for row, value in enumerate(values) if pd.isna(value) or value == ""]


def _raise_problems(log: Log) -> None:
    if log.counts:
        raise RlvrambenchError(str(log))


def _other_keys(table: Table, layout: Layout, unexpressed: dict[str, Values]) -> dict[str, list[str]]:
    other_keys = {key: [as_text(value) for value in values] for key, values in unexpressed.items()}
    for key, headers in layout.other_keys.items():
        rows = list(zip(*(table.columns[header] for header in headers), strict=True))
        texts = {cells: "|".join(sorted(set(map(as_text, cells)) - {""})) for cells in set(rows)}
        other_keys[key] = [texts[cells] for cells in rows]
    return dict(sorted(other_keys.items()))


def as_text(value: object) -> str:
    """A key's value in one spelling, in which 'True' is 'true' and '8.0' is '8'. A blank one is empty."""
    plain = None if is_blank(str(value)) else plain_value(value)
    return "" if plain is None else str(plain).lower().removesuffix(".0")
