"""A lab's runs as one checked table, with advice on the columns that it lacks."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.csv_reader import read_any_table
from rlvrambench.files.reading import PathLike, is_folder, read_bytes, shown
from rlvrambench.files.table import Table
from rlvrambench.files.values import is_blank
from rlvrambench.lab.importing.columns import (
    NOT_THE_PEAK,
    OOM,
    PEAK,
    TORCH_COUNTER,
    Columns,
    Flags,
    Headers,
    column_of,
    dotted,
    is_known,
    is_other_key,
    key_ending_in,
    log_rows,
    looks_measured,
    shared_values,
    sort_headers,
)
from rlvrambench.lab.importing.configurations import ModelFinder, read_configurations, read_measurements, with_constant
from rlvrambench.lab.importing.outcomes import (
    NO_OUTCOME,
    Ending,
    announce_low_peaks,
    check_sizes,
    describe_left_out,
    read_endings,
    read_peaks,
)
from rlvrambench.lab.importing.records import read_folder
from rlvrambench.lab.verl.keys import KEYS
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, is_usual, plain_value
from rlvrambench.problems import Log, announce
from rlvrambench.states import Bools, Floats
from rlvrambench.submission.reading import LIMIT_MIB, name_of
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, IDENTIFYING, MARGIN_LIMIT, VARIANT, with_defaults
from rlvrambench.suite.queries import thresholds
from rlvrambench.text import listing, nearest, plural, printable, quote, snake

_SHARE = "vllm_gpu_memory_utilization"
_MOST_CANDIDATES = 3
_NO_GPU_SIZE = re.compile(r"cpu|host|percent")
# As MLflow, Weights & Biases, Comet, Neptune and ClearML name the readings that they take by themselves.
_SYSTEM_METRIC = re.compile(r"^[_:]?(system|sys|monitor)|gpu[._](process[._])?\d+[._]")
_LAST_SAMPLE = (
    "is a tracker's last sample of memory, which can be far below the peak. Measure that with rlvrambench record"
)

# Words in a header that suggest a column, the most telling first.
_CLUES = {
    PEAK: ("peak", "memory.*used", "used.*mem", "max.*mem|mem.*max", "vram", "mem"),
    OOM: ("oom|out.?of.?mem", "^stat(e|us)$", "stat(e|us)$", "outcome|result", "fail|crash|error|exit"),
    CAPACITY: ("capacity", "total.*mem|mem.*total", "(gpu|device|card).?(size|mem|gi?b|mi?b)", "vram"),
    "model_id": ("^model$", "model.?(name|path)", "checkpoint|model"),
    "gpu_count": ("gpus", "num.?gpu|n.?gpu|world.?size"),
    _SHARE: ("memory.?util", "vllm|share"),
    "actor_micro_batch": ("micro", "^mbs$|batch"),
    "max_prompt_length": ("prompt",),
    "max_response_length": ("response|completion|new.?tokens",),
}

NEEDED_BY_MOST = (
    "model_id",
    "gpu_count",
    _SHARE,
    "actor_micro_batch",
    "max_prompt_length",
    "max_response_length",
)
# Where a column is absent, predictors assume the measured recipe. In these it is far from VERL's defaults.
_MEASURED_RECIPE = {"algorithm": "GRPO", "lora_rank": 64, "rollout_tp_size": 1}


@dataclass(frozen=True)
class LabRuns:
    """The runs that fitted or ran out of memory, in the file's order.

    Attributes:
        configurations: Their configuration columns.
        other_keys: As text, their keys that may bear on memory and are in no configuration column.
        peaks: In MiB; NaN for a run that failed.
        failed: Whether each ran out of memory.
        measurements: What else was measured of them.
        table: Their cells, as typed.
        headers: What each of its columns holds.
        left_out: The other runs, counted by words that say why they were left out.
    """

    configurations: pd.DataFrame
    other_keys: dict[str, list[str]]
    peaks: Floats
    failed: Bools
    measurements: pd.DataFrame
    table: Table
    headers: Headers
    left_out: Counter[str]


def read_runs(path: PathLike, flags: Flags, models: ModelFinder) -> LabRuns:
    """Read a file of runs or a folder of records. Every problem is in the one error."""
    if is_folder(path):
        if flags.columns or flags.failed:
            raise RlvrambenchError("--column and --failed are for a CSV file; a folder of records needs neither")
        table, headers, left_out = read_folder(Path(path), models)
    else:
        table = _open(path, flags)
        headers, left_out = sort_headers(table, flags), Counter()
    # Among bundled runs, a blank GPU count would pass for 1.
    needed = list(dict.fromkeys([flags.hold_out or "gpu_count", CAPACITY]))
    _check_header(table, headers, flags, [*needed, PEAK, OOM])

    endings, other_endings = read_endings(table, headers, flags)
    if other_endings and not table.log.counts:  # otherwise the other rows' problems are wanted too
        table, endings = _leave_out_other_endings(table, endings, other_endings)
        left_out[NO_OUTCOME] = other_endings.total()
    failed = np.array([ending is Ending.OUT_OF_MEMORY for ending in endings], dtype=bool)
    fitted = np.array([ending is Ending.FITTED for ending in endings], dtype=bool)
    peaks = read_peaks(table, headers, fitted, flags.peak_unit)
    measurements = read_measurements(table, headers, flags)

    configurations, unshown = read_configurations(table, headers, flags, models)
    other_keys = _other_keys(table, headers, flags, unshown)
    for name in needed:
        _require_filled(table, headers, configurations, name)
    capacity, limit, share = configurations.reindex(columns=[CAPACITY, MARGIN_LIMIT, _SHARE]).to_numpy(float).T
    check_sizes(table, peaks, capacity, limit, flags.peak_unit)
    _raise_problems(table.log)
    announce_low_peaks(table, peaks, share * capacity)
    configurations[MARGIN_LIMIT] = thresholds(configurations)[0]
    return LabRuns(configurations, other_keys, peaks, failed, measurements, table, headers, left_out)


def _open(path: PathLike, flags: Flags) -> Table:
    if os.fspath(path).lower().endswith(".json"):
        raise RlvrambenchError(f"{shown(path)} is no CSV file; if it is a record, give the folder that holds it")
    named = {dotted(header) for header in flags.columns.values()}

    def recognises(cell: str) -> bool:
        return is_known(cell) or dotted(cell) in named

    log = Log(name_of(path))
    table = read_any_table(read_bytes(path, LIMIT_MIB), log, recognises)
    announce(*log.notices)
    log.warnings.clear()  # the rest are about what upstream would refuse in a submission
    if table is None:
        raise RlvrambenchError(str(log))
    return table


def _check_header(table: Table, headers: Headers, flags: Flags, needed: list[str]) -> None:
    log = table.log
    _require_columns(needed, headers, flags, log)
    if "missing_column" in log.counts:
        log.warn("columns", None, f"the file has the columns {listing(map(quote, table.columns))}")
        _raise_problems(log)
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


def _raise_problems(log: Log) -> None:
    if log.counts:
        raise RlvrambenchError(str(log))


def _other_keys(table: Table, headers: Headers, flags: Flags, unshown: Columns) -> dict[str, list[str]]:
    other_keys = {key: [as_text(value) for value in values] for key, values in unshown.items()}
    for key, names in headers.other_keys.items():
        rows = list(zip(*(table.columns[header] for header in names), strict=True))
        texts = {cells: "|".join(sorted(set(map(as_text, cells)) - {""})) for cells in set(rows)}
        other_keys[key] = [texts[cells] for cells in rows]
    for key in filter(is_other_key, flags.constants):
        stated = [text or None for text in other_keys.get(key, [""] * len(table.lines))]
        other_keys[key] = [text or "" for text in with_constant(table, key, stated, as_text(flags.constants[key]))]
    return dict(sorted(other_keys.items()))


def as_text(value: object) -> str:
    """A key's value in one spelling, in which 'True' is 'true' and '8.0' is '8'. A blank one is empty."""
    plain = None if is_blank(str(value)) else plain_value(value)
    return "" if plain is None else str(plain).lower().removesuffix(".0")


