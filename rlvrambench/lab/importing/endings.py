"""How each run of a file ended, and its peak."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache

import numpy as np
import pandas as pd

from rlvrambench.files.reading import MIB
from rlvrambench.files.table import Table, trim
from rlvrambench.files.values import Kind, is_blank, parse, parse_column
from rlvrambench.lab.importing.cells import log_rows, merge_columns, read_column
from rlvrambench.lab.importing.headers import Flags, Headers, PeakUnit, dotted
from rlvrambench.lab.importing.runs import NO_OUTCOME, OOM, PEAK
from rlvrambench.lab.verl import keys
from rlvrambench.problems import ProblemLog, announce
from rlvrambench.states import DEFAULT_MARGIN_MIB, MIB_PER_GIB, Bools, Floats, margin_limit
from rlvrambench.suite.columns import CAPACITY, MARGIN_LIMIT
from rlvrambench.text import listing, plural, quote, squash

# The states that trackers and schedulers give a run. None of them says that it ran out of GPU memory.
_FINISHED = ("finished", "completed", "complete")
_WENT_WELL = (*_FINISHED, "succeeded", "success", "done", "ok")
_CRASHED = ("crashed", "fail", "failed", "error")
_STOPPED = ("killed", "cancelled", "canceled", "pruned", "preempted", "timeout", "stopped")
_STILL_GOING = ("running", "pending", "scheduled", "queued", "waiting", "preempting")
# Beside an oom column, these states leave that column to decide. '0' is an exit code, and 'CD' is Slurm's COMPLETED.
_NO_OBJECTION = {*_WENT_WELL, "", "0", "cd", "passed", "successful"} - set(_FINISHED)
_MLFLOW_FINISHED = "FINISHED"  # MLflow closes a crashed VERL run so too
_HOST_MEMORY = ("137", "-9", "0:125", "OUT_OF_MEMORY")

_STATE_COLUMN = re.compile(
    r"(slurm|sacct|job|run|process|final)*(state|status|(derived)?exit(code|status|value)?|return(code|status)|retcode|rc)"
)
# Under such a name, 1 is one kind of failure among many, and does not mean "true".
_NO_SWITCH = re.compile(r"(?!.*(oom|mem))(.*(exit|code|stat(e|us)|signal|errno)|(rc|ret|return)$)")
_STEP_COLUMN = re.compile(r"(trainer|train|training)?(global|last|final)?step|steps(done|completed|reached)?")
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:[.,:]0)?")  # Slurm writes an exit code of 1 as 1:0

_UNITS = {
    PeakUnit.MiB: (Kind.MEASURED_MIB, 1),
    PeakUnit.GiB: (Kind.GIB, MIB_PER_GIB),
    PeakUnit.bytes: (Kind.COUNT, 1 / MIB),
}
_LARGEST_DEVICE_MIB = 2**21
_SHORT = "short of its steps"


class Ending(Enum):
    """What a run says about memory."""

    FITTED = auto()
    OUT_OF_MEMORY = auto()
    PAST_LIMIT = auto()  # it was stopped or is still going, and its peak has passed the margin limit
    OTHER = auto()  # it ended for another reason, or is still going


def read_endings(table: Table, headers: Headers, flags: Flags) -> tuple[list[Ending], Counter[str]]:
    """How each run ended, and a count of the OTHER runs by the file's word for them."""
    cells, states = _oom_cells(table, headers, flags), _states(table, headers)
    if flags.failed:
        _check_failed_values(flags.failed, cells)
    else:
        _require_switches_or_states(table, headers, cells, states)
    failed = {_word(value) for value in flags.failed}
    pairs = list(zip(cells, states, strict=True))
    decided = {pair: _ending(*pair, failed) for pair in set(pairs)}
    endings, reasons = [decided[pair] for pair in pairs], Counter[str]()
    short, past_limit = _stopped_short(table, headers, flags), _peaked_past_limit(table, headers, flags)
    for row, ending in enumerate(endings):
        if ending is Ending.OUT_OF_MEMORY or (ending is Ending.FITTED and not short[row]):
            continue
        reason = _SHORT if ending is Ending.FITTED else _reason(*pairs[row])
        # A crash past the limit may have been for lack of memory, and a label is never guessed.
        was_stopped = ending is Ending.FITTED or _word(reason).startswith((*_STOPPED, *_STILL_GOING))
        endings[row] = Ending.PAST_LIMIT if was_stopped and past_limit[row] else Ending.OTHER
        reasons[reason] += endings[row] is Ending.OTHER
    return endings, +reasons


