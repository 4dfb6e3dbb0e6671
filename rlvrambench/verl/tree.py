"""A config as nested dictionaries, changed as Hydra changes one."""

from collections.abc import Iterator, Mapping
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.text import quote

Tree = dict[str, Any]

MAX_DEPTH = 32


def merged(tree: Tree, name: str, value: Any) -> Tree:
    """Set one key. A dictionary is merged into the section that is there.

    Args:
        tree: A config. It is not changed.
        name: A dotted key.
        value: Its value. A dictionary's own keys may be dotted too.

    Returns:
        The new config.

    Raises:
        RlvrambenchError: The key lies more than MAX_DEPTH deep.
    """
    return _merged(tree, name, value, 1)


def _merged(tree: Tree, name: str, value: Any, depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise RlvrambenchError(f"the key {quote(name)} lies deeper than the limit of {MAX_DEPTH} levels")
    first, _, rest = name.partition(".")
    changes = {rest: value} if rest else value
    if not isinstance(changes, Mapping):
        return tree | {first: value}
    section = tree[first] if isinstance(tree.get(first), dict) else {}
    for key, item in changes.items():
        section = _merged(section, str(key), item, depth + 1)
    return tree | {first: section}


def without(tree: Tree, name: str) -> Tree:
    """Delete one key or section.

    Args:
        tree: A config. It is not changed.
        name: A dotted key, which need not be there.

    Returns:
        The new config.
    """
    first, _, rest = name.partition(".")
    if not rest:
        return {key: value for key, value in tree.items() if key != first}
    return tree | {first: without(tree[first], rest)} if isinstance(tree.get(first), dict) else tree


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten a config.

    Args:
        tree: A config, or a section of one.
        prefix: That section's dotted name, with its last dot.

    Yields:
        Each dotted key that is no section, with its value.
    """
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