def _candidates(name: str, headers: Headers) -> list[str]:
    """The unread headers that are likeliest to hold one of our columns, the best first."""
    unread = [header for header in headers.left_out if classify(dotted(header)) is KeyClass.UNKNOWN]
    unread += [header for key, names in headers.other_keys.items() if key_ending_in(key) for header in names]
    unread = [header for header in unread if not TORCH_COUNTER.search(header)]
    if name == PEAK:
        unread = [header for header in unread if not _is_last_sample(header)]
    elif name in CONFIG_KINDS and name != CAPACITY:
        unread = [header for header in unread if not looks_measured(header)]
    found = [header for clue in _CLUES.get(name, ()) for header in unread if re.search(clue, dotted(header))]
    if near := nearest(name, unread, cutoff=0.8):
        found.insert(0, near)
    found = [header for header in found if not _NO_GPU_SIZE.search(dotted(header))]
    if name == CAPACITY:
        found = [header for header in found if not re.search("peak|util|used|alloc", dotted(header))]
    return list(dict.fromkeys(found))[:_MOST_CANDIDATES]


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


def _require_columns(needed: Collection[str], headers: Headers, flags: Flags, log: Log) -> None:
    """Log each needed column that neither the file nor a flag gives."""
    supplied = headers.supplied(flags)
    for name in needed:
        if name not in supplied:
            why_not = _why_not_the_peak(headers.left_out) if name == PEAK else ""
            log.add("missing_column", None, f"no column {name}: {_how_to_supply(name, headers)}{why_not}")
    for header in filter(_is_last_sample, headers.read.get(PEAK, [])):
        announce(f"unless you have replaced its values, {quote(header)} {_LAST_SAMPLE}")


