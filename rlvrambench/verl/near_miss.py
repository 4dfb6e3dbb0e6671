"""The key that an unknown one was probably meant to be."""

from difflib import SequenceMatcher

from rlvrambench.text import squash
from rlvrambench.verl import keys
from rlvrambench.verl.unmodelled import UNMODELLED

_FIRST_KEY_OF_COLUMN = {key.column: name for name, key in reversed(keys.KEYS.items())} | {"adaptation": keys.LORA_RANK}
_CANDIDATES = (*keys.KEYS, *(rule.pattern for rule in UNMODELLED if "*" not in rule.pattern))


def near_miss(name: str) -> str | None:
    """Find a key that bears on memory and is like this one.

    Args:
        name: A dotted key that VERL does not have.

    Returns:
        The key that it is a misspelling of, or is in the wrong section for, or is our column's name for; or None.
    """
    if name.lower() in _FIRST_KEY_OF_COLUMN:
        return _FIRST_KEY_OF_COLUMN[name.lower()]
    name = name[:200]
    alike = [key for key in _CANDIDATES if _is_alike(name, key)]
    return max(alike, key=lambda key: _likeness(name, key), default=None)


def _is_alike(name: str, key: str) -> bool:
    section, _, leaf = name.rpartition(".")
    key_section, _, key_leaf = key.rpartition(".")
    leaf_likeness = _likeness(leaf, key_leaf)
    beside = section == key_section

    lacks_its_section = key.endswith(f".{name}")
    misplaced = leaf_likeness >= 0.9 and len(squash(key_leaf)) > 7
    misspelt = leaf_likeness >= 0.75 and (beside or _likeness(name, key) >= 0.88)
    cut_short = beside and len(squash(leaf)) > 4 and squash(key_leaf).startswith(squash(leaf))
    return lacks_its_section or misplaced or misspelt or cut_short


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, squash(one), squash(other)).ratio()
