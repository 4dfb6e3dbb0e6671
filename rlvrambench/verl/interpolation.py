"""Resolve `${...}` with OmegaConf's grammar, but not with its resolvers.

OmegaConf's resolvers are global: `oc.env` is always among them, and any library may add one that runs code. So its
parser is handed two look-ups of our own, for a plain reference and for `oc.select`, and can reach nothing else.
"""

from typing import Any

from rlvrambench.text import quote
from rlvrambench.verl.keys import TYPED_KEYS
from rlvrambench.verl.tree import Tree

MISSING = "???"  # OmegaConf's mark of a value that must still be given
_LONGEST_TEXT = 4096


class Unresolved(ValueError):
    """A value cannot be worked out. The message follows the key's name and its value."""


class _NotSet(Unresolved):
    """A reference names a key that is not there."""


class Resolver:
    """The values of one config, worked out only when they are asked for.

    Args:
        tree: The config. A key that it lacks has VERL's default, where that is known.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._resolved: dict[str, Any] = {}
        self._in_progress: set[str] = set()

    def resolve(self, name: str, value: Any) -> Any:
        """Work out one value.

        Args:
            name: Its dotted key, from which a relative reference starts.
            value: The value as it is written.

        Returns:
            The value with every reference filled in.

        Raises:
            Unresolved: It refers to itself, to nothing, or to a resolver other than `oc.select`.
        """
        if not isinstance(value, str) or "${" not in value:
            return value
        if name in self._in_progress:
            raise Unresolved("it refers to itself")
        if name not in self._resolved:
            self._in_progress.add(name)
            try:
                self._resolved[name] = self._interpolate(name, value)
            finally:
                self._in_progress.remove(name)
        return self._resolved[name]

    def _interpolate(self, name: str, text: str) -> Any:
        from omegaconf.errors import OmegaConfBaseException
        from omegaconf.grammar_parser import parse
        from omegaconf.grammar_visitor import GrammarVisitor

        def reference(key: str, _memo: object) -> Any:
            return _short(self._look_up(_absolute(str(key), name)))

        def resolver(**call: Any) -> Any:
            return _short(self._select(call["name"], call["args"], name))

        try:
            return _short(GrammarVisitor(reference, resolver, None).visit(parse(_short(text))))
        except (OmegaConfBaseException, RecursionError):
            raise Unresolved("OmegaConf cannot read that, and nothing is expanded here") from None

    def _select(self, resolver: str, arguments: tuple[Any, ...], name: str) -> Any:
        if resolver != "oc.select" or len(arguments) not in (1, 2):
            raise Unresolved(f"{quote(resolver)} is not run, since a config may run no code and read no environment")
        key, default = _absolute(str(arguments[0]), name), (*arguments, None)[1]
        try:
            written = self._written(key)
        except _NotSet:
            return default
        return self.resolve(key, written)

    def _look_up(self, key: str) -> Any:
        try:
            return self.resolve(key, self._written(key))
        except _NotSet:
            raise Unresolved(f"{quote(key)} is not set, and if it is a shell's variable, nothing is expanded") from None

    def _written(self, key: str) -> Any:
        """What stands at a key. A section on the way there may itself be a reference."""
        value: Any = self._tree
        parts = key.split(".")
        for place, part in enumerate(parts):
            section = self.resolve(".".join(parts[:place]), value)
            value = section.get(part, MISSING) if isinstance(section, dict) else MISSING
        if not (isinstance(value, str) and value == MISSING):
            return value
        known = TYPED_KEYS.get(key)
        if known is None or (known.default is None and not known.follows):
            raise _NotSet
        return f"${{{known.follows}}}" if known.follows else known.default


def _absolute(key: str, start: str) -> str:
    """A key with leading dots is relative: one dot is the section of `start`, and each further one goes up."""
    steps_up = len(key) - len(key.lstrip("."))
    section = start.split(".")[:-steps_up] if steps_up else []
    own_parts = key.lstrip(".").replace("[", ".").replace("]", "").strip(".")
    return ".".join([*section, own_parts])


def _short(value: Any) -> Any:
    """References to references can double a value at every step."""
    if len(str(value)) > _LONGEST_TEXT:
        raise Unresolved(f"it is longer than the limit of {_LONGEST_TEXT:,} characters")
    return value