def _largest(table: Table, names: Iterable[str], kind: Kind, constant: str | None = None) -> Floats:
    """For each run, the largest number in some columns, or else the constant. A bad cell is reported elsewhere."""
    quiet = replace(table, log=ProblemLog(""))
    columns = [np.full(len(table.lines), np.nan), *(parse_column(quiet, name, kind) for name in names)]
    values = np.fmax.reduce(columns)
    return np.where(np.isnan(values), parse(constant or "", kind), values)


def _value_of(table: Table, headers: Headers, flags: Flags, *names: str) -> Floats:
    """The values of one of our columns, which may go by several names."""
    constant = next(filter(None, map(flags.constants.get, names)), None)
    return _largest(table, [one for name in names for one in headers.read.get(name, [])], Kind.MEASURED_MIB, constant)


def _stopped_short(table: Table, headers: Headers, flags: Flags) -> Bools:
    """The runs that did not reach the steps that were asked for, or the one at which the actor is first updated."""

    def unread(is_named: Callable[[str], object]) -> Floats:
        return _largest(table, [header for header in headers.left_out if is_named(dotted(header))], Kind.COUNT)

    asked = _value_of(table, headers, flags, "total_training_steps", keys.STEPS)
    reached = unread(lambda name: _STEP_COLUMN.fullmatch(squash(name)))
    reached = asked if np.isnan(reached).all() else np.nan_to_num(reached)  # beside others, a blank is no step at all
    return (reached < asked) | (reached < unread(lambda name: name == keys.WARMUP))


def _peaked_past_limit(table: Table, headers: Headers, flags: Flags) -> Bools:
    kind, mib_per_unit = _UNITS[flags.peak_unit]
    peak, capacity = (
        _largest(table, headers.read[PEAK], kind) * mib_per_unit,
        _value_of(table, headers, flags, CAPACITY),
    )
    limit = _value_of(table, headers, flags, MARGIN_LIMIT)
    return (peak > np.where(np.isnan(limit), margin_limit(capacity), limit)) & (peak <= capacity)


def _oom_cells(table: Table, headers: Headers, flags: Flags) -> list[str]:
    """Each run's oom cell, with the value of --set where the cell says nothing."""
    by_header = {header: read_column(table, header, None) for header in headers.read.get(OOM, [])}
    if len(by_header) > 1:  # so that 1.0 and True agree
        by_header = {header: [cell and _one_spelling(cell) for cell in cells] for header, cells in by_header.items()}
    cells = [cell or "" for cell in merge_columns(table, OOM, by_header)]
    return [flags.constants.get(OOM, cell) if cell in ("", _MLFLOW_FINISHED) else cell for cell in cells]


def _states(table: Table, headers: Headers) -> list[str]:
    """Each run's worst state in the file's other columns of states and exit codes; empty if they say nothing."""
    states = [""] * len(table.lines)
    for header in (header for header in headers.left_out if _STATE_COLUMN.fullmatch(squash(dotted(header)))):
        cells = [cell or "" for cell in read_column(table, header, None)]
        deciding = {cell for cell in set(cells) if _word(cell) not in _NO_OBJECTION}
        for row, cell in enumerate(cells):
            if cell in deciding and (_word(cell) not in _FINISHED or states[row] in ("", _MLFLOW_FINISHED)):
                states[row] = cell
    return states


