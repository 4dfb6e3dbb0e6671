"""A tracker's export or a spreadsheet as a lab's runs, with advice on the columns that it lacks."""

import os
import re
import shlex
from collections import Counter
from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.csv_reader import read_table
from rlvrambench.files.header import Wanted
from rlvrambench.files.reading import PathLike, read_bytes, shown
from rlvrambench.files.table import Table
from rlvrambench.files.values import Kind, is_blank
from rlvrambench.lab.importing.cells import Columns, log_rows, merge_columns, read_column, typed_column, with_constant
from rlvrambench.lab.importing.configurations import read_configurations
from rlvrambench.lab.importing.endings import (
    Ending,
    announce_low_peaks,
    describe_left_out,
    impossible_sizes,
    read_endings,
    read_peaks,
)
from rlvrambench.lab.importing.headers import (
    NOT_THE_PEAK,
    TORCH_COUNTER,
    Flags,
    Headers,
    column_of,
    dotted,
    is_known,
    is_other_key,
    key_ending_in,
    looks_measured,
    sort_headers,
)
from rlvrambench.lab.importing.models import ModelFinder
from rlvrambench.lab.importing.runs import (
    COMPLETED,
    MEAN_TOKENS,
    NO_OUTCOME,
    OOM,
    PEAK,
    PLACE,
    LabRuns,
    as_text,
    keys_cell,
)
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.launch import Launch
from rlvrambench.lab.verl.privacy import shareable
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, plain_value
from rlvrambench.problems import ProblemLog, announce
from rlvrambench.submission.reading import LIMIT_MIB, name_of
from rlvrambench.suite.columns import (
    CAPACITY,
    CONFIG_KINDS,
    IDENTIFYING,
    MARGIN_LIMIT,
    NEEDED_BY_MOST,
    VARIANT,
    VERL_KEYS,
    with_defaults,
)
from rlvrambench.suite.queries import thresholds
from rlvrambench.text import listing, nearest, plural, printable, quote, snake

_SHARE = "vllm_gpu_memory_utilization"
_MOST_CANDIDATES = 3
# As MLflow, Weights & Biases, Comet, Neptune and ClearML name the readings that they take by themselves.
_SYSTEM_METRIC = re.compile(r"^[_:]?(system|sys|monitor)|gpu[._](process[._])?\d+[._]")
_LAST_SAMPLE = (
    "is a tracker's last sample of memory, which can be far below the peak. Measure that with rlvrambench record"
)
# Trackers name these three quite otherwise than we do. Any other column is guessed at by its spelling.
_CLUES = {
    PEAK: r"^(?!.*(cpu|host|percent)).*(peak|vram|used.*mem|mem.*used|max.*mem|mem.*max)",
    OOM: r"oom|out.?of.?mem|stat(e|us)$|outcome|fail|crash|error|exit",
    CAPACITY: r"^(?!.*(cpu|host|peak)).*(capacity|total.*mem|mem.*total|(gpu|device|card).?size)",
}
# Where a column is absent, predictors assume the measured recipe. In these it is far from VERL's defaults.
_MEASURED_RECIPE = {"algorithm": "GRPO", "lora_rank": 64, "rollout_tp_size": 1}


