"""Matching and quoting what people type."""

import difflib
import re
from collections.abc import Iterable

_GAPS = re.compile(r"[\s_.()\-\u2010-\u2015\u200b\ufeff]+")


def snake(text: str) -> str:
    """'Query ID' as 'query_id'."""
    return _GAPS.sub("_", text).strip("_").casefold()


def squash(text: str) -> str:
    """The key under which 'Query ID', 'queryId' and 'query_id' are one name."""
    return _GAPS.sub("", text).casefold()


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot drive a terminal or split a cell."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(text: str, limit: int = 80) -> str:
    """Printable text in quotes, cut after `limit` characters."""
    return "'" + printable(text[:limit]) + ("...'" if len(text) > limit else "'")


def listing(names: Iterable[str], limit: int = 12) -> str:
    """The first `limit` names, with commas between them, and a count of the rest."""
    items = list(names)
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(printable(item[:80]) for item in items[:limit]) + rest


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Such as '1 row' or '2,000 rows'. `nouns` is the plural, where an s does not make it."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def nearest(text: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that is most like `text`; None if none is as alike as `cutoff`, which runs from 0 to 1."""
    by_key = {squash(choice): choice for choice in choices}
    matches = difflib.get_close_matches(squash(text[:200]), by_key, n=1, cutoff=cutoff)
    return by_key[matches[0]] if matches else None


def did_you_mean(text: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A question that names the nearest choice, to end a sentence with; or nothing."""
    near = nearest(text, choices, cutoff)
    return f". Did you mean {printable(near)}?" if near else ""


def unknown(kind: str, text: str, choices: Iterable[str]) -> str:
    """Say that `text` is no `kind` that we know, and list the choices."""
    valid = list(choices)
    return f"unknown {kind} {quote(text)}; choose from {listing(valid, 30)}{did_you_mean(text, valid)}"
