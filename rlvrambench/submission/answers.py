"""Checking a submission's labels, peaks and probabilities."""

from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.table import Table, trim
from rlvrambench.files.values import LARGEST, Kind, is_blank, parse_column, require_filled
from rlvrambench.states import STATES, Bools, Floats, Ints, encode, explain_label, state_of_peak
from rlvrambench.suite.columns import PREDICTED, PREDICTED_PEAK, PROBABILITIES, QUERY_ID
from rlvrambench.suite.queries import Queries, load_thresholds
from rlvrambench.text import listing, plural, quote

Numbers = dict[str, NDArray[Any]]  # those columns of a DataFrame that hold numbers, by name

_LEAST_PEAK_MIB = 1024  # a GPU's context and the smallest model take more
_GPU_SIZES_GIB = (4, 200)
_MOST_PEAK_MIB = 2**21  # ten times the largest GPU
SUM_TOLERANCE = 0.0101  # three probabilities, each rounded to two decimals


def check_labels(table: Table) -> Ints:
    """Each row's label, as its place in STATES; -1 for one that is logged as unknown."""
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


def _filled(table: Table, numbers: Numbers, column: str) -> bool:
    """Whether a column is in use. R writes NA in one that is not; NaN is a sum gone wrong, and is reported."""
    cells = set(table.columns.get(column, ()))
    return column in numbers or any(not is_blank(cell) or trim(cell).casefold() == "nan" for cell in cells)


def _values(table: Table, numbers: Numbers, column: str, kind: Kind) -> Floats:
    """A column's values. A DataFrame's numbers are typed out only if one is out of range, to report it as a file's."""
    if column in numbers:
        values = numbers[column].astype(np.float64)
        if ((values >= 0) & (values <= (1 if kind is Kind.SHARE else LARGEST))).all():
            return np.abs(values)  # never a negative zero
        table.columns[column] = [str(value) for value in numbers[column].tolist()]
    require_filled(table, column, "; fill it on every row, or leave the column out", "missing_number")
    return parse_column(table, column, kind)


def check_peaks(table: Table, numbers: Numbers) -> Floats | None:
    """The peaks, if any. In another unit they are an error where labels follow from them, and else a warning."""
    if not _filled(table, numbers, PREDICTED_PEAK):
        return None
    peaks, log = _values(table, numbers, PREDICTED_PEAK, Kind.MIB), table.log
    has_labels = PREDICTED in table.columns
    too_low = np.flatnonzero(odd_peaks(peaks)).tolist()
    doubtful = too_low or np.flatnonzero(peaks > _MOST_PEAK_MIB).tolist()
    if why := wrong_unit(peaks[~np.isnan(peaks)]):
        if has_labels:
            log.warn("peak_unit", None, why, everywhere=True)
        else:
            log.add("peak_unit", None, why)
    elif too_low and not has_labels:  # each would become an approval
        log.add_rows(
            "peak_unit", too_low, [str(peak) for peak in peaks], table.lines, lambda row: explain_odd_peak(peaks[row])
        )
    elif doubtful:
        message = f"{explain_odd_peak(peaks[doubtful[0]])} ({plural(len(doubtful), 'row')} in all)"
        log.warn("peak_unit", table.lines[doubtful[0]], message, everywhere=True)
    return peaks


def odd_peaks(peaks: Floats) -> Bools:
    """Which peaks are lower than any run's: a placeholder such as 0, or a figure in GiB."""
    return peaks < _LEAST_PEAK_MIB


def explain_odd_peak(peak: float) -> str:
    """Say what a peak that no run could have may be."""
    if peak > _MOST_PEAK_MIB:
        return f"a peak of {peak:.3g} MiB is far more than any GPU has; it may be in KiB or bytes"
    return f"a peak of {peak:g} MiB is less than any run takes; it may be in GiB, or stand for no estimate"


