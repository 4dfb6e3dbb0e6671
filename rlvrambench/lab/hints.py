"""Say which flag would supply a column that a file of runs lacks."""

import re
import shlex
from collections.abc import Collection
from difflib import SequenceMatcher

from rlvrambench.lab.flags import NOT_THE_PEAK, TORCH_COUNTER, Flags
from rlvrambench.lab.headers import OOM, PEAK, dotted, looks_measured, shortened_key
from rlvrambench.lab.layout import Layout
from rlvrambench.problems import Log, announce
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, IDENTIFYING, VARIANT
from rlvrambench.text import listing, nearest, printable, quote, snake
from rlvrambench.verl.keys import KEYS
from rlvrambench.verl.unmodelled import Bearing, classify

_MOST_CANDIDATES = 3
_NO_GPU_SIZE = re.compile(r"cpu|host|percent")

# Words in a header that suggest a column, the most telling first.
_CLUES = {
    PEAK: ("peak", "memory.*used", "used.*mem", "max.*mem|mem.*max", "vram", "mem"),
    OOM: ("oom|out.?of.?mem", "^stat(e|us)$", "stat(e|us)$", "outcome|result", "fail|crash|error|exit"),
    CAPACITY: ("capacity", "total.*mem|mem.*total", "(gpu|device|card).?(size|mem|gi?b|mi?b)", "vram"),
    "model_id": ("^model$", "model.?(name|path)", "checkpoint|model"),
    "gpu_count": ("gpus", "num.?gpu|n.?gpu|world.?size"),
    "vllm_gpu_memory_utilization": ("memory.?util", "vllm|share"),
    "actor_micro_batch": ("micro", "^mbs$|batch"),
    "max_prompt_length": ("prompt",),
    "max_response_length": ("response|completion|new.?tokens",),
}


def candidates(name: str, layout: Layout) -> list[str]:
    """The unread headers that are likeliest to hold one of our columns, the best first."""
    not_verls = [header for header in layout.left_out if classify(dotted(header)) is Bearing.UNKNOWN]
    unread = [header for header in not_verls if not TORCH_COUNTER.search(header)]
    unread += [header for key, headers in layout.other_keys.items() if shortened_key(key) for header in headers]
    if name in CONFIG_KINDS and name != CAPACITY:
        unread = [header for header in unread if not looks_measured(header)]
    found = [header for clue in _CLUES.get(name, ()) for header in unread if re.search(clue, dotted(header))]
    if near := nearest(name, unread, cutoff=0.8):
        found.insert(0, near)
    found = [header for header in found if not _NO_GPU_SIZE.search(dotted(header))]
    if name == CAPACITY:
        found = [header for header in found if not re.search("peak|util|used|alloc", dotted(header))]
    return list(dict.fromkeys(found))[:_MOST_CANDIDATES]


def column_flag(name: str, header: str) -> str:
    """A --column flag, ready to paste into a shell."""
    return f"--column {shlex.quote(printable(f'{name}={header}'))}"


def how_to_supply(name: str, layout: Layout) -> str:
    """Word the flags that would supply a column.

    Args:
        name: One of our columns.
        layout: The file's columns.

    Returns:
        A phrase that starts with 'add'.
    """
    best, *others = candidates(name, layout) or ["NAME"]
    advice = f"add {column_flag(name, best)}"
    if others:
        advice += f" (or, in its place, {listing(map(quote, others))})"
    if name == PEAK:
        return f"{advice}, with --peak-unit if it is not in MiB"
    if name == OOM:
        return f"{advice}, with --failed VALUE for each value there that means out of memory"
    example = " (an 80 GB A100 has 81920)" if name == CAPACITY else ""
    return f"{advice}, or --set {name}=VALUE{example}"


def require_columns(needed: Collection[str], layout: Layout, flags: Flags, log: Log) -> None:
    """Log each needed column that neither the file nor a flag gives.

    Args:
        needed: Our columns.
        layout: The file's columns.
        flags: The flags.
        log: Gains a problem for each.
    """
    supplied = layout.supplied(flags)
    counters = [header for header in layout.left_out if TORCH_COUNTER.search(header)]
    for name in needed:
        if name not in supplied:
            why_not = f". {quote(counters[0])} {NOT_THE_PEAK}" if name == PEAK and counters else ""
            log.add("missing_column", None, f"no column {name}: {how_to_supply(name, layout)}{why_not}")


def check_spelling(layout: Layout, flags: Flags, log: Log) -> None:
    """Refuse a misspelt configuration column, since leaving it out would merge runs that differ in it.

    Args:
        layout: The file's columns.
        flags: The flags.
        log: Gains a problem for each. A column that is merely alike gets a warning.
    """
    absent = [name for name in CONFIG_KINDS if name not in {*layout.supplied(flags), VARIANT}]
    shortened = {header: key for key, headers in layout.other_keys.items() for header in headers if shortened_key(key)}
    for header in (*layout.left_out, *shortened):
        near = None if looks_measured(header) else nearest(dotted(header), absent, cutoff=0.85)
        if near and near in IDENTIFYING and _is_misspelling(snake(dotted(header)), near):
            fix = f"Add {column_flag(near, header)}, or give it a name less like that"
            log.add("unknown_column", None, f"{quote(header)} is not a setting. Did you mean {near}? {fix}")
        elif (key := shortened_key(shortened.get(header, ""))) and KEYS[key].column in absent:
            announce(
                f"{quote(header)} is only part of a key, and was not read; to read it, add {column_flag(key, header)}"
            )
        elif near:
            announce(f"{quote(header)} was left out; if it is {near}, add {column_flag(near, header)}")


def _is_misspelling(theirs: str, ours: str) -> bool:
    """False if a word is replaced by an unrelated one, as 'steps' is in 'total_training_time'."""
    their_words, our_words = theirs.split("_"), ours.split("_")
    only_theirs = "".join(word for word in their_words if word not in our_words)
    only_ours = "".join(word for word in our_words if word not in their_words)
    is_shortened = only_ours.startswith(only_theirs) or only_theirs.startswith(only_ours)
    is_shuffled = sorted(only_theirs) == sorted(only_ours)
    return is_shortened or is_shuffled or SequenceMatcher(None, only_theirs, only_ours).ratio() >= 0.7
