"""How any dotted key bears on GPU memory."""

import fnmatch
import re
from enum import Enum
from functools import cache, lru_cache
from typing import Any

from rlvrambench.verl.harmless import HARMLESS
from rlvrambench.verl.keys import KEYS
from rlvrambench.verl.unmodelled import UNMODELLED, Unmodelled

_WORDS = {"true": True, "false": False, **dict.fromkeys(("", "null", "none", "nan", "[]", "{}", "???"))}


class Bearing(Enum):
    """The four classes of key."""

    MODELLED = "modelled"
    UNMODELLED = "bears on memory, but is not modelled"
    HARMLESS = "known not to bear on memory"
    UNKNOWN = "unknown"


@cache
def _matcher(*patterns: str) -> re.Pattern[str]:
    """A section's pattern also matches the section itself, which is a key when it is empty or null."""
    with_sections = {*patterns, *(pattern.removesuffix(".*") for pattern in patterns)}
    return re.compile("|".join(fnmatch.translate(pattern) for pattern in sorted(with_sections)))


@lru_cache(maxsize=4096)
def classify(name: str) -> Bearing:
    """Say how a key bears on memory.

    Args:
        name: A whole dotted key, as VERL spells it, with no `+` and no tracker's prefix.

    Returns:
        Its class. Only a whole key is modelled, so the critic's and the reward model's never pass for the actor's.
    """
    if name in KEYS:
        return Bearing.MODELLED
    if _matcher(*HARMLESS).match(name):
        return Bearing.HARMLESS
    return Bearing.UNKNOWN if rule_for(name) is None else Bearing.UNMODELLED


@lru_cache(maxsize=4096)
def rule_for(name: str) -> Unmodelled | None:
    """Look up a key that is not modelled.

    Args:
        name: A whole dotted key.

    Returns:
        The first entry of `UNMODELLED` that matches it, if any does.
    """
    return next((rule for rule in UNMODELLED if _matcher(rule.pattern).match(name)), None)


def plain_value(value: Any) -> Any:
    """Bring the spellings of one value together.

    Args:
        value: A value from a config, or its text from a table.

    Returns:
        None for null or empty, a bool, a float, or text in lower case.
    """
    text = str(value).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    try:
        return float(text)
    except ValueError:
        return text


def is_usual(name: str, value: Any) -> bool:
    """Say whether a key that is not modelled leaves memory as it was in the measured runs.

    Args:
        name: A key whose class is `UNMODELLED`.
        value: Its value, typed or as text.

    Returns:
        True if the value is null or usual, or if the key acts only when some other key is unusual.
    """
    rule, plain = rule_for(name), plain_value(value)
    return rule is not None and (rule.usual is None or plain is None or plain in rule.usual)
