"""One launch: all that a user gave, as one config whose keys are typed, resolved and classified."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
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
from rlvrambench.lab.verl.keys import TYPED_KEYS, has_critic
from rlvrambench.lab.verl.releases import NEWEST, release_named, release_of
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, is_usual, near_miss, plain_value, rule_for
from rlvrambench.problems import announce
from rlvrambench.text import quote

Overrides = PathLike | Iterable[PathLike] | Mapping[str, Any]

NULL = "null"
_MOST_MISTAKES_NAMED = 20


@dataclass(frozen=True)
class Launch:
    """The keys that one launch sets, over the defaults of a release. `launch[key]` is a key's value as VERL sees it."""

    written: dict[str, Any]  # by dotted key: resolved and, for TYPED_KEYS, typed. None is null
    release: str = NEWEST
    swept: dict[str, Any] = field(default_factory=dict)  # the values that it takes from a sweep

    def __getitem__(self, name: str) -> Any:
        return self.written[name] if name in self.written else self.if_unset(name)

    def if_unset(self, name: str) -> Any:
        """A key's default or, for one of VERL's copies, the value of its original."""
        release = release_named(self.release)
        return self[release.originals[name]] if name in release.originals else release.defaults.get(name)

    def changed(self, changes: Mapping[str, Any]) -> "Launch":
        """A copy with some keys set to typed values. It is quick, since the config is not resolved again."""
        return replace(self, written=self.written | dict(changes))

    @cached_property
    def given(self) -> dict[str, Any]:
        """The typed keys that it sets to a value."""
        return {name: value for name, value in self.written.items() if name in TYPED_KEYS and value is not None}

    @property
    def has_critic(self) -> bool:
        """Whether it trains a value model."""
        return has_critic({keys.CRITIC: self[keys.CRITIC], keys.ALGORITHM: self[keys.ALGORITHM]})

    @cached_property
    def departures(self) -> dict[str, Any]:
        """The keys that can bear on its memory, and that are not as they would be if it left them unset."""
        return {
            name: value
            for name, value in self.written.items()
            if classify(name) is not KeyClass.HARMLESS and self._departs(name, value) and self._is_in_use(name)
        }

    def _departs(self, name: str, value: Any) -> bool:
        if classify(name) is KeyClass.UNKNOWN:
            return True
        plain, unset = plain_value(value), plain_value(self.if_unset(name))
        if plain == unset:
            return False
        rule = rule_for(name)  # a null, or a key that the config lacks, acts as its usual values do
        return not (None in (plain, unset) and rule and rule.usual and is_usual(name, value))

    def _is_in_use(self, name: str) -> bool:
        """False for a key in a section that is switched off."""
        parts = name.split(".")
        sections = [".".join(parts[:length]) for length in range(1, len(parts))]
        return name == keys.CRITIC or not any(self._is_off(section, name) for section in sections)

    def _is_off(self, section: str, asked: str) -> bool:
        if section == "critic":
            return not self.has_critic
        if section == keys.REF:  # with LoRA the actor is its own reference
            return bool(self[keys.LORA_RANK])
        if section.rpartition(".")[0] == f"{keys.ROLLOUT}.engine_kwargs":
            return not section.endswith(f".{plain_value(self[keys.ENGINE]) or 'vllm'}")
        switches = [name for name in (f"{section}.enable", f"{section}.enabled") if name in release_named(self.release)]
        return any(name != asked and not plain_value(self[name]) for name in switches)


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    """KEY=VALUE for each of some values."""
    return [f"{name}={NULL if value is None else value}" for name, value in changes.items()]


def launch_of(config: Mapping[str, Any], release: str | None = None) -> Launch:
    """Read a config by dotted key: resolve and type each, and name every modelled one whose value cannot be read."""
    has_references = any(isinstance(value, str) and "${" in value for value in config.values())
    resolver = Resolver(with_keys({}, config) if has_references else {})
    written, faults = {}, []
    for name, value in sorted(_with_sections_copied(config, resolver).items()):
        if isinstance(value, str) and value == MISSING:
            continue
        if name not in TYPED_KEYS:
            is_harmless = classify(name) is KeyClass.HARMLESS
            written[name] = value if is_harmless else resolver.resolve_if_possible(name, value)
            continue
        try:
            written |= _as_written(name, _typed(name, value, resolver))
        except ValueError as error:
            faults.append(f"{name} {error}")
    if faults:
        raise RlvrambenchError("\n  ".join(["cannot read the overrides:", *faults]))
    return Launch(written, release or release_of(config) or NEWEST)