def read_export(path: PathLike, flags: Flags, models: ModelFinder) -> LabRuns:
    """Read a CSV file of runs, announcing all that is left out or assumed. Every problem is in the one error."""
    table = _open(path, flags)
    headers, left_out = sort_headers(table, flags), Counter[str]()
    needed = list(dict.fromkeys([flags.hold_out or "gpu_count", CAPACITY]))  # a blank GPU count would pass for 1
    _check_header(table, headers, flags, [*needed, PEAK, OOM])

    endings, other_endings = read_endings(table, headers, flags)
    if other_endings and not table.log.counts:  # otherwise the other rows' problems are wanted too
        table, endings = _leave_out_other_endings(table, endings, other_endings)
        left_out[NO_OUTCOME] = other_endings.total()
    results = _results(table, headers, flags, endings)
    configurations, unshown = read_configurations(table, headers, flags, models)
    other_keys = _other_keys(table, headers, flags, unshown)
    for name in needed:
        _require_filled(table, headers, configurations, name)
    peaks = results[PEAK].to_numpy()
    log_rows(table, "bad_number", impossible_sizes(configurations, peaks, flags.peak_unit))
    _raise_problems(table.log)

    announce_low_peaks(table, peaks, configurations.reindex(columns=[CAPACITY, _SHARE]).to_numpy(float).prod(axis=1))
    _announce_gaps(configurations, headers, flags)
    configurations[MARGIN_LIMIT] = thresholds(configurations)[0]
    algorithms = configurations.get("algorithm", [""] * len(configurations))
    cell_of = cache(lambda algorithm, items: keys_cell(_worth_keeping(dict(items), algorithm)))
    configurations[VERL_KEYS] = list(map(cell_of, algorithms, (tuple(values.items()) for values in other_keys)))
    unread = pd.DataFrame({header: table.cells(header) for header in headers.left_out})
    return LabRuns(configurations, other_keys, results, left_out, unread)


def _results(table: Table, headers: Headers, flags: Flags, endings: list[Ending]) -> pd.DataFrame:
    has_peak = np.array([ending in (Ending.FITTED, Ending.PAST_LIMIT) for ending in endings], dtype=bool)
    results = {
        OOM: [ending is Ending.OUT_OF_MEMORY for ending in endings],
        COMPLETED: [ending is Ending.FITTED for ending in endings],
        PEAK: read_peaks(table, headers, has_peak, flags.peak_unit),
        PLACE: list(map(table.log.place, table.lines)),
    }
    means = {header: read_column(table, header, Kind.NUMBER) for header in headers.read.get(MEAN_TOKENS, [])}
    if not means and MEAN_TOKENS not in flags.constants:
        return pd.DataFrame(results)
    values = with_constant(
        table, MEAN_TOKENS, merge_columns(table, MEAN_TOKENS, means), flags.constants.get(MEAN_TOKENS)
    )
    return pd.DataFrame(results | {MEAN_TOKENS: typed_column(MEAN_TOKENS, values)})


def _open(path: PathLike, flags: Flags) -> Table:
    if os.fspath(path).lower().endswith(".json"):
        raise RlvrambenchError(f"{shown(path)} is no CSV file; if it is a record, give the folder that holds it")
    named = {dotted(header) for header in flags.columns.values()}

    def recognises(cell: str) -> bool:
        return is_known(cell) or dotted(cell) in named

    log = ProblemLog(name_of(path))
    table = read_table(read_bytes(path, LIMIT_MIB), log, Wanted(recognises=recognises))
    if table is None:
        raise RlvrambenchError(str(log))
    table.warn_of_joined_lines()
    return table


def _check_header(table: Table, headers: Headers, flags: Flags, needed: list[str]) -> None:
    log = table.log
    for name in (name for name in needed if name not in headers.supplied(flags)):
        why_not = _why_not_the_peak(headers.left_out) if name == PEAK else ""
        log.add("missing_column", None, f"no column {name}: {_how_to_supply(name, headers)}{why_not}")
    if "missing_column" in log.counts:
        raise RlvrambenchError(f"{log}\nThe file has the columns {listing(map(quote, table.columns))}")
    for header in filter(_is_last_sample, headers.read[PEAK]):
        announce(f"unless you have replaced its values, {quote(header)} {_LAST_SAMPLE}")
    _check_spelling(headers, flags, log)
    if not table.lines:
        if not log.counts:
            log.add("empty_file", None, "there are no runs under the header")
        _raise_problems(log)


