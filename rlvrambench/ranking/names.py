"""Entries' names: which can be a folder's, and which would pass for another's."""

import re
import unicodedata
import urllib.parse
from collections.abc import Iterable
from functools import lru_cache

from rlvrambench.errors import RlvrambenchError
from rlvrambench.text import quote

_NOT_A_FOLDER = re.compile(r"^[.\s]|[.\s]$|[/\\]|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


@lru_cache(maxsize=4096)
def identity(name: str) -> str:
    """What a reader sees of a name: its case, its invisible characters and the spaces around it tell nothing apart."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    visible = "".join(char for char in letters if char.isspace() or not _is_invisible(char))
    return " ".join(visible.split())


def _is_invisible(char: str) -> bool:
    return not char.isprintable() or bool(
        re.search("VARIATION SELECTOR|FILLER|JOINER|BLANK", unicodedata.name(char, ""))
    )


def passes_for(name: str, other: str) -> bool:
    """Whether `name` reads as `other`, if only by putting letters of another alphabet for a few Latin ones."""
    ours, theirs = identity(name), identity(other)
    if len(ours) != len(theirs):
        return False
    unlike = [(one, two) for one, two in zip(ours, theirs, strict=True) if one != two]
    return len(unlike) <= len(ours) / 3 and all(two.isascii() and _is_foreign_letter(one) for one, two in unlike)


def _is_foreign_letter(char: str) -> bool:
    """Cyrillic and Greek have letters that look like Latin ones. Greek's others are common in names, and stay."""
    return unicodedata.name(char, "").startswith("CYRILLIC") or char in "\u03b9\u03bd\u03bf"


def check_not_a_baseline(name: str, baselines: Iterable[str]) -> None:
    """Refuse a name that would pass for one of these."""
    for baseline in baselines:
        if passes_for(name, baseline):
            raise RlvrambenchError(f"{quote(name)} would pass for the baseline {baseline}; choose another name")


def folder_name(name: str) -> str:
    """The name of an entry's folder. What Windows forbids there would break its checkout of the whole repository."""
    return re.sub(r'[<>:"|?*%]', lambda match: urllib.parse.quote(match[0]), name)


def check_fits_a_folder(name: str) -> None:
    """Refuse a name that cannot be a folder's."""
    if _NOT_A_FOLDER.search(name) or not name.isprintable():
        raise RlvrambenchError(
            f"the name {quote(name)} cannot be a folder's: leave out slashes and control characters, "
            "a dot or space at either end, and names that Windows reserves"
        )