def _why_not_the_peak(unread: list[str]) -> str:
    """Sentences on the columns that a user may take for the peak."""
    counters = [f". {quote(header)} {NOT_THE_PEAK}" for header in unread if TORCH_COUNTER.search(header)]
    samples = [
        f". {quote(header)} {_LAST_SAMPLE}"
        for header in unread
        if _is_last_sample(header) and "gpu" in dotted(header) and not _NO_GPU_SIZE.search(dotted(header))
    ]
    return "".join(counters[:1] + samples[:1])


def _check_spelling(headers: Headers, flags: Flags, log: Log) -> None:
    """Refuse a misspelt configuration column, since leaving it out would merge runs that differ in it."""
    absent = [name for name in CONFIG_KINDS if name not in {*headers.supplied(flags), VARIANT}]
    shortened = {header: key for key, names in headers.other_keys.items() for header in names if key_ending_in(key)}
    for header in (*headers.left_out, *shortened):
        near = None if looks_measured(header) else nearest(dotted(header), absent, cutoff=0.85)
        if near and near in IDENTIFYING and _is_misspelling(snake(dotted(header)), near):
            fix = f"Add {_column_flag(near, header)}, or give it a name less like that"
            log.add("unknown_column", None, f"{quote(header)} is not a column of ours. Did you mean {near}? {fix}")
        elif (key := key_ending_in(shortened.get(header, ""))) and KEYS[key].column in absent:
            announce(
                f"{quote(header)} is only part of a key, and was not read; to read it, add {_column_flag(key, header)}"
            )
        elif near:
            announce(f"{quote(header)} was left out; if it is {near}, add {_column_flag(near, header)}")


def _is_misspelling(theirs: str, ours: str) -> bool:
    """False if a word is replaced by an unrelated one, as 'steps' is in 'total_training_time'."""
    their_words, our_words = theirs.split("_"), ours.split("_")
    only_theirs = "".join(word for word in their_words if word not in our_words)
    only_ours = "".join(word for word in our_words if word not in their_words)
    is_shortened = only_ours.startswith(only_theirs) or only_theirs.startswith(only_ours)
    is_shuffled = sorted(only_theirs) == sorted(only_ours)
    return is_shortened or is_shuffled or SequenceMatcher(None, only_theirs, only_ours).ratio() >= 0.7


def announce_caveats(runs: LabRuns, flags: Flags) -> None:
    """Warn of the columns that were left out, that are lacking, or that no built-in predictor reads."""
    if runs.headers.left_out:
        names = listing(header.lower() for header in runs.headers.left_out)
        announce(f"left out these columns, which describe no configuration: {names}")
    _announce_lacking_columns(runs)
    if flags.hold_out is None or not KEYS.keys().isdisjoint(runs.headers.read):
        _announce_assumptions(runs.configurations)
    _announce_unusual_keys(runs)
    if count := len(runs.failed) - len(_blank_rows(runs.configurations, "actor_max_tokens_per_gpu")):
        announce(
            f"{plural(count, 'run')} batched dynamically. A predictor that knows only micro-batches is told "
            "how many sequences of full length fill the budget of tokens"
        )


def _announce_lacking_columns(runs: LabRuns) -> None:
    told = with_defaults(runs.configurations)
    for name in NEEDED_BY_MOST:
        if count := len(_blank_rows(told, name)):
            lack = f"{count:,} of {plural(len(told), 'run')} lack"
            announce(f"most predictors need {name}, which {lack}: {_how_to_supply(name, runs.headers)}")


def _announce_assumptions(configurations: pd.DataFrame) -> None:
    given = {*configurations.columns, *(["lora_rank"] if "adaptation" in configurations else [])}
    if assumed := [f"{name}={value}" for name, value in _MEASURED_RECIPE.items() if name not in given]:
        announce(
            f"predictors will assume {listing(assumed)}, as in the measured runs, though VERL's defaults differ. "
            "The file does not say; if it was otherwise, add --set for each"
        )


def _announce_unusual_keys(runs: LabRuns) -> None:
    unusual = [
        f"{key.removeprefix('actor_rollout_ref.')}={as_text(shared_values({key: value}).get(key)) or 'null'}"
        for key, texts in runs.other_keys.items()
        if key not in KEYS
        for value in sorted(set(texts) - {""})
        if not is_usual(key, value)
    ]
    if unusual:
        announce(f"no built-in predictor reads these keys, which may bear on memory: {listing(unusual)}")
