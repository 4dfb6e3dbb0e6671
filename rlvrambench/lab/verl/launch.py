"""One launch: all that a user gave, as one config whose keys are typed, resolved and classified."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike
from rlvrambench.files.values import Kind
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.command import MAX_SWEEP, Override, parse_override, read_command
from rlvrambench.lab.verl.config import (
    MISSING,
    Resolver,
    Tree,
    Unresolved,
    leaves,
    merged,
    read_config_file,
    with_keys,
    without,
)
from rlvrambench.lab.verl.keys import TYPED_KEYS
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, is_usual, near_miss
from rlvrambench.problems import announce
from rlvrambench.text import quote

Overrides = PathLike | Iterable[PathLike] | Mapping[str, Any]

NULL = "null"
_MOST_MISTAKES_NAMED = 20


@dataclass(frozen=True)
class Launch:
    """What one launch sets: its values by key, in five classes.

    Attributes:
        given: Those of `TYPED_KEYS`, without the unset ones.
        unusual: Those that bear on memory, are not modelled, and are not as in the measured runs.
        tolerated: The others that bear on memory and are not modelled.
        harmless: Those that are known not to bear on memory, unresolved.
        unknown: Those that no release of VERL has.
        swept: The values that it takes from a sweep.
    """

    given: dict[str, Any] = field(default_factory=dict)
    unusual: dict[str, Any] = field(default_factory=dict)
    tolerated: dict[str, Any] = field(default_factory=dict)
    harmless: dict[str, Any] = field(default_factory=dict)
    unknown: dict[str, Any] = field(default_factory=dict)
    swept: dict[str, Any] = field(default_factory=dict)

    def changed(self, changes: Mapping[str, Any]) -> "Launch":
        """A copy with some keys set to typed values. It is quick, since the config is not resolved again."""
        launch = Launch(*map(dict, (*self._classes(), self.swept)))
        for name, value in changes.items():
            for values in launch._classes():
                values.pop(name, None)
            launch._set(name, value)
        return launch

    def flat(self) -> dict[str, Any]:
        """All its values, by dotted key."""
        return self.given | self.unusual | self.tolerated | self.harmless | self.unknown

    def _classes(self) -> tuple[dict[str, Any], ...]:
        return self.given, self.unusual, self.tolerated, self.harmless, self.unknown

    def _set(self, name: str, value: Any) -> None:
        if name in TYPED_KEYS:
            self._set_typed(name, value)
        elif classify(name) is KeyClass.UNMODELLED:
            (self.tolerated if is_usual(name, value) else self.unusual)[name] = value
        else:
            (self.harmless if classify(name) is KeyClass.HARMLESS else self.unknown)[name] = value

    def _set_typed(self, name: str, value: Any) -> None:
        """Null is not a key's default. It turns a switch off, and leaves a number to vLLM or to an error."""
        key = TYPED_KEYS[name]
        if value is not None:
            self.given[name] = value
        elif key.kind is None or (key.default is None and not key.follows):
            return
        elif key.kind is Kind.SWITCH:
            self.given[name] = False
        else:
            self.unusual[name] = NULL


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    """KEY=VALUE for each of some values."""
    return [f"{name}={NULL if value is None else value}" for name, value in changes.items()]


def launch_of(config: Mapping[str, Any]) -> Launch:
    """Read a whole config, flat or nested."""
    return _launch_of_tree(with_keys({}, config), {})


def _launch_of_tree(tree: Tree, swept: dict[str, Any]) -> Launch:
    """Resolve, type and classify each key, and name every modelled one whose value cannot be read."""
    launch, resolver, faults = Launch(swept=swept), Resolver(tree), []
    for name, written in sorted(leaves(tree), key=lambda leaf: leaf[0]):
        if name not in TYPED_KEYS:
            is_harmless = classify(name) is KeyClass.HARMLESS
            launch._set(name, written if is_harmless else resolver.resolve_if_possible(name, written))
        elif str(written) != MISSING:
            try:
                launch._set(name, _typed(name, written, resolver))
            except ValueError as error:
                faults.append(f"{name} {error}")
    if faults:
        raise RlvrambenchError("\n  ".join(["cannot read the overrides:", *faults]))
    return launch


def _typed(name: str, written: Any, resolver: Resolver) -> Any:
    """The value of one of TYPED_KEYS. A ValueError's message follows the key's name."""
    kind = TYPED_KEYS[name].kind
    # The end of a path can name its model, whatever the folders before it are.
    resolve = resolver.resolve_if_possible if name == keys.MODEL else resolver.resolve
    try:
        value = resolve(name, written)
    except Unresolved as error:
        raise ValueError(f"is {quote(written)}: {error}") from None
    text = str(value).strip()
    if text.lower() in (NULL, "none"):
        return None
    if "$" in text and name != keys.MODEL:
        raise ValueError(f"is {quote(text)}; put in the variable's value, since nothing is expanded here")
    has_several_values = isinstance(value, list | tuple | dict) or (kind is not None and "," in text)
    typed = None if has_several_values else keys.parse_value(name, text)
    if typed is None:
        raise ValueError(f"must be {kind.value if kind else 'one name'}, not {quote(text)}")
    return typed