def _leave_out_other_endings(table: Table, endings: list[Ending], reasons: Counter[str]) -> tuple[Table, list[Ending]]:
    rows = [row for row, ending in enumerate(endings) if ending is not Ending.OTHER]
    if not rows:
        raise RlvrambenchError(f"no run is left: {describe_left_out(reasons)}")
    announce(describe_left_out(reasons))
    return table.select(rows), [endings[row] for row in rows]


def _require_filled(table: Table, headers: Headers, configurations: pd.DataFrame, name: str) -> None:
    """Log the runs without a value, except those whose cell has been reported as bad."""
    lacking = _blank_rows(configurations, name)
    if table.log.counts:
        names = [header for held in headers.read if column_of(held) == name for header in headers.read[held]]
        lacking = [row for row in lacking if all(is_blank(table.columns[header][row]) for header in names)]
    log_rows(table, "empty_cell", dict.fromkeys(lacking, f"{name} has no value; --set {name}=VALUE would fill it"))


def _blank_rows(configurations: pd.DataFrame, name: str) -> list[int]:
    """The rows without a value in a column; all of them, if it is absent."""
    values = configurations[name].tolist() if name in configurations else [None] * len(configurations)
    return [row for row, value in enumerate(values) if pd.isna(value) or value == ""]


def _raise_problems(log: ProblemLog) -> None:
    if log.counts:
        hint = "\nIf a value of the oom column means out of GPU memory, name it with --failed VALUE"
        raise RlvrambenchError(str(log) + (hint if "bad_switch" in log.counts else ""))


def _other_keys(table: Table, headers: Headers, flags: Flags, unshown: Columns) -> list[dict[str, Any]]:
    """For each run, the keys that may bear on memory and enter no column, with only such text as may be shared."""
    texts = {key: [as_text(value) for value in values] for key, values in unshown.items()}
    for key, names in headers.other_keys.items():
        rows = list(zip(*(table.columns[header] for header in names), strict=True))
        joined = {cells: "|".join(sorted(set(map(as_text, cells)) - {""})) for cells in set(rows)}
        texts[key] = [joined[cells] for cells in rows]
    for key in filter(is_other_key, flags.constants):
        stated = [text or None for text in texts.get(key, [""] * len(table.lines))]
        texts[key] = with_constant(table, key, stated, as_text(flags.constants[key]))

    @cache  # most runs have the same other keys
    def shared(*cells: str) -> dict[str, Any]:
        return shareable({key: plain_value(text) for key, text in zip(texts, cells, strict=True) if text})

    return [shared(*(column[row] for column in texts.values())) for row in range(len(table.lines))]


def _worth_keeping(values: dict[str, Any], algorithm: str) -> dict[str, Any]:
    """Of a run's other keys, those that `advise` reads or that may have changed its memory."""
    launch = Launch(values | {keys.ALGORITHM: "gae" if algorithm == "PPO" else "grpo"})
    kept = launch.departures | {key: value for key, value in values.items() if key in keys.ALWAYS_KEPT}
    return {key: value for key, value in kept.items() if key not in keys.KEYS}


def _candidates(name: str, headers: Headers) -> list[str]:
    """The unread headers that are likeliest to hold one of our columns, the best first."""
    unread = [header for header in headers.left_out if classify(dotted(header)) is KeyClass.UNKNOWN]
    unread += [header for key, names in headers.other_keys.items() if key_ending_in(key) for header in names]
    by_name = {
        dotted(header): header for header in unread if not (TORCH_COUNTER.search(header) or _is_last_sample(header))
    }
    by_clue = [known for known in by_name if name in _CLUES and re.search(_CLUES[name], known)]
    found = dict.fromkeys([*by_clue, *get_close_matches(name, by_name, cutoff=0.75 if name in _CLUES else 0.5)])
    return [by_name[known] for known in found][:_MOST_CANDIDATES]


def _is_last_sample(header: str) -> bool:
    """Whether a column is a reading of memory that a tracker sampled through the run, and exports the last of."""
    name = dotted(header)
    is_sampled = looks_measured(header) or _SYSTEM_METRIC.search(name)
    return bool(is_sampled and re.search("mem|vram", name) and not re.search("peak|max", name))


