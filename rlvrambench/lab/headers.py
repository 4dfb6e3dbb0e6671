"""What the name of a column in a file of runs means."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from rlvrambench.suite.columns import CONFIG_KINDS
from rlvrambench.text import squash
from rlvrambench.verl import keys
from rlvrambench.verl.unmodelled import Bearing, classify

PEAK, OOM = "peak_mib", "oom"

_OURS = {squash(name): name for name in (*CONFIG_KINDS, PEAK, OOM)}
_KEYS = {squash(name): name for name in keys.KEYS}
_ENGINE = "actor_rollout_ref"
_ENGINE_SECTIONS = (_ENGINE, keys.MODEL_SECTION, keys.ACTOR, f"{keys.ACTOR}.fsdp_config", keys.ROLLOUT)
_OTHER_SECTIONS = ("trainer.", "data.", "algorithm.")

_TRACKER_PREFIX = re.compile(r"^(?:(?:params?|config|metrics?|summary|tags|attributes)[./:])*\+*")
_TRACKER_SUFFIX = re.compile(r"\.value$")
_LIST_ITEM = re.compile(r"\.(?:\d+|list_len)$")  # VERL gives MLflow one key for each item of a list
_METRIC_PREFIX = re.compile(r"(?:metrics?|summary)[./:]")
# VERL logs these results under the names of two sections of its keys.
_VERL_METRIC = re.compile(
    r"critic/(?:score|rewards?|advantages|returns|values|vf_\w+|vpred_mean|grad_norm|lr|kl\w*|loss|mfu|perf)(?:/.*)?"
    r"|distillation/.*loss(?:_\w+)?"
)


class Role(Enum):
    """What becomes of a column."""

    OURS = auto()  # a configuration column, the peak or the outcome
    KEY = auto()  # one of VERL's keys that enter a configuration column
    OTHER_KEY = auto()  # one that bears on memory, or may, and enters none: it only keeps runs apart
    LEFT_OUT = auto()


@dataclass(frozen=True)
class Meaning:
    """A column's role, and the name that it has in that role."""

    role: Role
    name: str


def dotted(header: str) -> str:
    """A header without what a tracker adds: 'params.trainer/nnodes' is 'trainer.nnodes'."""
    bare = _TRACKER_PREFIX.sub("", header.casefold())
    return _TRACKER_SUFFIX.sub("", bare.replace("/", "."))


def looks_measured(header: str) -> bool:
    """Whether a tracker marks the column as a result, or its name has the slash of VERL's metrics."""
    folded = header.casefold()
    is_parameter = folded.startswith(("param", "config"))
    return bool(_METRIC_PREFIX.match(folded)) or ("/" in header and not is_parameter)


def is_read(header: str) -> bool:
    """Whether a name is spelt like one of our columns, or like a key that enters one."""
    name = squash(dotted(header))
    return name in _OURS or name in _KEYS


@lru_cache(maxsize=16384)
def meaning_of(header: str) -> Meaning:
    """Say what a column is, by its name alone.

    Args:
        header: The name, as typed.

    Returns:
        Its meaning. Only a whole key enters a configuration column, so the critic's never pass for the actor's.
    """
    name = dotted(header)
    if squash(name) in _OURS:
        return Meaning(Role.OURS, _OURS[squash(name)])
    # A real key is itself, though 'model.lora.rank' is spelt much like 'model.lora_rank'.
    if squash(name) in _KEYS and classify(name) in (Bearing.MODELLED, Bearing.UNKNOWN):
        return Meaning(Role.KEY, _KEYS[squash(name)])
    other_key = _other_key(header, name)
    return Meaning(Role.OTHER_KEY, other_key) if other_key else Meaning(Role.LEFT_OUT, name)


def _other_key(header: str, name: str) -> str | None:
    """The key of a column that may bear on memory."""
    folded = header.casefold()
    if _METRIC_PREFIX.match(folded) or _VERL_METRIC.fullmatch(folded):
        return None
    bearing = classify(_LIST_ITEM.sub("", name))
    if bearing is not Bearing.UNKNOWN:
        return None if bearing is Bearing.HARMLESS else name
    if squash(name).startswith(squash(_ENGINE)):
        return name
    if looks_measured(header):
        return None
    return name if name.startswith(_OTHER_SECTIONS) or shortened_key(name) else _shortened_other_key(name)


def shortened_key(name: str) -> str | None:
    """The modelled key that ends in `name`, as 'trainer.nnodes' does in 'nnodes'. It could be the critic's as well."""
    if name in ("n", "path", "model.path"):
        return None
    return next((key for key in keys.KEYS if key.endswith(f".{name}")), None)


def _shortened_other_key(name: str) -> str | None:
    if name.isalnum():  # one word, such as 'name' or 'mode', is more likely a tracker's own
        return None
    whole_keys = (f"{section}.{name}" for section in _ENGINE_SECTIONS)
    return next((key for key in whole_keys if classify(key) is Bearing.UNMODELLED), None)
