"""One launch: every key of its config typed, resolved and put in its class."""

from dataclasses import dataclass, field
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.values import Kind
from rlvrambench.text import quote
from rlvrambench.verl import keys
from rlvrambench.verl.bearing import Bearing, classify, is_usual
from rlvrambench.verl.interpolation import MISSING, Resolver, Unresolved
from rlvrambench.verl.keys import TYPED_KEYS
from rlvrambench.verl.tree import Tree, leaves

# Null is not VERL's default for these: it would leave the choice to vLLM.
_NEVER_NULL = (keys.SHARE, keys.SEQUENCES)


@dataclass(frozen=True)
class Launch:
    """What one launch sets.

    Attributes:
        given: The values of `TYPED_KEYS`, without those that are null.
        unusual: The values of keys that bear on memory, are not modelled, and are not as in the measured runs.
        tolerated: The values of the other keys that bear on memory and are not modelled.
        harmless: The keys that are known not to bear on memory.
        unknown: The keys that no release of VERL has.
        swept: The values that it takes from a sweep.
    """

    given: dict[str, Any] = field(default_factory=dict)
    unusual: dict[str, Any] = field(default_factory=dict)
    tolerated: dict[str, Any] = field(default_factory=dict)
    harmless: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    swept: dict[str, Any] = field(default_factory=dict)


def launch_of(tree: Tree, swept: dict[str, Any]) -> Launch:
    """Read a whole config.

    Args:
        tree: The config, with every override applied.
        swept: Its values that are from a sweep.

    Returns:
        The launch, with its keys in alphabetical order.

    Raises:
        RlvrambenchError: Some modelled keys have values that cannot be read. All of them are named.
    """
    launch, resolver, faults = Launch(swept=swept), Resolver(tree), []
    for name, written in sorted(leaves(tree), key=lambda leaf: leaf[0]):
        if name in TYPED_KEYS:
            try:
                _take_typed(launch, name, _typed(name, written, resolver))
            except ValueError as error:
                faults.append(f"{name} {error}")
        elif classify(name) is Bearing.UNKNOWN:
            launch.unknown.append(name)
        elif classify(name) is Bearing.HARMLESS:
            launch.harmless.append(name)
        elif is_usual(name, value := _resolved_if_possible(name, written, resolver)):
            launch.tolerated[name] = value
        else:
            launch.unusual[name] = value
    if faults:
        raise RlvrambenchError("\n  ".join(["cannot read the overrides:", *faults]))
    return launch


def _take_typed(launch: Launch, name: str, value: Any) -> None:
    if value is not None:
        launch.given[name] = value
    elif name in _NEVER_NULL:
        launch.unusual[name] = "null"


def _resolved_if_possible(name: str, written: Any, resolver: Resolver) -> Any:
    try:
        return resolver.resolve(name, written)
    except Unresolved:
        return written


def _typed(name: str, written: Any, resolver: Resolver) -> Any:
    """The value of one of TYPED_KEYS. A ValueError's message follows the key's name."""
    kind = TYPED_KEYS[name].kind
    try:
        # The end of a path can name its model, whatever the folders before it are.
        value = (
            _resolved_if_possible(name, written, resolver) if name == keys.MODEL else resolver.resolve(name, written)
        )
    except Unresolved as error:
        raise ValueError(f"is {quote(written)}: {error}") from None
    text = str(value).strip()
    if text.lower() in ("null", "none", MISSING):
        return None
    if "$" in text and name != keys.MODEL:
        raise ValueError(f"is {quote(text)}; put in the variable's value, since nothing is expanded here")
    has_several_values = isinstance(value, list | tuple | dict) or (kind is not None and "," in text)
    typed = None if has_several_values else keys.parse_value(name, text)
    if typed is None:
        raise ValueError(f"must be {kind.value if isinstance(kind, Kind) else 'one name'}, not {quote(text)}")
    return typed