def _column_flag(name: str, header: str) -> str:
    """A --column flag, ready to paste into a shell."""
    return f"--column {shlex.quote(printable(f'{name}={header}'))}"


def _how_to_supply(name: str, headers: Headers) -> str:
    """Word the flags that would supply a column."""
    best, *others = _candidates(name, headers) or ["NAME"]
    advice = f"add {_column_flag(name, best)}"
    if others:
        advice += f" (or, in its place, {listing(map(quote, others))})"
    if name == PEAK:
        return f"{advice}, with --peak-unit if it is not in MiB"
    if name == OOM:
        return f"{advice}, with --failed VALUE for each value there that means out of memory"
    example = " (an 80 GB A100 has 81920)" if name == CAPACITY else ""
    return f"{advice}, or --set {name}=VALUE{example}"


def _why_not_the_peak(unread: list[str]) -> str:
    """Sentences on the columns that a user may take for the peak."""
    counters = [f". {quote(header)} {NOT_THE_PEAK}" for header in unread if TORCH_COUNTER.search(header)]
    samples = [
        f". {quote(header)} {_LAST_SAMPLE}" for header in filter(_is_last_sample, unread) if "gpu" in dotted(header)
    ]
    return "".join(counters[:1] + samples[:1])


def _check_spelling(headers: Headers, flags: Flags, log: ProblemLog) -> None:
    """Refuse a misspelt configuration column, since leaving it out would merge runs that differ in it."""
    absent = [name for name in CONFIG_KINDS if name not in {*headers.supplied(flags), VARIANT}]
    shortened = {header: key for key, names in headers.other_keys.items() for header in names if key_ending_in(key)}
    for header in (*headers.left_out, *shortened):
        near = None if looks_measured(header) else nearest(dotted(header), absent, cutoff=0.85)
        if near and near in IDENTIFYING and _is_misspelling(snake(dotted(header)), near):
            fix = f"Add {_column_flag(near, header)}, or give it a name less like that"
            log.add("unknown_column", None, f"{quote(header)} is not a column of ours. Did you mean {near}? {fix}")
        elif (key := key_ending_in(shortened.get(header, ""))) and keys.KEYS[key].column in absent:
            announce(
                f"{quote(header)} is only part of a key, and was not read; to read it, add {_column_flag(key, header)}"
            )
        elif near:
            announce(f"{quote(header)} was left out; if it is {near}, add {_column_flag(near, header)}")


def _is_misspelling(theirs: str, ours: str) -> bool:
    """False if a word is like none of ours, as 'time' is in 'total_training_time'."""
    words = [*ours.split("_"), ours.replace("_", "")]
    return all(word in words[-1] or get_close_matches(word, words, cutoff=0.7) for word in theirs.split("_"))


def _announce_gaps(configurations: pd.DataFrame, headers: Headers, flags: Flags) -> None:
    """Warn of the columns that were left out, and of those that are lacking."""
    if headers.left_out:
        names = listing(header.lower() for header in headers.left_out)
        announce(f"left out these columns, which describe no configuration: {names}")
    told = with_defaults(configurations)
    for name in NEEDED_BY_MOST:
        if count := len(_blank_rows(told, name)):
            lack = f"{count:,} of {plural(len(told), 'run')} lack"
            announce(f"most predictors need {name}, which {lack}: {_how_to_supply(name, headers)}")
    given = {*configurations.columns, *(["lora_rank"] if "adaptation" in configurations else [])}
    assumed = [f"{name}={value}" for name, value in _MEASURED_RECIPE.items() if name not in given]
    if assumed and (flags.hold_out is None or not keys.KEYS.keys().isdisjoint(headers.read)):
        announce(
            f"predictors will assume {listing(assumed)}, as in the measured runs, though VERL's defaults differ. "
            "The file does not say; if it was otherwise, add --set for each"
        )