def _check_failed_values(failed: tuple[str, ...], cells: list[str]) -> None:
    words = {_word(cell) for cell in set(cells)}
    if unused := [value for value in failed if _word(value) not in words]:
        found = listing(map(quote, sorted(set(cells))))
        announce(f"--failed {listing(map(quote, unused))} matches no run; the oom column has {found}")
    if doubtful := [value for value in failed if value in _HOST_MEMORY and value not in unused]:
        announce(
            f"--failed {listing(doubtful)} was followed, but that usually means that the host's memory ran out. "
            "Only a run that ran out of GPU memory is a memory_failure"
        )


def _require_switches_or_states(table: Table, headers: Headers, cells: list[str], states: list[str]) -> None:
    """Log the oom cells that have no clear meaning without --failed."""
    words = {cell: _word(cell) for cell in set(cells)}
    if any(_NO_SWITCH.match(dotted(header)) for header in headers.read.get(OOM, [])):
        codes = {cell for cell, word in words.items() if word != "0" and _WHOLE_NUMBER.fullmatch(word)}
        why = "is a status or an exit code, which does not say why the run failed"
        log_rows(table, "bad_switch", {row: f"{quote(cell)} {why}" for row, cell in enumerate(cells) if cell in codes})
    has_states = any(word in (*_FINISHED, *_CRASHED, *_STOPPED, *_STILL_GOING) for word in words.values())
    if not has_states and "bad_switch" not in table.log.counts:
        parse_column(replace(table, columns={OOM: list(map(_one_spelling, cells))}), OOM, Kind.SWITCH)
        blank = [row for row, cell in enumerate(cells) if not cell and not states[row]]
        log_rows(table, "empty_cell", dict.fromkeys(blank, f"{OOM} has no value"))


def _ending(cell: str, state: str, failed: set[str]) -> Ending:
    """How one run ended, from its oom cell, its state, and the words of --failed."""
    word, switch = _word(cell), _switch(cell)
    if word in failed:
        return Ending.OUT_OF_MEMORY
    true_means_fitted = any(_switch(value) is False for value in failed)  # as with --failed false
    is_other_exit_code = bool(failed) and word == "1"
    if switch is True and not true_means_fitted and not is_other_exit_code:
        return Ending.OUT_OF_MEMORY
    if state and _word(state) not in _FINISHED:
        return Ending.OTHER
    if cell in ("", _MLFLOW_FINISHED):
        fitted = state not in ("", _MLFLOW_FINISHED)
    else:
        fitted = switch is true_means_fitted or word in _WENT_WELL
    return Ending.FITTED if fitted else Ending.OTHER


def _reason(cell: str, state: str) -> str:
    says_nothing = not cell or _switch(cell) is False or _word(cell) in _WENT_WELL
    return state if state and says_nothing else cell


def _word(cell: str) -> str:
    """A cell in one spelling, in which 137.0 is 137, and -9 is not 9."""
    if number := _WHOLE_NUMBER.fullmatch(trim(cell).replace("\N{MINUS SIGN}", "-")):
        return str(int(number[1]))
    if is_blank(cell):
        return ""
    return squash(cell) if any(map(str.isalpha, cell)) else trim(cell)


def _switch(cell: str) -> bool | None:
    try:
        value = parse(_word(cell), Kind.SWITCH)
    except ValueError:
        return None
    return None if np.isnan(value) else bool(value)


@lru_cache(maxsize=256)
def _one_spelling(cell: str) -> str:
    switch = _switch(cell)
    return cell if switch is None else str(switch)


