"""The three labels, and how a peak becomes one."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rlvrambench.text import nearest, quote, squash

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
MiB = TypeVar("MiB", int, float, Floats)

STATES = ("within_margin", "above_margin", "memory_failure")
WITHIN, ABOVE, FAILURE = range(3)
SHORT_LABELS = dict(zip(STATES, ("within", "above", "failure"), strict=True))
DEFAULT_MARGIN_MIB = 2048
MIB_PER_GIB = 1024

_CODES = {squash(state): code for code, state in enumerate(STATES)}
# Only ever offered as a suggestion: a label is never guessed.
_SYNONYMS = {
    **dict.fromkeys(("fit", "fits", "ok", "pass", "safe", "success", "within"), WITHIN),
    **dict.fromkeys(("above", "over", "tight"), ABOVE),
    **dict.fromkeys(("oom", "outofmemory", "fail", "fails", "failed", "failure"), FAILURE),
}


def encode(labels: list[str]) -> Ints:
    """Each label's place in STATES, however it is cased or spaced; -1 for anything else."""
    codes = {label: _CODES.get(squash(label), -1) for label in set(labels)}
    return np.array([codes[label] for label in labels], dtype=np.int64)


def decode(codes: Ints) -> NDArray[Any]:
    """The labels at these places in STATES."""
    return np.array(STATES, dtype=object)[codes]


def explain_label(label: str) -> str:
    """Say that some text is no label, and which one it may have meant."""
    synonym = _SYNONYMS.get(squash(label))
    near = nearest(label, STATES) if synonym is None else STATES[synonym]
    what = f"{quote(label)} is not a label" if label.strip() else f"the label {quote(label)} is empty"
    return f"{what}; the labels are {', '.join(STATES)}" + (f". Did you mean {near}?" if near else "")


def margin_limit(capacity: MiB) -> MiB:
    """The highest peak that is within the margin, on a GPU whose suite states no limit of its own."""
    return capacity - DEFAULT_MARGIN_MIB


def state_of_peak(peak: Floats, limit: Floats, capacity: Floats) -> Ints:
    """A peak equal to a threshold is on its safe side."""
    return np.where(peak > capacity, FAILURE, np.where(peak > limit, ABOVE, WITHIN))
