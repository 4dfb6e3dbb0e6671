"""Checking a submission's labels, peaks and probabilities."""

import numpy as np

from rlvrambench.files.table import Table, trim
from rlvrambench.files.values import Kind, parse_column, require_filled
from rlvrambench.states import STATES, Floats, Ints, encode, explain_label
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.text import listing, quote

SUM_TOLERANCE = 0.0101  # three probabilities, each rounded to two decimals


def check_labels(table: Table) -> Ints:
    cells = table.columns[PREDICTED]
    states = encode(cells)
    unknown = np.flatnonzero(states < 0).tolist()
    table.log.add_rows("unknown_label", unknown, cells, table.lines, lambda row: explain_label(cells[row]))
    if not set(cells) <= set(STATES):
        row = next((row for row, cell in enumerate(cells) if cell not in STATES and states[row] >= 0), None)
        if row is not None:
            message = f"{quote(cells[row])} was read as {STATES[states[row]]}, and others likewise"
            table.log.warn("label_spelling", table.lines[row], message)
    return states


def _filled(table: Table, column: str) -> bool:
    return any(map(trim, table.columns.get(column, ())))


def _numbers(table: Table, column: str, kind: Kind) -> Floats:
    require_filled(table, column, "; fill it on every row, or leave the column out", "missing_number")
    return parse_column(table, column, kind)


def check_peaks(table: Table) -> Floats | None:
    return _numbers(table, PREDICTED_PEAK, Kind.MIB) if _filled(table, PREDICTED_PEAK) else None


def check_probabilities(table: Table) -> Floats | None:
    absent = [column for column in PROBABILITIES if not _filled(table, column)]
    if absent:
        if len(absent) < len(PROBABILITIES):
            table.log.add("missing_column", None, f"no {listing(absent)}: give all three probabilities or none")
        return None
    values = np.column_stack([_numbers(table, column, Kind.SHARE) for column in PROBABILITIES])
    sums = values.sum(axis=1)
    table.log.add_rows(
        "bad_probabilities",
        np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE).tolist(),
        table.columns[QUERY_ID],
        table.lines,
        lambda row: f"the probabilities sum to {sums[row]:g}, not 1",
    )
    return values
