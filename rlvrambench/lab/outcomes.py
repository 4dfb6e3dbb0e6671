"""How each run ended, and its peak."""

from collections import Counter
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from rlvrambench.files.reading import MIB
from rlvrambench.files.table import Table, trim
from rlvrambench.files.values import Kind, is_blank, parse, parse_column
from rlvrambench.lab.columns import OOM, PEAK, Flags, Headers, PeakUnit, dotted, log_rows, merge_columns, read_column
from rlvrambench.problems import announce
from rlvrambench.states import DEFAULT_MARGIN_MIB, MIB_PER_GIB, Bools, Floats
from rlvrambench.suite.columns import CAPACITY, MARGIN_LIMIT
from rlvrambench.text import listing, plural, quote, squash

# The states that trackers and schedulers give a run. None of them says that it ran out of GPU memory.
_FINISHED = ("finished", "completed")
_WENT_WELL = (*_FINISHED, "complete", "succeeded", "success", "done", "ok")
_UNFINISHED = ("crashed", "failed", "killed", "cancelled", "canceled", "preempted", "timeout", "stopped", "error")
_STILL_GOING = ("running", "pending", "scheduled", "queued", "preempting")
_STATE_COLUMNS = ("state", "status")

_UNITS = {
    PeakUnit.MiB: (Kind.MEASURED_MIB, 1),
    PeakUnit.GiB: (Kind.GIB, MIB_PER_GIB),
    PeakUnit.bytes: (Kind.COUNT, 1 / MIB),
}
_LARGEST_DEVICE_MIB = 2**21


class Ending(Enum):
    """What a run says about memory."""

    FITTED = auto()
    OUT_OF_MEMORY = auto()
    OTHER = auto()  # it ended for another reason, or is still going


def read_endings(table: Table, headers: Headers, flags: Flags) -> tuple[list[Ending], Counter[str]]:
    """Decide how each run ended."""
    names = headers.read.get(OOM, [])
    cells = _oom_cells(table, names, flags)
    failed = {_word(value) for value in flags.failed}
    words = {_word(cell) for cell in set(cells)}
    if unused := [value for value in flags.failed if _word(value) not in words]:
        found = listing(map(quote, sorted(set(cells))))
        announce(f"--failed {listing(map(quote, unused))} matches no run; the oom column has {found}")

    states = _tracker_states(table, headers)
    holds_states = bool(failed) or not words.isdisjoint((*_FINISHED, *_UNFINISHED, *_STILL_GOING))
    if not holds_states:
        _require_switches(table, cells, states)
    decided = {pair: _ending(*pair, failed) for pair in set(zip(cells, states, strict=True))}
    endings = [decided[pair] for pair in zip(cells, states, strict=True)]
    others = [row for row, ending in enumerate(endings) if ending is Ending.OTHER]
    return endings, Counter(_reason(cells[row], states[row]) for row in others)


def _word(cell: str) -> str:
    """A cell in one spelling, in which 137.0 is 137."""
    return "" if is_blank(cell) else squash(trim(cell).removesuffix(".0"))


def _switch(cell: str) -> bool | None:
    try:
        value = parse(cell, Kind.SWITCH)
    except ValueError:
        return None
    return None if np.isnan(value) else bool(value)


def _oom_cells(table: Table, names: list[str], flags: Flags) -> list[str]:
    by_header = {header: read_column(table, header, None) for header in names}
    if len(by_header) > 1:  # so that 1.0 and True agree
        by_header = {header: list(map(_one_spelling, values)) for header, values in by_header.items()}
    return [cell or flags.constants.get(OOM, "") for cell in merge_columns(table, OOM, by_header)]


def _one_spelling(cell: str | None) -> str | None:
    switch = _switch(cell or "")
    return cell if switch is None else str(switch)


def _tracker_states(table: Table, headers: Headers) -> list[str]:
    """Each run's state in a column other than the oom one; empty where that has no state that we know."""
    header = next((header for header in headers.left_out if dotted(header) in _STATE_COLUMNS), None)
    cells = table.cells(header) if header else [""] * len(table.lines)
    known = {cell for cell in set(cells) if _word(cell) in (*_FINISHED, *_UNFINISHED, *_STILL_GOING)}
    return [cell if cell in known else "" for cell in cells]


def _require_switches(table: Table, cells: list[str], states: list[str]) -> None:
    parse_column(replace(table, columns={OOM: cells}), OOM, Kind.SWITCH)
    if "bad_switch" in table.log.counts:
        table.log.warn(
            "states", None, "for other words in the oom column, name those that mean out of memory with --failed"
        )
    blank = [row for row, cell in enumerate(cells) if not cell and not states[row]]
    log_rows(table, "empty_cell", dict.fromkeys(blank, f"{OOM} has no value"))


