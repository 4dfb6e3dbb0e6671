"""A config as Hydra holds one: read from a file, changed by overrides, and resolved."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike, decode_text, read_bytes, shown
from rlvrambench.lab.verl.command import TWO_WAYS
from rlvrambench.lab.verl.keys import TYPED_KEYS
from rlvrambench.problems import announce
from rlvrambench.text import plural, printable, quote

Tree = dict[str, Any]

_MAX_DEPTH = 32
_MAX_MIB = 1
_MAX_NODES = 10_000  # keys and values; VERL's whole config has about 2,200

_TOP_LEVEL_KEY = re.compile(r"""^["']?[a-z_][\w.]*["']?[^\S\n]*:(\s|$)""", re.MULTILINE)
_MAY_BE_CONFIG = re.compile(r"""[\s{}\]"'-]|\w+:(\s|$)""")


def read_config_file(path: str) -> dict[Any, Any] | list[str]:
    """A file's config, unresolved; or its list of overrides, as in the overrides.yaml that Hydra saves."""
    text = decode_text(read_bytes(path, _MAX_MIB))
    if text.startswith("#!"):
        raise RlvrambenchError(f"{shown(path)} is a script, and {TWO_WAYS}")
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON is YAML, except that it may be indented with tabs
    content = _load(_without_log_lines(text, path), path)
    is_overrides = isinstance(content, list) and all(isinstance(item, str) and "=" in item for item in content)
    if not content or not (isinstance(content, dict) or is_overrides):
        raise RlvrambenchError(f"{shown(path)} holds no config, and {TWO_WAYS}")
    return content  # type: ignore[no-any-return]


def read_flat_config(path: PathLike) -> dict[str, Any]:
    """A file's config by dotted key. A value that cannot be resolved stays as it is written, and '???' is None."""
    content = read_config_file(os.fspath(path))
    if isinstance(content, list):
        raise RlvrambenchError(f"{shown(path)} is a list of overrides, not a whole config")
    tree = with_keys({}, content)
    resolver = Resolver(tree)
    resolved = {name: resolver.resolve_if_possible(name, written) for name, written in leaves(tree)}
    return {
        name: None if value == MISSING else value for name, value in leaves(resolved)
    }  # a section may be referred to


def _without_log_lines(text: str, path: str) -> str:
    """A script, or vLLM as it is imported, may print before Hydra does. Those lines are blanked, and counted."""
    first_key = _TOP_LEVEL_KEY.search(text)
    before = text[: first_key.start()].splitlines(keepends=True) if first_key else []
    printed = [line for line in before if line.strip() and not line.lstrip().startswith(("#", "---", "%"))]
    if not first_key or all(_MAY_BE_CONFIG.match(line) for line in printed):
        return text
    announce(
        f"{shown(path)}: skipped {plural(len(printed), 'line')} before the config, from {quote(printed[0].strip())}"
    )
    return "\n" * len(before) + text[first_key.start() :]


def _load(text: str, path: str) -> Any:
    import yaml  # type: ignore[import-untyped,unused-ignore]
    from omegaconf import OmegaConf

    try:
        if not _has_sections(text, path):
            return None
        content = OmegaConf.to_container(OmegaConf.create(text), resolve=False)
        str(content)  # raises for an integer of thousands of digits
        return content
    except RlvrambenchError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RlvrambenchError(
            f"{shown(path)}{line} is not valid YAML or JSON: {printable(str(error.problem)[:200])}. "
            "If a script printed other lines around the config, delete them."
        ) from None
    except Exception as error:  # PyYAML lets out whatever a value's constructor raises, as for `!!timestamp x`
        cause = printable(str(error).partition("\n")[0][:200])
        raise RlvrambenchError(
            f"{shown(path)} is not a config: a key, a value or a tag cannot be read ({cause})"
        ) from None


def _has_sections(text: str, path: str) -> bool:
    """Whether the text is more than one value. Each alias counts as all that it stands for, and nothing is built."""
    import yaml

    nodes, has_sections = 0, False
    size_of_anchor: dict[str | None, int] = {}
    open_sections: list[tuple[str | None, int]] = []  # each one's anchor, and the nodes before it
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            is_circular = any(anchor == event.anchor for anchor, _ in open_sections)
            nodes += _MAX_NODES + 1 if is_circular else size_of_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            size_of_anchor[event.anchor] = 1 + len(event.value) // 1000  # so that long text is not repeated freely
            nodes += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            open_sections.append((event.anchor, nodes))
            nodes, has_sections = nodes + 1, True
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before = open_sections.pop()
            size_of_anchor[anchor] = nodes - nodes_before
        if nodes > _MAX_NODES or len(open_sections) > _MAX_DEPTH:
            raise RlvrambenchError(
                f"{shown(path)} is past the limit of {_MAX_NODES:,} keys and values, or of {_MAX_DEPTH} levels"
            )
    return has_sections


def merged(tree: Tree, name: str, value: Any, depth: int = 1) -> Tree:
    """A copy with one dotted key set. A dictionary is merged into the section that is there."""
    if depth > _MAX_DEPTH:
        raise RlvrambenchError(f"the key {quote(name)} lies deeper than the limit of {_MAX_DEPTH} levels")
    first, _, rest = name.partition(".")
    changes = {rest: value} if rest else value
    if not isinstance(changes, Mapping):
        return tree | {first: value}
    section = tree[first] if isinstance(tree.get(first), dict) else {}
    return tree | {first: with_keys(section, changes, depth + 1)}


def with_keys(tree: Tree, changes: Mapping[Any, Any], depth: int = 1) -> Tree:
    """A copy with a mapping merged into it, flat or nested."""
    for name, value in changes.items():
        tree = merged(tree, str(name), value, depth)
    return tree


def without(tree: Tree, name: str) -> Tree:
    """A copy without one dotted key or section, which need not be there."""
    first, _, rest = name.partition(".")
    if not rest:
        return {key: value for key, value in tree.items() if key != first}
    return tree | {first: without(tree[first], rest)} if isinstance(tree.get(first), dict) else tree


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key that is no section, with its value."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


# OmegaConf's resolvers are global: `oc.env` is always among them, and any library may add one that runs code. So its
# parser is handed two look-ups of our own, for a plain reference and for `oc.select`, and can reach nothing else.

MISSING = "???"  # OmegaConf's mark of a value that must still be given
_LONGEST_TEXT = 4096


class Unresolved(ValueError):
    """A value cannot be worked out. The message follows the key's name and its value."""


class _NotSet(Unresolved):
    """A reference names a key that is not there."""


class Resolver:
    """The values of one config, worked out when they are asked for. A typed key that it lacks has VERL's default."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._resolved: dict[str, Any] = {}
        self._in_progress: set[str] = set()

    def resolve(self, name: str, value: Any) -> Any:
        """The value that is written at a key, with every reference filled in. Raises Unresolved if one cannot be."""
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

    def resolve_if_possible(self, name: str, value: Any) -> Any:
        """Likewise, but a value that cannot be worked out stays as it is written."""
        try:
            return self.resolve(name, value)
        except Unresolved:
            return value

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
