"""The board: every entry rescored from its predictions, and ranked overall, per suite and per track."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.entries import (
    SUBMISSIONS,
    Entry,
    LabelUse,
    check_not_a_link,
    folder_name,
    identity,
    passes_for,
    read_entry,
    read_predictions,
    submitted_folders,
)
from rlvrambench.ranking.lookup import EntryLike, baseline_entry, find_entry
from rlvrambench.scoring import resampling
from rlvrambench.scoring.block import Block, measure
from rlvrambench.scoring.counts import Counts
from rlvrambench.scoring.evidence import Evidence, Scope, load_scope
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.folder import ALL
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import listing, printable, quote, unknown
from rlvrambench.version import FORMAT_VERSION

Entries = Iterable[PathLike] | Mapping[str, EntryLike] | None
Progress = Callable[[list[str]], Iterable[str]]  # wraps the names of the baselines, as they are run


@dataclass(frozen=True, eq=False)
class Member:
    """An entry on a board, with its valid submissions by suite."""

    entry: Entry
    submissions: dict[str, Submission]


def read_members(entries: Entries, suites: Mapping[str, Suite]) -> list[Member]:
    """The entries that were named or, without any, those submitted. One error names every bad one."""
    members, faults = [], {}
    for name, find in _finders(entries, suites).items():
        try:
            entry = find()
            members.append(Member(entry, read_predictions(entry, suites)))
        except RlvrambenchError as error:
            faults[name] = str(error)
    if entries is None:
        faults |= _borrowed_names([member.entry for member in members])
    if faults:
        lines = [f"entry {quote(name)} cannot be ranked:\n{why}" for name, why in faults.items()]
        raise RlvrambenchError("\n".join(lines))
    # One entry may have been named twice, as by its name and by its folder.
    return list({(member.entry.name, member.entry.origin): member for member in members}.values())


def _finders(entries: Entries, suites: Mapping[str, Suite]) -> dict[str, Callable[[], Entry]]:
    def submitted(folder: Path) -> Entry:
        check_not_a_link(folder)
        return read_entry(folder)

    def named(name: str, given: EntryLike) -> Entry:
        entry = find_entry(given, suites)
        is_that_baseline = entry.baseline and entry.name == name
        return entry if is_that_baseline else replace(entry, name=name, origin=f"{name} (given)", baseline=False)

    if entries is None:
        return {folder.name: partial(submitted, folder) for folder in submitted_folders()}
    if isinstance(entries, Mapping):
        return {str(name): partial(named, str(name), given) for name, given in entries.items()}
    paths = [entries] if isinstance(entries, str | os.PathLike) else list(entries)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise RlvrambenchError("predictions in memory need names: pass a mapping of name to predictions")
    return {os.fspath(path): partial(find_entry, path, suites) for path in sorted(paths, key=os.fspath)}


def _borrowed_names(entries: list[Entry]) -> dict[str, str]:
    """By folder: each entry whose name passes for another's. A name belongs to the folder that is called so."""

    def owns_its_name(entry: Entry) -> bool:
        return Path(entry.origin).name.casefold() == folder_name(entry.name).casefold()

    faults = {}
    for entry in entries:
        for other in entries:
            if other is entry or not passes_for(entry.name, other.name):
                continue
            if owns_its_name(other) or not owns_its_name(entry):
                why = f"its name {quote(entry.name)} would pass for that of {shown(other.origin)}; choose another"
                faults[Path(entry.origin).name] = why
    return faults


def chosen_baselines(baselines: bool | str | Iterable[str] | None) -> list[str]:
    """Their names: all, none, or those given."""
    if not isinstance(baselines, Iterable):
        return list(BUILT_INS) if baselines else []
    names = [baselines] if isinstance(baselines, str) else list(dict.fromkeys(baselines))
    if strangers := [name for name in names if name not in BUILT_INS]:
        raise RlvrambenchError(unknown("baseline", str(strangers[0]), BUILT_INS))
    return names


def baseline_members(names: Iterable[str], suites: Mapping[str, Suite]) -> tuple[list[Member], list[str]]:
    """The baselines that can run on these suites, and why any other cannot."""
    members, left_out = [], []
    for name in names:
        try:
            entry = baseline_entry(name, suites)
        except SuiteError as error:
            left_out.append(str(error))
        else:
            members.append(Member(entry, read_predictions(entry, suites)))
    return members, left_out


def told_apart(members: list[Member]) -> list[Member]:
    """The members in order of name. Any but a baseline whose name reads as another's goes by where it came from."""
    namesakes = Counter(identity(member.entry.name) for member in members)

    def renamed(member: Member) -> Member:
        entry = member.entry
        if entry.baseline or namesakes[identity(entry.name)] == 1:
            return member
        where = entry.origin if entry.origin != entry.name else f"./{entry.origin}"
        return replace(member, entry=replace(entry, name=where))

    return sorted(map(renamed, members), key=lambda member: (member.entry.name, member.entry.origin))


def warnings_about(member: Member, suites: Mapping[str, Suite]) -> Iterator[str]:
    """What a reader of the board should know about one member."""
    entry, who = member.entry, printable(member.entry.name)
    for name, submission in member.submissions.items():
        yield from submission.notices
        suite, current = printable(name), suites[name].fingerprint
        if entry.fingerprints.get(name, current) != current:
            made = printable(entry.fingerprints[name])
            yield f"{who} was made for fingerprint {made} of {suite}, and is rescored on {current}"
        if not submission.covers(ALL):
            yield f"{who} answers only part of {suite}, and is ranked only on {listing(submission.tracks())}"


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