def _with_sections_copied(config: Mapping[str, Any], resolver: Resolver) -> dict[str, Any]:
    """A key that refers to a whole section, as `rollout.mtp` does, stands for each key of that section."""
    resolved = {name: resolver.resolve_if_possible(name, config[name]) for name in config.keys() - TYPED_KEYS.keys()}
    return dict(leaves({**config, **{name: value for name, value in resolved.items() if isinstance(value, dict)}}))


def _as_written(name: str, value: Any) -> dict[str, Any]:
    """Null is not a key's default. It turns a switch off, and leaves a number to vLLM or to an error."""
    key = TYPED_KEYS[name]
    if value is not None:
        return {name: value}
    if key.kind is None or (key.default is None and not key.follows):
        return {}
    return {name: False if key.kind is Kind.SWITCH else None}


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
    """A config and its overrides, which stand for one launch or, with a sweep, several."""

    config: Tree  # the config files, merged in their order
    overrides: tuple[Override, ...]  # they apply after the files, wherever they stood among them
    release: str | None = None  # the one that a whole config shows
    unseen: tuple[str, ...] = ()  # sentences on whatever else sets the launch's memory, out of sight

    def launches(self, changes: Mapping[str, Any] | None = None) -> list[Launch]:
        """One launch for each combination of the swept values. `changes` are further overrides at the end."""
        overrides = _effective(
            [*self.overrides, *(Override(name, (value,)) for name, value in (changes or {}).items())]
        )
        sweeps = {override.name: override.values for override in overrides if len(override.values) > 1}
        if (count := math.prod(map(len, sweeps.values()))) > MAX_SWEEP:
            raise RlvrambenchError(f"the sweep has {count:,} launches; the limit is {MAX_SWEEP}")
        combinations = [dict(zip(sweeps, values, strict=True)) for values in product(*sweeps.values())]
        configs = (dict(leaves(_applied(self.config, overrides, swept))) for swept in combinations)
        launches = (launch_of(config, self.release or NEWEST) for config in configs)
        return [replace(launch, swept=swept) for launch, swept in zip(launches, combinations, strict=True)]

    def keys_added(self) -> set[str]:
        """The keys that the user knows to be new, since a `+` adds them."""
        return keys_set_by(override for override in self.overrides if override.pluses)


def read_spec(given: Overrides) -> LaunchSpec:
    """Read a command, a config file's path, a list of overrides and paths, or a mapping, flat or nested."""
    if isinstance(given, Mapping):
        overrides = _overrides_of_mapping(given)
        spec = LaunchSpec({}, overrides, release_of(keys_set_by(overrides)))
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
    return tuple(
        Override(str(key).lstrip("+"), (value,), "++" if "+" in str(key) else None) for key, value in plain.items()
    )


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
    release = release_of(dict(leaves(config)))
    return LaunchSpec(_without_copies(config, overrides, release), overrides, release, tuple(command.unseen))


def _without_copies(config: Tree, overrides: Iterable[Override], release: str | None) -> Tree:
    """Unset the copies that `--resolve` wrote out, so that an override of their originals reaches them as in VERL."""
    written, overridden = dict(leaves(config)), keys_set_by(overrides)
    originals = release_named(release or NEWEST).originals
    for copy, original in originals.items():
        if copy in written and original in written and written[copy] == written[original]:
            config = without(config, copy)
            if original in overridden and copy not in overridden and classify(copy) is not KeyClass.HARMLESS:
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


def keys_set_by(overrides: Iterable[Override]) -> set[str]:
    """The dotted keys that some overrides give a value, those within a dictionary included."""
    trees = (merged({}, override.name, value) for override in overrides for value in override.values)
    return {name for tree in trees for name, _ in leaves(tree)}


def _refuse_typing_mistakes(spec: LaunchSpec) -> None:
    """Hydra refuses a key that its config lacks, unless a `+` adds it. Of a config out of sight, nothing is known."""
    if spec.unseen:
        return
    real = spec.keys_added() | {name for name, _ in leaves(spec.config)}
    unknown = sorted(name for name in keys_set_by(spec.overrides) - real if classify(name) is KeyClass.UNKNOWN)
    meant = {name: near_miss(name) for name in unknown[:_MOST_MISTAKES_NAMED]}
    faults = [f"{quote(name)} is not a key of VERL. Did you mean {key}?" for name, key in meant.items() if key]
    if faults:
        raise RlvrambenchError("\n  ".join(["cannot read the overrides:", *faults]))
