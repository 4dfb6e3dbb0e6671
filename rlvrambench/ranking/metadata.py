"""An entry's entry.toml: its limits, and what it may hold. The same checks run however an entry arrives."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import read_text, shown
from rlvrambench.ranking.entry import LabelUse
from rlvrambench.text import printable, quote, unknown
from rlvrambench.version import FORMAT_VERSION

METADATA = "entry.toml"
LIMIT_MIB = 1
MAX_NAME = 64
MAX_DOTS = 2000  # the memory that a dotted key takes to parse grows with the square of its length

_KEYS = {"format_version": int, "name": str, "description": str, "authors": list, "link": str, "suites": dict}
_SUITE_KEYS: dict[str, type] = {"label_use": str, "fingerprint": str}
_TYPES = {int: "a whole number", str: "text in quotes", list: "a list", dict: "a table"}


def read_metadata(path: Path) -> dict[str, Any]:
    """A checked entry.toml."""
    text = read_text(path, LIMIT_MIB)
    if text.count(".") > MAX_DOTS:
        raise RlvrambenchError(f"{shown(path)} has more full stops than the limit of {MAX_DOTS:,}")
    try:
        metadata = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise RlvrambenchError(f"{shown(path)} is not valid TOML: {printable(str(error)[:200])}") from None
    check_metadata(metadata, shown(path))
    return metadata


def check_metadata(metadata: dict[str, Any], where: str) -> None:
    """Raise an error that lists every fault."""
    version = metadata.get("format_version")
    if isinstance(version, int) and version != FORMAT_VERSION:
        raise RlvrambenchError(f"{where}: this rlvrambench reads only format_version = {FORMAT_VERSION}")
    well_typed: dict[str, Any] = {key: value for key, value in metadata.items() if type(value) is _KEYS.get(key)}
    faults = _table_faults(metadata, _KEYS, optional=("authors", "link")) + _text_faults(well_typed)
    if "suites" in well_typed:
        faults += _suite_faults(well_typed["suites"])
    if faults:
        raise RlvrambenchError("\n  ".join([f"{where}:", *faults[:20]]))


def _table_faults(table: dict[str, Any], keys: dict[str, type], optional: Sequence[str] = ()) -> list[str]:
    faults = [unknown("key", key, keys) for key in table if key not in keys]
    for key, kind in keys.items():
        if key in table and type(table[key]) is not kind:
            faults.append(f"{key} must be {_TYPES[kind]}")
        elif key not in table and key not in optional:
            faults.append(f"{key} is missing")
    return faults


def _text_faults(fields: dict[str, Any]) -> list[str]:
    faults = []
    if "name" in fields and not 0 < len(fields["name"].strip()) <= MAX_NAME:
        faults.append(f"name must have 1 to {MAX_NAME} characters")
    authors, link = fields.get("authors", []), fields.get("link", "")
    if not all(isinstance(author, str) for author in authors):
        faults.append("authors must be a list of names in quotes")
    if link and not (re.fullmatch(r"https?://[^\s<>]+", link) and link.isprintable()):
        faults.append(f"link must be an http:// or https:// address, not {quote(link)}")
    # Python keeps the bytes of an argument that the locale cannot decode as lone surrogates.
    texts = {key: fields.get(key, "") for key in ("name", "description")} | {"authors": "".join(map(str, authors))}
    undecoded = [key for key, text in texts.items() if re.search("[\ud800-\udfff]", text)]
    return faults + [f"{key} is not valid text in this locale; use a UTF-8 one" for key in undecoded]


def _suite_faults(suites: dict[str, Any]) -> list[str]:
    faults = [] if suites else ["suites is empty"]
    for name, table in suites.items():
        found = _table_faults(table, _SUITE_KEYS) if isinstance(table, dict) else ["must be a table"]
        if not found and table["label_use"] not in list(LabelUse):
            found.append(unknown("label_use", table["label_use"], LabelUse))
        faults += [f"suites.{shown(name)}: {fault}" for fault in found]
    return faults