@dataclass(frozen=True)
class LaunchSpec:
    """A config and its overrides, which stand for one launch or, with a sweep, several.

    Attributes:
        config: The config files, merged in their order.
        overrides: The overrides, which apply after the files wherever they stood among them.
        unseen: Sentences on whatever else sets the launch's memory, out of sight.
    """

    config: Tree
    overrides: tuple[Override, ...]
    unseen: tuple[str, ...] = ()

    def launches(self, changes: Mapping[str, Any] | None = None) -> list[Launch]:
        """One launch for each combination of the swept values. `changes` are further overrides at the end."""
        overrides = _effective(
            [*self.overrides, *(Override(name, (value,)) for name, value in (changes or {}).items())]
        )
        sweeps = {override.name: override.values for override in overrides if len(override.values) > 1}
        if (count := math.prod(map(len, sweeps.values()))) > MAX_SWEEP:
            raise RlvrambenchError(f"the sweep has {count:,} launches; the limit is {MAX_SWEEP}")
        combinations = [dict(zip(sweeps, values, strict=True)) for values in product(*sweeps.values())]
        return [_launch_of_tree(_applied(self.config, overrides, swept), swept) for swept in combinations]

    def keys_added(self) -> set[str]:
        """The keys that the user knows to be new, since a `+` adds them."""
        return _keys_set_by(override for override in self.overrides if override.adds)


def read_spec(given: Overrides) -> LaunchSpec:
    """Read a command, a config file's path, a list of overrides and paths, or a mapping, flat or nested."""
    if isinstance(given, Mapping):
        spec = LaunchSpec({}, _overrides_of_mapping(given))
    elif isinstance(given, Iterable | os.PathLike):
        spec = _spec_of_arguments([given] if isinstance(given, str | os.PathLike) else given)
    else:
        raise RlvrambenchError("the overrides must be a command, a config file's path, a list or a mapping")
    _refuse_typing_mistakes(spec)
    return spec


def _overrides_of_mapping(mapping: Mapping[str, Any]) -> tuple[Override, ...]:
    from omegaconf import OmegaConf

    # Reading an OmegaConf config in any other way would run its resolvers.
    plain: Any = OmegaConf.to_container(mapping, resolve=False) if OmegaConf.is_config(mapping) else mapping
    return tuple(Override(str(key).lstrip("+"), (value,), str(key).startswith("+")) for key, value in plain.items())


def _spec_of_arguments(arguments: Iterable[PathLike]) -> LaunchSpec:
    command = read_command(arguments)
    config: Tree = {}
    saved_overrides = []
    for path in command.files:
        content = read_config_file(path)
        if isinstance(content, list):
            saved_overrides += content
        else:
            config = with_keys(config, content)
    if "defaults" in config:
        config = without(config, "defaults")
        command.unseen.append(
            "The config has a defaults list, whose files were not read; give the config that Hydra prints with "
            "--cfg job --resolve."
        )
    overrides = tuple(parse_override(word) for word in (*saved_overrides, *command.overrides))
    return LaunchSpec(_with_references(config, overrides), overrides, tuple(command.unseen))


def _with_references(config: Tree, overrides: Iterable[Override]) -> Tree:
    """Put back the references that `--resolve` turned into copies, so that an override reaches them as in VERL."""
    written, overridden = dict(leaves(config)), _keys_set_by(overrides)
    for copy, original in keys.FOLLOWS.items():
        if copy in written and original in written and written[copy] == written[original]:
            config = merged(config, copy, f"${{{original}}}")
            if original in overridden and copy not in overridden:
                announce(f"{copy} equals {original} in the config file, so it was taken to follow the override")
    return config


def _effective(overrides: list[Override]) -> list[Override]:
    """As in Hydra, a later value of a key ends its sweep. A sweep of a harmless key is kept whole, as one value."""
    last_of = {override.name: override for override in overrides}
    effective = []
    for override in overrides:
        if len(override.values) <= 1:
            effective.append(override)
        elif classify(override.name) is KeyClass.HARMLESS:
            effective.append(Override(override.name, (list(override.values),)))
        elif last_of[override.name] is override:
            effective.append(override)
    return effective


def _applied(config: Tree, overrides: list[Override], swept: Mapping[str, Any]) -> Tree:
    for override in overrides:
        if override.values:
            value = swept[override.name] if len(override.values) > 1 else override.values[0]
            config = merged(config, override.name, value)
        else:
            config = without(config, override.name)
    return config


def _keys_set_by(overrides: Iterable[Override]) -> set[str]:
    trees = (merged({}, override.name, value) for override in overrides for value in override.values)
    return {name for tree in trees for name, _ in leaves(tree)}


def _refuse_typing_mistakes(spec: LaunchSpec) -> None:
    """Hydra refuses a key that its config lacks, unless a `+` adds it. Of a config out of sight, nothing is known."""
    if spec.unseen:
        return
    real = spec.keys_added() | {name for name, _ in leaves(spec.config)}
    unknown = sorted(name for name in _keys_set_by(spec.overrides) - real if classify(name) is KeyClass.UNKNOWN)
    meant = {name: near_miss(name) for name in unknown[:_MOST_MISTAKES_NAMED]}
    faults = [f"{quote(name)} is not a key of VERL. Did you mean {key}?" for name, key in meant.items() if key]
    if faults:
        raise RlvrambenchError("\n  ".join(["cannot read the overrides:", *faults]))
