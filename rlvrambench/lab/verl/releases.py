"""The keys of each release of VERL, with their defaults, from data/verl_keys.csv."""

import csv
import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

from rlvrambench.files.reading import DATA, read_text

RELEASES = ("0.4.1", "0.5.0", "0.6.0", "0.6.1", "0.7.0", "0.7.1", "0.8.0", "0.9.0", "0.9.1")  # also in order as text
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]

_FEWEST_KEYS_OF_WHOLE_CONFIG = 150  # a record of the oldest keeps 190, and the longest scripts set about 100


@dataclass(frozen=True)
class Release:
    """A release's config. Each key has a default, or else is a copy of the key that `originals` gives."""

    defaults: dict[str, Any]
    originals: dict[str, str]

    def __contains__(self, name: object) -> bool:
        return name in self.defaults or name in self.originals


@cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(DATA / "verl_keys.csv").splitlines()))


@cache
def release_named(name: str) -> Release:
    """The config of one of RELEASES."""
    rows = [row for row in _rows() if row["first_release"] <= name <= row["last_release"]]
    return Release(
        defaults={row["key"]: json.loads(row["default"]) for row in rows if row["default"]},
        originals={row["key"]: row["copy_of"] for row in rows if row["copy_of"]},
    )


def release_of(names: Collection[str]) -> str | None:
    """The release of a whole config with these keys: the oldest that knows most of them. None for a few overrides."""
    if len(names) < _FEWEST_KEYS_OF_WHOLE_CONFIG:
        return None
    given, known = set(names), {}
    for name in RELEASES:
        release = release_named(name)
        known[name] = len(release.defaults.keys() & given) + len(release.originals.keys() & given)
    best = max(known, key=known.__getitem__)
    return best if known[best] >= _FEWEST_KEYS_OF_WHOLE_CONFIG else None


@cache
def default_texts() -> frozenset[tuple[str, str]]:
    """Each key with a default that it has in some release, as text."""
    return frozenset((row["key"], str(json.loads(row["default"]))) for row in _rows() if row["default"])
