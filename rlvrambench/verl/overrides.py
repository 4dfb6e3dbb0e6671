"""Read VERL overrides as they are pasted from a launch command. Nothing is ever run or expanded."""

import difflib
import math
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.values import Kind, parse
from rlvrambench.text import quote, squash
from rlvrambench.verl import old_keys as keys
from rlvrambench.verl.old_keys import KEYS

Overrides = str | Iterable[str] | Mapping[str, Any]

ASSUMED_STEPS = 100  # as long as the longest measured run
ASSUMED_MICRO_BATCH = 8  # the middle of the measured range

_LAUNCHER = re.compile(r"(.*/)?python[\d.]*|-[mu]|env|verl\.trainer\.\w+|\$[@*]|\\|")
_COLUMNS = {key.column: name for name, key in KEYS.items() if key.column}


@dataclass(frozen=True)
class Launch:
    """The overrides that were given, typed."""

    given: dict[str, Any]
    unmodelled: list[str]
    ignored: list[str]

    def values(self) -> dict[str, Any]:
        """Every key's value: given, VERL's default, or worked out from the others."""
        values = {name: key.default for name, key in KEYS.items()} | self.given
        gpus = values[keys.GPUS] * values[keys.NODES]
        for name in (keys.MICRO_BATCH, *keys.SCORING_BATCHES):
            overall = values[name.removesuffix("_per_gpu")]
            fallback = math.ceil(overall / gpus) if overall else values[keys.MICRO_BATCH] or ASSUMED_MICRO_BATCH
            values[name] = values[name] or fallback
        values[keys.MODEL_LENGTH] = values[keys.MODEL_LENGTH] or values[keys.PROMPT] + values[keys.RESPONSE]
        values[keys.STEPS] = values[keys.STEPS] or ASSUMED_STEPS
        return values

    def assumed(self) -> dict[str, Any]:
        """The settings that enter the estimate and were not given."""
        values = self.values()
        names = [name for name, key in KEYS.items() if (key.column or name == keys.NODES) and name != keys.MODEL]
        return {name: values[name] for name in names if name not in self.given}


def _words(overrides: Overrides) -> list[str]:
    if isinstance(overrides, Mapping):
        return [f"{name}={value}" for name, value in overrides.items()]
    words = []
    for text in [overrides] if isinstance(overrides, str) else map(str, overrides):
        # One argument may be a whole pasted command; a single value with a space in it stays whole.
        if len(re.findall(r"(?:^|\s)['\"+~]*[\w.]+=", text)) > 1 or re.match(r"\s*[^=\s]+\s+[^=\s]", text):
            try:
                words += shlex.split(re.sub(r"\\[ \t]*\r?\n", " ", text), comments=True)
            except ValueError as error:
                raise RlvrambenchError(f"cannot split the overrides: {str(error).lower()}") from None
        else:
            words.append(text)
    words = [word.strip() for word in words]
    end = next((place for place, word in enumerate(words) if re.match(r"\||\d?>", word)), len(words))
    return words[:end]  # what follows a pipe or a redirection is not VERL's


def near_miss(name: str) -> str | None:
    """The key that `name` was probably meant to be: misspelt, in the wrong section, or under our own name."""
    if keys.LOOKALIKE.fullmatch(name):
        return None
    if name.lower() in _COLUMNS:
        return _COLUMNS[name.lower()]
    if name.isupper() and "." not in name:  # an environment variable
        return None
    leaf = squash(name.rpartition(".")[2])
    best, best_score = None, 0.0
    for key in KEYS:
        key_leaf = squash(key.rpartition(".")[2])
        whole = difflib.SequenceMatcher(None, squash(name[:200]), squash(key)).ratio()
        end = difflib.SequenceMatcher(None, leaf[:200], key_leaf).ratio()
        misplaced = end >= 0.9 and len(key_leaf) > 7
        beside = name.rpartition(".")[0] == key.rpartition(".")[0]
        misspelt = (end >= 0.75 and (beside or whole >= 0.88)) or (
            beside and len(leaf) > 4 and key_leaf.startswith(leaf)
        )
        if (misplaced or misspelt or key.endswith(f".{name}")) and whole > best_score:
            best, best_score = key, whole
    return best


def _typed(text: str, kind: Kind | None, name: str) -> Any:
    if "$" in text:
        raise ValueError(f"is {quote(text)}; put in the variable's value, since nothing is expanded here")
    if kind is None:
        return (text if name == keys.MODEL else text.lower()) or None
    value = parse(text, kind)
    if math.isnan(value) and text.lower() not in ("null", "none"):
        raise ValueError(f"must be {kind.value}, not {quote(text)}")
    if math.isnan(value):
        return None
    return bool(value) if kind is Kind.SWITCH else value if kind is Kind.SHARE else int(value)


def read_overrides(overrides: Overrides) -> Launch:
    """As in Hydra, the last value of a key wins. Every fault is reported at once."""
    given: dict[str, Any] = {}
    unmodelled, ignored, faults = [], [], []
    for word in _words(overrides):
        name, equals, text = word.partition("=")
        name, text = name.strip().lstrip("+"), text.strip().strip("'\"")
        if name.startswith("--"):
            faults.append(f"{quote(word)} is not an option here; give a config file's settings as KEY=VALUE")
        elif name.startswith("~") and not name.startswith("~."):  # Hydra's deletion
            given.pop(name[1:], None)
        elif not equals:
            if not _LAUNCHER.fullmatch(word):
                faults.append(f"{quote(word)} is not KEY=VALUE; paste the overrides, since no script is run")
        elif name in KEYS:
            try:
                given[name] = _typed(text, KEYS[name].kind, name)
            except ValueError as error:
                faults.append(f"{name} {error}")
        elif name in keys.UNMODELLED:
            unmodelled.append(f"{name}={text}")
        elif trainer := keys.OTHER_TRAINER.match(name):
            given.setdefault(keys.STRATEGY, trainer[1])
        elif near := near_miss(name):
            faults.append(f"{quote(name)} is not a key of VERL. Did you mean {near}?")
        else:
            ignored.append(name)
    if faults:
        raise RlvrambenchError("\n  ".join(["cannot read the overrides:", *faults]))
    return Launch({name: value for name, value in given.items() if value is not None}, unmodelled, ignored)