def wrong_unit(peaks: Floats) -> str | None:
    """What these peaks seem to be as a whole, if not MiB."""
    if not len(peaks):
        return None
    typical, highest = float(np.median(peaks)), float(peaks.max())
    if np.isin(peaks, range(len(STATES))).all():
        return f"the peaks look like class numbers; give labels ({listing(STATES)}), or MiB"
    if highest <= 2:
        return f"the peaks (at most {highest:g}) look like shares or probabilities; give MiB"
    if highest < _LEAST_PEAK_MIB or _GPU_SIZES_GIB[0] <= typical < _GPU_SIZES_GIB[1]:
        return (
            f"the peaks (typically {typical:g}) look like GiB, or have a point as their thousands separator; "
            "give MiB, of which a GiB has 1024"
        )
    if peaks[peaks > 0].min() > _MOST_PEAK_MIB:
        unit = "bytes" if typical > 2**29 else "KiB"
        return f"the peaks (typically {typical:.3g}) look like {unit}; give MiB, which is 2**20 bytes"
    return None


def labels_from_peaks(table: Table, peaks: Floats | None, places: Ints, queries: Queries) -> Ints:
    """The labels of a table that has none. They are -1 if they cannot be derived, which is logged."""
    try:
        _check_no_misnamed_labels(table)
        if peaks is None or queries.folder is None:
            raise RlvrambenchError(f"{PREDICTED_PEAK} is empty")
        limit, capacity = load_thresholds(queries.folder)
    except RlvrambenchError as error:
        table.log.add("missing_column", None, f"no column {PREDICTED}, and the peaks cannot stand in for it: {error}")
        return np.full(len(places), -1)
    table.log.warn("labels_from_peaks", None, f"there is no {PREDICTED}, so the labels follow from the peaks")
    return state_of_peak(peaks, limit[places], capacity[places])


def _check_no_misnamed_labels(table: Table) -> None:
    for name, cells in table.columns.items():
        if (encode(list(set(cells))) >= 0).any():
            raise RlvrambenchError(f"{quote(name)} holds labels. Name it {PREDICTED}, or leave it out")


def check_probabilities(table: Table, numbers: Numbers) -> Floats | None:
    """(rows, 3), if the table has probabilities."""
    absent = [column for column in PROBABILITIES if not _filled(table, numbers, column)]
    if absent:
        if len(absent) < len(PROBABILITIES):
            table.log.add("missing_column", None, f"no {listing(absent)}: give all three probabilities or none")
        return None
    values = np.column_stack([_values(table, numbers, column, Kind.SHARE) for column in PROBABILITIES])
    sums = values.sum(axis=1)
    table.log.add_rows(
        "bad_probabilities",
        np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE).tolist(),
        table.columns[QUERY_ID],
        table.lines,
        lambda row: f"the probabilities sum to {sums[row]:g}, not 1",
    )
    return values


def wrong_order(states: Ints, probabilities: Floats) -> str | None:
    """Why the three columns seem to be mixed up, as scikit-learn's are, which follow the alphabet; or None.

    They do if on most rows the label is not the likeliest. Two rare labels' columns can be swapped on few rows, so
    they also do if that is so for several labels, and another order would put every row right.
    """
    is_likeliest = probabilities >= probabilities.max(axis=1, keepdims=True)

    def unlikely_in(order: tuple[int, ...]) -> Bools:
        return np.asarray(~is_likeliest[np.arange(len(states)), np.array(order)[states]])

    as_given, *others = permutations(range(len(STATES)))
    unlikely = unlikely_in(as_given)
    has_a_better_order = len(set(states[unlikely])) > 1 and any(not unlikely_in(order).any() for order in others)
    if unlikely.mean() <= 0.5 and not has_a_better_order:
        return None
    return (
        f"on {unlikely.sum():,} of {plural(len(states), 'row')} the label is not the likeliest of the three; "
        f"check that {listing(PROBABILITIES)} are not in the wrong order"
    )