def describe_left_out(reasons: Counter[str]) -> str:
    """Word the runs that say nothing about memory, from their counts by the file's word for them."""
    counts = listing(f"{count:,} {quote(word, 40)}" for word, count in sorted(reasons.items()))
    sentences = [f"left out {plural(reasons.total(), 'run')} {NO_OUTCOME}: {counts}"]
    if _MLFLOW_FINISHED in reasons:
        sentences.append(f"MLflow marks a crashed run as {_MLFLOW_FINISHED} too; if those did fit, add --set oom=false")
    if any(_word(word) not in (*_STILL_GOING, *_FINISHED) for word in reasons.keys() - {_SHORT}):
        sentences.append("If a value of the oom column always means out of GPU memory, name it with --failed")
    return ". ".join(sentences)


def read_peaks(table: Table, headers: Headers, has_peak: Bools, unit: PeakUnit) -> Floats:
    """Read the peaks of some runs. That of any other is not used, whatever its cell holds."""
    kind, mib_per_unit = _UNITS[unit]
    rows = np.flatnonzero(has_peak).tolist()
    names = headers.read[PEAK]
    completed = replace(table, columns={header: table.columns[header] for header in names}).select(rows)
    values = merge_columns(completed, PEAK, {header: read_column(completed, header, kind) for header in names})
    cells = completed.columns[names[0]]
    blank = [row for row, value in enumerate(values) if value is None and is_blank(cells[row])]
    messages = {row: f"{PEAK} {quote(cells[row])} has no value, but the run completed" for row in blank}
    log_rows(completed, "empty_cell", messages)
    peaks = np.full(len(has_peak), np.nan)
    peaks[rows] = np.array(values, dtype=np.float64) * mib_per_unit
    return peaks


def impossible_sizes(configurations: pd.DataFrame, peak: Floats, unit: PeakUnit = PeakUnit.MiB) -> dict[int, str]:
    """By row, a message on a size that cannot be. Most of those are in the wrong unit."""
    capacity, limit = configurations.reindex(columns=[CAPACITY, MARGIN_LIMIT]).to_numpy(float).T
    as_typed, in_unit = peak / _UNITS[unit][1], "" if unit is PeakUnit.MiB else f"{unit} "
    larger, smaller = "MiB" if unit is PeakUnit.bytes else "GiB", "MiB" if unit is PeakUnit.GiB else "bytes"
    fix = "if it is in {0}, pass --peak-unit {0}".format
    checks = [
        (
            CAPACITY,
            capacity,
            capacity <= DEFAULT_MARGIN_MIB,
            "is too small for a GPU; give MiB, not GiB, whatever --peak-unit is",
        ),
        (
            CAPACITY,
            capacity,
            capacity > _LARGEST_DEVICE_MIB,
            "is too large for a GPU; give MiB, whatever --peak-unit is",
        ),
        (PEAK, as_typed, peak < capacity / 200, f"{in_unit}is too small for a run; {fix(larger)}"),
        (PEAK, as_typed, peak > capacity, f"{in_unit}is above the capacity, but the run fitted; {fix(smaller)}"),
        (MARGIN_LIMIT, limit, limit > capacity, "is above the capacity"),
        (MARGIN_LIMIT, limit, limit < capacity / 4, "should be the highest usable peak, in MiB"),
    ]
    messages: dict[int, str] = {}
    for name, values, is_impossible, why in checks:
        for row in np.flatnonzero(is_impossible).tolist():
            messages.setdefault(row, f"{name} '{values[row]:.15g}' {why}")
    return dict(sorted(messages.items()))


def announce_low_peaks(table: Table, peak: Floats, vllm_mib: Floats) -> None:
    """Warn of peaks below what vLLM alone was told to take. No bundled run peaked below 1.07 times that."""
    low = np.flatnonzero(peak < vllm_mib).tolist()
    if low:
        cases = listing(
            f"{table.log.place(table.lines[row])} ({peak[row]:,.0f} against {vllm_mib[row]:,.0f} MiB)" for row in low
        )
        announce(
            f"{plural(len(low), 'run')} peaked below vLLM's share of the GPU: {cases}. Such a figure is usually a "
            "last sample, or in another unit, and makes the run look safe. It was taken as it is"
        )
