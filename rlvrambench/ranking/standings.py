"""The order of entries in one scope, and which of them are shown to differ from its leader."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from rlvrambench.ranking.entry import LabelUse
from rlvrambench.scoring import resampling
from rlvrambench.scoring.block import Block, measure
from rlvrambench.scoring.counts import Counts
from rlvrambench.scoring.evidence import Evidence
from rlvrambench.scoring.metrics import SORTS

TIE_BREAKS = ("macro_f1", "approved_memory_failure", "accuracy")


@dataclass(frozen=True)
class Standing:
    """One entry on one board.

    Attributes:
        name: The entry's name.
        rank: From 1, shared by equals. None for a pooled entry, or one without the figure that ranks the board.
        label_use: What its author declared.
        score: Its figures.
        predictions_sha256: The start of a hash of its labels.
        p_value: That of its macro-F1 against the leader's, uncorrected.
        not_shown_to_differ: Whether the test fails to tell it from the leader: by `p_value_holm` on the overall
            board, and by `p_value` on any other.
        p_value_holm: `p_value`, corrected by Holm's method for the number of entries tested on this board.
    """

    name: str
    rank: int | None
    label_use: str
    score: Block
    predictions_sha256: str
    p_value: float | None = None
    not_shown_to_differ: bool = False
    p_value_holm: float | None = None

    def facts(self) -> dict[str, Any]:
        """Everything but its figures."""
        return {key: value for key, value in vars(self).items() if key != "score"}

    def to_dict(self) -> dict[str, Any]:
        """The standing as JSON."""
        return self.facts() | self.score.to_dict()


@dataclass(frozen=True)
class Contender:
    """An entry's answers to one scope."""

    name: str
    label_use: str
    evidence: Evidence


@dataclass(frozen=True)
class _Scored:
    standing: Standing
    counts: Counts  # by setting, for the test against the leader
    rankable: bool
    merit: tuple[float, ...]  # less is better


def standings(
    contenders: Iterable[Contender], sort: str, resamples: int, seed: int, *, corrected_marks: bool
) -> list[Standing]:
    """The contenders' standings, best first, and then those that cannot be ranked."""
    scored = sorted((_score(contender, sort, resamples, seed) for contender in contenders), key=lambda s: s.merit)
    ranked = [item for item in scored if item.rankable]
    unranked = [item.standing for item in scored if not item.rankable]
    if not ranked:
        return unranked

    first_with_merit: dict[tuple[float, ...], int] = {}
    ranks = [first_with_merit.setdefault(item.merit, place) for place, item in enumerate(ranked, 1)]

    leader, *followers = ranked
    p_values = [resampling.p_values(leader.counts, item.counts, resamples, seed)["macro_f1"] for item in followers]
    rows = [replace(leader.standing, rank=1)]
    for item, rank, p_value, holm in zip(followers, ranks[1:], p_values, resampling.holm(p_values), strict=True):
        differing = int(resampling.differing(leader.counts, item.counts).sum())
        differs = resampling.shown_to_differ(holm if corrected_marks else p_value, differing)
        rows.append(
            replace(item.standing, rank=rank, p_value=p_value, p_value_holm=holm, not_shown_to_differ=not differs)
        )
    return rows + unranked


def _score(contender: Contender, sort: str, resamples: int, seed: int) -> _Scored:
    block = measure(contender.evidence, resamples, seed)
    digest = hashlib.sha256(contender.evidence.predicted.astype("u1").tobytes()).hexdigest()[:12]
    return _Scored(
        standing=Standing(contender.name, None, contender.label_use, block, digest),
        counts=contender.evidence.weighted_by_setting,
        rankable=contender.label_use != LabelUse.pooled and getattr(block, sort) is not None,
        merit=tuple(_merit(block, name) for name in (sort, *TIE_BREAKS)),
    )


def _merit(block: Block, name: str) -> float:
    # Equal fractions can differ in the last bit of a float, and that is all the rounding removes.
    value = round(float(getattr(block, name) or 0), 13)
    return -value if SORTS[name].better == "higher" else value
