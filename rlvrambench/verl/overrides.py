"""One override, read by Hydra's own parser."""

from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.text import quote

if TYPE_CHECKING:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Override as HydraOverride

MAX_SWEEP = 256
_LONGEST_PARSED = 10_000  # characters; only free text, such as a chat template, is longer


@dataclass(frozen=True)
class Override:
    """One change to a config.

    Attributes:
        name: The dotted key.
        values: Its value, or each value of a sweep; none if the key is deleted.
        adds: Whether a `+` says that the key may be new.
    """

    name: str
    values: tuple[Any, ...]
    adds: bool = False


def parse_override(word: str) -> Override:
    """Read one override.

    Args:
        word: Such as `a.b=1`, `+a={b: 1}`, `a.b=8,16` or `~a.b`.

    Returns:
        The override. A value that Hydra cannot parse, such as one with a shell variable, is kept as text: that
        matters only if the key does.

    Raises:
        RlvrambenchError: It is a broken dictionary, or a sweep whose values cannot be listed.
    """
    from hydra.errors import HydraException

    key, equals, text = (part.strip() for part in word.partition("="))
    name, adds = key.lstrip("+"), key.startswith("+")
    if key.startswith("~") and not key.startswith("~."):
        return Override(key[1:], ())
    try:
        parsed = _parser().parse_override(key + equals + text) if len(word) <= _LONGEST_PARSED else None
    except (HydraException, RecursionError, ValueError):
        parsed = None
    if parsed is None:
        if text.startswith("{") and not text.startswith(("{%", "{{")):  # those two start a template
            raise RlvrambenchError(f"Hydra cannot read the dictionary in {quote(word)}; its form is {{a:1,b:2}}")
        return Override(name, (text,), adds)
    return Override(name, _swept_values(parsed, word) if parsed.is_sweep_override() else (parsed.value(),), adds)


@cache
def _parser() -> "OverridesParser":
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def _swept_values(parsed: "HydraOverride", word: str) -> tuple[Any, ...]:
    from hydra.core.override_parser.types import ChoiceSweep, RangeSweep

    sweep = parsed.value()
    values: list[Any] = []
    try:
        if isinstance(sweep, ChoiceSweep):
            values = [_plain(value) for value in sweep.list]
        elif isinstance(sweep, RangeSweep):
            values = list(islice(sweep.range(), MAX_SWEEP + 1))
    except (ValueError, ArithmeticError, RuntimeError):  # a step of 0, or a bound that is no finite number
        values = []
    if not 0 < len(values) <= MAX_SWEEP:
        raise RlvrambenchError(f"the sweep {quote(word)} must list from 1 to {MAX_SWEEP} values, as in a=1,2,3")
    return tuple(values)


def _plain(value: Any) -> Any:
    """Within a sweep, Hydra leaves quoted text wrapped."""
    from hydra.core.override_parser.types import QuotedString

    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