def _ending(cell: str, state: str, failed: set[str]) -> Ending:
    """How one run ended, from its oom cell, its tracker's state, and the words of --failed."""
    word, switch = _word(cell), _switch(cell)
    if word in failed:
        return Ending.OUT_OF_MEMORY
    is_column_of_successes = any(_switch(value) is False for value in failed)  # as with --failed false
    is_other_exit_code = bool(failed) and word == "1"
    if switch is True and not is_column_of_successes and not is_other_exit_code:
        return Ending.OUT_OF_MEMORY
    if state and _word(state) not in _FINISHED:
        return Ending.OTHER
    if not word:
        return Ending.FITTED if state else Ending.OTHER
    says_fitted = switch is is_column_of_successes or word in _WENT_WELL
    return Ending.FITTED if says_fitted else Ending.OTHER


def _reason(cell: str, state: str) -> str:
    says_nothing = not cell or _switch(cell) is False or _word(cell) in _WENT_WELL
    return state if state and says_nothing else cell


def read_peaks(table: Table, headers: Headers, fitted: Bools, unit: PeakUnit) -> Floats:
    """Read the peaks of the runs that fitted. That of any other is not used, whatever its cell holds."""
    kind, mib_per_unit = _UNITS[unit]
    rows = np.flatnonzero(fitted).tolist()
    names = headers.read[PEAK]
    completed = replace(table, columns={header: table.columns[header] for header in names}).select(rows)
    values = merge_columns(completed, PEAK, {header: read_column(completed, header, kind) for header in names})
    cells = completed.columns[names[0]]
    blank = [row for row, value in enumerate(values) if value is None and is_blank(cells[row])]
    messages = {row: f"{PEAK} {quote(cells[row])} has no value, but the run completed" for row in blank}
    log_rows(completed, "empty_cell", messages)
    peaks = np.full(len(fitted), np.nan)
    peaks[rows] = np.array(values, dtype=np.float64) * mib_per_unit
    return peaks


def check_sizes(table: Table, peak: Floats, capacity: Floats, given_limit: Floats, unit: PeakUnit) -> None:
    """Log the sizes that cannot be, which are mostly in the wrong unit."""

    def report(name: str, values: Floats, faulty: Bools, why: str) -> None:
        rows = np.flatnonzero(faulty).tolist()
        log_rows(table, "bad_number", {row: f"{name} '{values[row]:.15g}' {why}" for row in rows})

    too_small, too_large = capacity <= DEFAULT_MARGIN_MIB, capacity > _LARGEST_DEVICE_MIB
    is_sound = ~too_small & ~too_large
    report(CAPACITY, capacity, too_small, "is too small for a GPU; give MiB, not GiB, whatever --peak-unit is")
    report(CAPACITY, capacity, too_large, "is too large for a GPU; give MiB, whatever --peak-unit is")

    _, mib_per_unit = _UNITS[unit]
    as_typed = peak / mib_per_unit
    in_unit = "" if unit is PeakUnit.MiB else f"{unit} "
    too_low, too_high = is_sound & (peak < capacity / 200), is_sound & (peak > capacity)
    larger = "MiB" if unit is PeakUnit.bytes else "GiB"
    smaller = "MiB" if unit is PeakUnit.GiB else "bytes"
    fix = "if it is in {0}, pass --peak-unit {0}"
    report(PEAK, as_typed, too_low, f"{in_unit}is too small for a run; {fix.format(larger)}")
    report(PEAK, as_typed, too_high, f"{in_unit}is above the capacity, but the run fitted; {fix.format(smaller)}")

    report(MARGIN_LIMIT, given_limit, is_sound & (given_limit > capacity), "is above the capacity")
    is_a_margin = is_sound & (given_limit < capacity / 4)
    report(MARGIN_LIMIT, given_limit, is_a_margin, "should be the highest usable peak, in MiB")


def describe_left_out(reasons: Counter[str]) -> str:
    """Word the runs that say nothing about memory, from their counts by the file's word for them."""
    counts = listing(f"{count:,} {quote(word, 40)}" for word, count in sorted(reasons.items()))
    text = f"left out {plural(reasons.total(), 'run')} that neither finished nor ran out of memory: {counts}"
    if any(_word(word) not in _STILL_GOING for word in reasons):
        text += ". If a value of the oom column always means out of memory, name it with --failed"
    return text
