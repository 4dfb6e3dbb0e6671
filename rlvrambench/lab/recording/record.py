"""A record: what is known of one run, as a JSON file. It is read without a GPU library or Hydra."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import read_json_object, shown
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.config import leaves
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, is_usual, may_keep_text, plain_value, rule_for
from rlvrambench.text import plural, printable
from rlvrambench.version import FORMAT_VERSION

NO_CONFIG = "No config was found, so it is not known what ran. Pass --config FILE if Hydra saves none on this machine."


class Status(StrEnum):
    """How a run ended."""

    COMPLETED = "completed"
    OUT_OF_MEMORY = "out_of_memory"
    OTHER_FAILURE = "other_failure"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Record:
    """One run. docs/recording.md says what each field holds."""

    status: Status = Status.UNFINISHED
    peak_mib: float | None = None
    device_capacity_mib: float | None = None
    accelerator: str | None = None
    gpu_count: int | None = None
    steps: int = 0
    mean_tokens: float | None = None
    failing_stage: str | None = None
    config: dict[str, Any] | None = None
    problems: list[str] = field(default_factory=list)
    mean_response_tokens: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The record as JSON."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @property
    def has_outcome(self) -> bool:
        """Whether the run showed that it fits, or that it does not."""
        return self.status in (Status.COMPLETED, Status.OUT_OF_MEMORY)

    def doubts(self) -> list[str]:
        """Why this is no measurement to learn from: the problems that it states, or else those that its fields show."""
        return self.problems or self.evident_problems()

    def evident_problems(self) -> list[str]:
        """The problems that follow from the other fields, whoever wrote them."""
        problems = [NO_CONFIG] if not self.config else []
        if unknown := [key for key in keys.KEYS if str((self.config or {}).get(key)).endswith(WITHHELD)]:
            problems.append(
                f"The config takes {', '.join(unknown)} from the environment or the like, which is not read. "
                "Give the value itself, or pass --config FILE."
            )
        nodes, gpus_per_node = configured(self.config, keys.NODES), configured(self.config, keys.GPUS)
        if nodes and nodes > 1:
            problems.append(f"The run used {nodes} nodes, and only one of them was measured.")
        if not (self.gpu_count and self.device_capacity_mib):
            return [*problems, "No GPU is known to have been used."]
        if gpus_per_node and gpus_per_node != self.gpu_count:
            problems.append(
                f"Memory rose on {plural(self.gpu_count, 'GPU')}, but the config asks for {gpus_per_node}, "
                "so the peak or the config may be another job's."
            )
        if self.peak_mib and self.peak_mib > self.device_capacity_mib:
            problems.append("The peak is above the GPU's capacity.")
        if self.status is Status.COMPLETED and not self.peak_mib:
            problems.append("The run completed, but has no peak.")
        if self.status is Status.COMPLETED and not self.steps:
            problems.append("The run is said to have completed, but took no training step.")
        return problems


def configured(config: Mapping[str, Any] | None, key: str) -> int | None:
    """A key's value in a config, if that is a whole number."""
    value = plain_value((config or {}).get(key))
    return int(value) if isinstance(value, float) and value.is_integer() else None


WITHHELD = "<withheld>"

_INTERPOLATION = re.compile(r"\$\{.*\}", re.DOTALL)  # one that was not resolved may hold a secret as its default
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/]*@|\?.*", re.DOTALL)


def shareable(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's dotted keys, without any text that might be private.

    A key whose text is withheld stays if it could bear on memory, so that the run does not pass for a usual one.
    """
    shared = {}
    for key, value in leaves(dict(config)):
        if _is_public(key, value):
            shared[key] = value
        elif isinstance(value, str) and may_keep_text(key):
            shared[key] = _plain_text(value)
        elif isinstance(value, list) and may_keep_text(key):
            shared[key] = [_plain_text(item) for item in value]
        elif classify(key) is not KeyClass.HARMLESS and not is_usual(key, value):
            shared[key] = WITHHELD
    return shared


def _plain_text(value: Any) -> str:
    return _LOGIN_OR_QUERY.sub("", _INTERPOLATION.sub(WITHHELD, value)) if isinstance(value, str) else WITHHELD


def _is_public(key: str, value: Any) -> bool:
    """Numbers and switches are, outside an environment, and so are the usual values that we list ourselves."""
    if value is None or ".env_vars." in key:
        return value is None
    if isinstance(value, list):
        return all(_is_public(key, item) for item in value)
    if isinstance(value, str):
        rule = rule_for(key)
        return rule is not None and plain_value(value) in (rule.usual or ())
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def record_paths(folder: Path) -> list[Path]:
    """The JSON files directly in a folder, by name, without hidden ones such as macOS adds to a copy."""
    return sorted(path for path in folder.glob("*.json") if not path.name.startswith("."))


def read_records(folder: Path) -> dict[Path, Record]:
    """Every record in a folder. One file that is damaged, or is no record, refuses them all."""
    paths = record_paths(folder)
    if not paths:
        raise RlvrambenchError(f"{shown(folder)} holds no records, which are the *.json files that `record` writes")
    return {path: read_record(path) for path in paths}


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**53


def _is_count(value: Any) -> bool:
    return _is_amount(value) and value == math.floor(value)


_Rule = tuple[str, Callable[[Any], bool]]
_AMOUNT: _Rule = ("a number from 0, or null", lambda value: value is None or _is_amount(value))
_TEXT: _Rule = ("text or null", lambda value: isinstance(value, str | None))
_RULES: dict[str, _Rule] = {
    "status": (f"one of {', '.join(Status)}", lambda value: value in list(Status)),
    "peak_mib": _AMOUNT,
    "device_capacity_mib": _AMOUNT,
    "accelerator": _TEXT,
    "gpu_count": ("a whole number from 0, or null", lambda value: value is None or _is_count(value)),
    "steps": ("a whole number from 0", _is_count),
    "mean_tokens": _AMOUNT,
    "failing_stage": _TEXT,
    "config": ("an object of VERL's dotted keys, or null", lambda value: isinstance(value, dict | None)),
    "problems": (
        "a list of sentences",
        lambda value: isinstance(value, list) and all(isinstance(item, str) for item in value),
    ),
}


def read_record(path: Path) -> Record:
    """One record, with every key checked. Keys that another tool has added are passed over."""
    document = read_json_object(path)
    if missing := [key for key in ("format_version", *_RULES) if key not in document]:
        raise RlvrambenchError(
            f"{shown(path)} is not a record of a run: it lacks {', '.join(missing)}. Mend it, or move it elsewhere."
        )
    if document["format_version"] != FORMAT_VERSION:
        raise RlvrambenchError(
            f"{shown(path)} has format_version {_as_written(document['format_version'])}, "
            f"and this release of rlvrambench reads {FORMAT_VERSION}"
        )
    for key, (expected, holds) in _RULES.items():
        if not holds(document[key]):
            raise RlvrambenchError(f"{shown(path)}: {key} must be {expected}, not {_as_written(document[key])}")
    fields = {key: document[key] for key in _RULES}
    fields |= {key: int(fields[key]) for key in ("gpu_count", "steps") if fields[key] is not None}
    fields["status"] = Status(fields["status"])
    return Record(**fields)


def _as_written(value: Any) -> str:
    return printable(json.dumps(value)[:80])
