"""What the page's first screen says: who leads, and who is close."""

from dataclasses import dataclass

from rlvrambench.ranking.board import Standing
from rlvrambench.ranking.entries import LabelUse
from rlvrambench.render.page.views import View


@dataclass(frozen=True)
class Headline:
    """The top of one view.

    Attributes:
        leaders: The entries in first place. The figures and the tests are those of the first of them.
        followers: The other ranked entries.
        close: Those of the followers that are not shown to differ from the leader.
        best_blind: The best blind entry, unless one leads or there is none.
    """

    leaders: list[Standing]
    followers: list[Standing]
    close: list[Standing]
    best_blind: Standing | None


def headline_of(view: View) -> Headline | None:
    """The top of a view; None if it ranks nobody."""
    if not view.ranked:
        return None
    followers = [row for row in view.ranked if row.rank != 1]
    best_blind = next((row for row in view.ranked if row.label_use == LabelUse.blind), None)
    return Headline(
        leaders=[row for row in view.ranked if row.rank == 1],
        followers=followers,
        close=[row for row in followers if row.not_shown_to_differ],
        best_blind=best_blind if best_blind and best_blind.rank != 1 else None,
    )
