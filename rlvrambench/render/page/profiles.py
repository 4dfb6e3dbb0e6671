"""What the page says of each entry, apart from its scores."""

import re
from dataclasses import dataclass

from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.board import Board

_PHONE_LINE = 15  # the characters of a name that fit beside the figures


@dataclass(frozen=True)
class Profile:
    """An entry's `number` on the page, what its author says of it, and whether it is a `baseline`, and `ours`."""

    number: int
    description: str
    authors: list[str]
    link: str
    baseline: bool
    ours: bool


def profiles_of(board: Board) -> dict[str, Profile]:
    """The profiles of a board's entries, by name. A user's entry is never ours, whatever it is called."""
    return {
        name: Profile(number, **about, ours=about["baseline"] and BUILT_INS[name].ours)
        for number, (name, about) in enumerate(board.entries.items())
    }


def name_parts(name: str) -> list[str]:
    """A name, cut after separators into parts that fit a phone's line where they can."""
    parts = [""]
    for word in re.split(r"(?<=[_+/])", name):
        if parts[-1] and len(parts[-1] + word) > _PHONE_LINE:
            parts.append("")
        parts[-1] += word
    return parts
