"""All that a user gave, in any of its forms, as one config and its overrides."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike
from rlvrambench.text import quote
from rlvrambench.verl.bearing import Bearing, classify
from rlvrambench.verl.command import sort_words
from rlvrambench.verl.config_file import read_config_file
from rlvrambench.verl.launch import Launch, launch_of
from rlvrambench.verl.near_miss import near_miss
from rlvrambench.verl.overrides import MAX_SWEEP, Override, parse_override
from rlvrambench.verl.tree import Tree, leaves, merged, without
from rlvrambench.verl.words import words_of

Overrides = PathLike | Iterable[PathLike] | Mapping[str, Any]

_MOST_MISTAKES_NAMED = 20


@dataclass(frozen=True)
class Request:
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
        """Apply the overrides.

        Args:
            changes: Values by key, as if they were further overrides at the end.

        Returns:
            One launch for each combination of the swept values.

        Raises:
            RlvrambenchError: A modelled key's value cannot be read, or the sweep is too large.
        """
        overrides = _effective(
            [*self.overrides, *(Override(name, (value,)) for name, value in (changes or {}).items())]
        )
        sweeps = {override.name: override.values for override in overrides if len(override.values) > 1}
        if (count := math.prod(map(len, sweeps.values()))) > MAX_SWEEP:
            raise RlvrambenchError(f"the sweep has {count:,} launches; the limit is {MAX_SWEEP}")
        combinations = [dict(zip(sweeps, values, strict=True)) for values in product(*sweeps.values())]
        return [launch_of(_applied(self.config, overrides, swept), swept) for swept in combinations]

    def keys_added(self) -> set[str]:
        """Find the keys that the user knows to be new.

        Returns:
            Each key that an override with a `+` sets.
        """
        return _keys_set_by(override for override in self.overrides if override.adds)


def read_request(given: Overrides) -> Request:
    """Read a launch in any of the forms that `advise` takes.

    Args:
        given: A launch command or a config file's path; a list of overrides and paths; or a mapping, flat or nested.

    Returns:
        The request.

    Raises:
        RlvrambenchError: It cannot be read, or an override is a near miss of a key that bears on memory.
    """
    if isinstance(given, Mapping):
        request = Request({}, _overrides_of_mapping(given))
    elif isinstance(given, Iterable | os.PathLike):
        request = _request_of_arguments([given] if isinstance(given, str | os.PathLike) else given)
    else:
        raise RlvrambenchError("the overrides must be a command, a config file's path, a list or a mapping")
    _refuse_typing_mistakes(request)
    return request


def _overrides_of_mapping(mapping: Mapping[str, Any]) -> tuple[Override, ...]:
    from omegaconf import OmegaConf

    # Reading an OmegaConf config in any other way would run its resolvers.
    plain: Any = OmegaConf.to_container(mapping, resolve=False) if OmegaConf.is_config(mapping) else mapping
    return tuple(Override(str(key).lstrip("+"), (value,), str(key).startswith("+")) for key, value in plain.items())


def _request_of_arguments(arguments: Iterable[PathLike]) -> Request:
    command = sort_words(words_of(arguments))
    config: Tree = {}
    saved_overrides = []
    for path in command.files:
        content = read_config_file(path)
        if isinstance(content, list):
            saved_overrides += content
        else:
            for key, value in content.items():
                config = merged(config, str(key), value)
    if "defaults" in config:
        config = without(config, "defaults")
        command.unseen.append(
            "The config has a defaults list, whose files were not read; give the config that Hydra prints with "
            "--cfg job --resolve."
        )
    overrides = tuple(parse_override(word) for word in (*saved_overrides, *command.overrides))
    return Request(config, overrides, tuple(command.unseen))


def _effective(overrides: list[Override]) -> list[Override]:
    """As in Hydra, a later value of a key ends its sweep. A sweep of a harmless key is kept whole, as one value."""
    last_of = {override.name: override for override in overrides}
    effective = []
    for override in overrides:
        if len(override.values) <= 1:
            effective.append(override)
        elif classify(override.name) is Bearing.HARMLESS:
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


def _refuse_typing_mistakes(request: Request) -> None:
    """Hydra refuses a key that its config lacks, unless a `+` adds it. Of a config out of sight, nothing is known."""
    if request.unseen:
        return
    real = request.keys_added() | {name for name, _ in leaves(request.config)}
    unknown = sorted(name for name in _keys_set_by(request.overrides) - real if classify(name) is Bearing.UNKNOWN)
    meant = {name: near_miss(name) for name in unknown[:_MOST_MISTAKES_NAMED]}
    faults = [f"{quote(name)} is not a key of VERL. Did you mean {key}?" for name, key in meant.items() if key]
    if faults:
        raise RlvrambenchError("\n  ".join(["cannot read the overrides:", *faults]))
