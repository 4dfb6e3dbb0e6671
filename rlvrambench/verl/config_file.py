"""Read a config that Hydra printed or saved, as YAML or JSON, within limits."""

import re
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import decode_text, read_bytes, shown
from rlvrambench.problems import announce
from rlvrambench.text import plural, printable, quote
from rlvrambench.verl.command import TWO_WAYS
from rlvrambench.verl.tree import MAX_DEPTH

MAX_MIB = 1
MAX_NODES = 10_000  # keys and values; VERL's whole config has about 2,200

_TOP_LEVEL_KEY = re.compile(r"""^["']?[a-z_][\w.]*["']?[^\S\n]*:(\s|$)""", re.MULTILINE)
_MAY_BE_CONFIG = re.compile(r"""[\s{}\]"'-]|\w+:(\s|$)""")


def read_config_file(path: str) -> dict[Any, Any] | list[str]:
    """Read one file. Its interpolations are left as they are written.

    Args:
        path: The file, or '-' for standard input.

    Returns:
        The config; or a list of overrides, as in the overrides.yaml that Hydra saves.

    Raises:
        RlvrambenchError: It is a script, is neither of those two, or is past a limit.
    """
    text = decode_text(read_bytes(path, MAX_MIB))
    if text.startswith("#!"):
        raise RlvrambenchError(f"{shown(path)} is a script, and {TWO_WAYS}")
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON is YAML, except that it may be indented with tabs
    content = _load(_without_log_lines(text, path), path)
    is_overrides = isinstance(content, list) and all(isinstance(item, str) and "=" in item for item in content)
    if not content or not (isinstance(content, dict) or is_overrides):
        raise RlvrambenchError(f"{shown(path)} holds no config, and {TWO_WAYS}")
    return content  # type: ignore[no-any-return]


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
    from omegaconf.errors import OmegaConfBaseException

    try:
        if not _has_sections(text, path):
            return None
        return OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RlvrambenchError(
            f"{shown(path)}{line} is not valid YAML or JSON: {printable(str(error.problem)[:200])}. "
            "If a script printed other lines around the config, delete them."
        ) from None
    except (yaml.YAMLError, OmegaConfBaseException, ValueError, TypeError, LookupError, RecursionError) as error:
        first_line = str(error).partition("\n")[0]
        raise RlvrambenchError(f"{shown(path)} is not a config: {printable(first_line[:200])}") from None


def _has_sections(text: str, path: str) -> bool:
    """Whether the text is more than one value. Each alias counts as all that it stands for, and nothing is built."""
    import yaml

    nodes, has_sections = 0, False
    size_of_anchor: dict[str | None, int] = {}
    open_sections: list[tuple[str | None, int]] = []  # each one's anchor, and the nodes before it
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            is_circular = any(anchor == event.anchor for anchor, _ in open_sections)
            nodes += MAX_NODES + 1 if is_circular else size_of_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            size_of_anchor[event.anchor] = 1 + len(event.value) // 1000  # so that long text is not repeated freely
            nodes += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            open_sections.append((event.anchor, nodes))
            nodes, has_sections = nodes + 1, True
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before = open_sections.pop()
            size_of_anchor[anchor] = nodes - nodes_before
        if nodes > MAX_NODES or len(open_sections) > MAX_DEPTH:
            raise RlvrambenchError(
                f"{shown(path)} is past the limit of {MAX_NODES:,} keys and values, or of {MAX_DEPTH} levels"
            )
    return has_sections
