"""The board: every entry rescored from its predictions, and ranked overall, per suite and per track."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.ranking.entry import Entry
from rlvrambench.ranking.field import (
    Entries,
    Member,
    Progress,
    baseline_members,
    chosen_baselines,
    read_members,
    told_apart,
    warnings_about,
)
from rlvrambench.ranking.standings import TIE_BREAKS, Contender, Standing, standings
from rlvrambench.ranking.stored import SUBMISSIONS
from rlvrambench.scoring import resampling
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.scoring.scope import Scope, load_scope
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import listing, unknown
from rlvrambench.version import FORMAT_VERSION


@dataclass(frozen=True, repr=False)
class Board:
    """The result of `rank`.

    Attributes:
        overall: The standings, best first, of the entries that answer every bundled suite; otherwise empty.
        boards: `boards[suite][track]` lists standings, best first. The track 'all' is the whole suite.
        entries: By name: description, authors, link, and whether it is a baseline.
        signatures: By suite and track.
        overall_signature: That of `overall`, if the board covers every bundled suite.
        sort: The metric that ranks.
        warnings: What a reader should know.
    """

    overall: list[Standing]
    boards: dict[str, dict[str, list[Standing]]]
    entries: dict[str, dict[str, Any]]
    signatures: dict[str, dict[str, str]]
    overall_signature: str | None
    sort: str
    warnings: list[str]
    # For the page, which draws more than the figures. These are not public.
    suites: dict[str, Suite] = field(compare=False)
    submissions: dict[str, dict[str, Submission]] = field(compare=False)  # by entry and suite

    def to_dict(self) -> dict[str, Any]:
        """Return what leaderboard.json holds."""
        return {
            "format_version": FORMAT_VERSION,
            "sort": self.sort,
            "confusion_layout": "confusion[observed][predicted]",
            "signatures": self.signatures,
            "overall_signature": self.overall_signature,
            "warnings": self.warnings,
            "entries": self.entries,
            "overall": [row.to_dict() for row in self.overall],
            "boards": {
                suite: {track: [row.to_dict() for row in rows] for track, rows in tracks.items()}
                for suite, tracks in self.boards.items()
            },
        }

    def to_frame(self) -> pd.DataFrame:
        """The board as a table.

        Returns:
            A row for each `suite`, `track` and entry (`name`), with its `rank`, `label_use`, p-values, metrics and
            the ends of their intervals. The overall result comes last, as the suite 'all'.
        """
        scopes = [(suite, track, rows) for suite, tracks in self.boards.items() for track, rows in tracks.items()]
        records = [
            {"suite": suite, "track": track, **row.facts(), **row.score.to_row()}
            for suite, track, rows in [*scopes, (ALL, ALL, self.overall)]
            for row in rows
        ]
        return pd.DataFrame(records).astype({"rank": "Int64", "peak_queries": "Int64"})

    def _summary(self) -> pd.DataFrame:
        frame = self.to_frame()
        return frame.loc[frame["track"] == ALL, ["suite", "rank", "name", *TIE_BREAKS, "label_use"]]

    def __repr__(self) -> str:
        return self._summary().to_string(index=False)

    def _repr_html_(self) -> str:
        return self._summary().to_html(index=False)


def rank(
    entries: Entries = None,
    *,
    suite: SuiteLike | None = None,
    baselines: bool | Iterable[str] = True,
    sort: str = "macro_f1",
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Board:
    """Rank entries beside the baselines.

    Args:
        entries: Files, folders of `<suite>.csv`, and names of baselines or submitted entries; or a mapping of name
            to anything that `score` takes. By default, those in ./leaderboard/submissions.
        suite: The one suite to rank on, or 'all'. By default, every bundled suite that an entry answers; a single
            file answers core.
        baselines: True for all of them, False for none, or the names of some.
        sort: The metric that ranks, such as 'peak_mae_mib'.
        resamples: How many random draws the intervals and tests take.
        seed: The seed of those draws.

    Returns:
        The `Board`.

    Raises:
        RlvrambenchError: An entry cannot be ranked. One error names every such entry.
    """
    return build_board(entries, suite, baselines, sort, resamples, seed, progress=iter)


def build_board(
    entries: Entries,
    suite: SuiteLike | None,
    baselines: bool | Iterable[str],
    sort: str,
    resamples: int,
    seed: int,
    progress: Progress,
) -> Board:
    """As `rank`, with a way to show how far the baselines have run."""
    resampling.check_options(resamples, seed, least=1)
    if sort not in SORTS:
        raise RlvrambenchError(unknown("column", sort, SORTS))
    whole = load_scope(ALL if suite is None else suite)
    members = read_members(entries, whole.suites)
    suites = whole.suites
    if suite is None and entries is not None:
        suites = _suites_answered(suites, members)
    absent = [member.entry.name for member in members if not member.submissions]
    warnings = [f"left out, with no predictions for {listing(whole.suites)}: {listing(absent)}"] if absent else []

    named = {member.entry.name for member in members if member.entry.baseline}
    names = [name for name in chosen_baselines(baselines) if name not in named]
    built_ins, left_out = baseline_members(progress(names), suites)
    members = told_apart([member for member in members + built_ins if member.submissions])
    if not members:
        raise RlvrambenchError(f"there is nothing to rank: add an entry to {SUBMISSIONS}, or name some files")

    def ranked(scope: Scope) -> list[Standing]:
        return standings(_contenders(members, scope), sort, resamples, seed, corrected_marks=scope.is_overall)

    scopes = {
        name: {track: whole.of_suite(name, track) for track in (ALL, *each.query_set.by_track)}
        for name, each in suites.items()
    }
    has_overall = whole.is_overall and len(suites) == len(whole.suites)
    if has_overall:
        warnings += _without_overall(members, whole)
    return Board(
        overall=ranked(whole) if has_overall else [],
        boards={name: {track: ranked(scope) for track, scope in tracks.items()} for name, tracks in scopes.items()},
        entries={member.entry.name: _about(member.entry) for member in members},
        signatures={
            name: {track: scope.signature(resamples, seed) for track, scope in tracks.items()}
            for name, tracks in scopes.items()
        },
        overall_signature=whole.signature(resamples, seed) if has_overall else None,
        sort=sort,
        warnings=[note for member in members for note in warnings_about(member, whole.suites)] + warnings + left_out,
        suites=suites,
        submissions={member.entry.name: member.submissions for member in members},
    )


def _suites_answered(suites: dict[str, Suite], members: list[Member]) -> dict[str, Suite]:
    """Those that some member answers or, without members, all of them."""
    answered = {name: each for name, each in suites.items() if any(name in m.submissions for m in members)}
    return answered if members else suites


def _contenders(members: list[Member], scope: Scope) -> Iterable[Contender]:
    for member in members:
        if evidence := scope.evidence(member.submissions):
            yield Contender(member.entry.name, member.entry.label_use_on(list(scope.suites)), evidence)


def _without_overall(members: list[Member], whole: Scope) -> list[str]:
    names = [member.entry.name for member in members if whole.lacking(member.submissions)]
    return [f"no overall result, which takes all of {listing(whole.suites)}: {listing(names)}"] if names else []


def _about(entry: Entry) -> dict[str, Any]:
    return {
        "description": entry.description,
        "authors": list(entry.authors),
        "link": entry.link,
        "baseline": entry.baseline,
    }
