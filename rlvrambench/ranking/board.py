"""The board: every entry rescored from its predictions, and ranked overall, per suite and per track."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.problems import announce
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
from rlvrambench.scoring.counts import Counts
from rlvrambench.scoring.metrics import LABEL_SCORES, SORTS, loss_totals
from rlvrambench.scoring.scope import Scope, load_scope
from rlvrambench.scoring.summary import COLUMNS, Summary, summarize
from rlvrambench.states import Floats
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.folder import ALL
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import listing, printable, quote, unknown
from rlvrambench.version import FORMAT_VERSION

Entries = Iterable[PathLike] | Mapping[str, EntryLike] | None
BaselineProgress = Callable[[list[str]], Iterable[str]]  # wraps the names of the baselines, as they are run
_Submissions = dict[Entry, dict[str, Submission]]  # each entry's valid submissions, by suite

TIE_BREAKS = ("macro_f1", "approved_memory_failure", "accuracy")

_CSV_COLUMNS = (
    *("suite", "track", "name", "rank", "label_use", "predictions_sha256"),
    *("p_value", "not_shown_to_differ", "p_value_holm", *COLUMNS, "has_code"),
)


@dataclass(frozen=True)
class Standing:
    """One entry on one board. Each p-value is against the leader, and there is none without a test."""

    name: str
    rank: int | None  # shared by equals; None for a pooled entry, or one without the figure that ranks
    label_use: str
    score: Summary
    predictions_sha256: str  # the start of a hash of its labels
    p_value: float | None = None  # of macro-F1, uncorrected
    not_shown_to_differ: bool = False  # by `p_value_holm` on the overall board, and by `p_value` on any other
    p_value_holm: float | None = None  # `p_value`, corrected for the number of entries tested on this board
    p_values: dict[str, float] = field(default_factory=dict)  # uncorrected, by each tested metric that both have
    has_code: bool = False

    def to_dict(self) -> dict[str, Any]:
        """The standing as JSON."""
        facts = {key: value for key, value in vars(self).items() if key != "score"}
        of_labels = {name: p_value for name, p_value in self.p_values.items() if name in LABEL_SCORES}
        return facts | {"p_values": of_labels} | self.score.to_dict()


@dataclass(frozen=True)
class Board:
    """The standings overall, and by suite and track. `rlvrambench.Board` describes the fields."""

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

    def rows(self, suite: str | None, track: str = ALL) -> list[Standing]:
        """The standings on a suite or a track or, without a suite, overall."""
        return self.overall if suite is None else self.boards[suite][track]

    def signature(self, suite: str | None, track: str = ALL) -> str:
        """That of those standings."""
        return (self.overall_signature or "") if suite is None else self.signatures[suite][track]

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
            A row for each `suite`, `track` and entry (`name`), with its `rank`, `label_use`, p-values, metrics, the
            ends of their intervals and `has_code`. The overall result comes last, as the suite 'all'.
        """
        scopes = [(suite, track, rows) for suite, tracks in self.boards.items() for track, rows in tracks.items()]
        records = [
            {column: getattr(row, column, None) for column in _CSV_COLUMNS}
            | row.score.to_row()
            | {"suite": suite, "track": track}
            for suite, track, rows in [*scopes, (ALL, ALL, self.overall)]
            for row in rows
        ]
        return pd.DataFrame(records).astype({"rank": "Int64", "peak_queries": "Int64"})


def build_board(
    entries: Entries,
    suite: SuiteLike | None,
    baselines: bool | Iterable[str],
    sort: str,
    resamples: int,
    seed: int,
    progress: BaselineProgress,
) -> Board:
    """The board of `rlvrambench.rank`. `progress` shows how far the baselines have run."""
    resampling.check_options(resamples, seed)
    if sort not in SORTS:
        raise RlvrambenchError(unknown("column", sort, SORTS))
    whole = load_scope(ALL if suite is None else suite)
    whole.require_labels()
    submissions = _read_entries(entries, whole.suites)
    suites = whole.suites
    if suite is None and entries is not None and submissions:
        suites = {name: each for name, each in suites.items() if any(name in its for its in submissions.values())}
    absent = [entry.name for entry, its in submissions.items() if not its]
    warnings = [f"left out, with no predictions for {listing(whole.suites)}: {listing(absent)}"] if absent else []

    named = {entry.name for entry in submissions if entry.baseline}
    names = [name for name in _baseline_names(baselines) if name not in named]
    of_baselines, left_out = _read_baselines(progress(names), suites)
    submissions = _with_distinct_names({entry: its for entry, its in (submissions | of_baselines).items() if its})
    if not submissions:
        raise RlvrambenchError(f"there is nothing to rank: add an entry to {SUBMISSIONS}, or name some files")

    has_overall = whole.is_overall and len(suites) == len(whole.suites)
    if has_overall and (incomplete := [entry.name for entry, its in submissions.items() if whole.lacking(its)]):
        warnings.append(f"no overall result, which takes all of {listing(whole.suites)}: {listing(incomplete)}")
    warnings = [*_warnings_about(submissions, whole.suites), *warnings, *left_out]
    announce(*warnings)
    scopes = {
        name: {track: whole.of_suite(name, track) for track in (ALL, *each.query_set.by_track)}
        for name, each in suites.items()
    }
    ranked = partial(_standings, submissions, sort=sort, resamples=resamples, seed=seed)
    return Board(
        overall=ranked(whole) if has_overall else [],
        boards={name: {track: ranked(scope) for track, scope in tracks.items()} for name, tracks in scopes.items()},
        entries={entry.name: _about(entry) for entry in submissions},
        signatures={
            name: {track: scope.signature(resamples, seed) for track, scope in tracks.items()}
            for name, tracks in scopes.items()
        },
        overall_signature=whole.signature(resamples, seed) if has_overall else None,
        sort=sort,
        warnings=warnings,
        suites=suites,
        submissions={entry.name: its for entry, its in submissions.items()},
    )


def _read_entries(entries: Entries, suites: Mapping[str, Suite]) -> _Submissions:
    """The entries that were named or, without any, those submitted. One error names every bad one."""
    submissions, faults = {}, {}
    for name, given in _by_name(entries).items():
        try:
            if entries is None:
                check_not_a_link(given)
            entry = read_entry(given) if entries is None else find_entry(given, suites)
            if isinstance(entries, Mapping) and not (entry.baseline and entry.name == name):
                entry = replace(entry, name=name, origin=f"{name} (given)", baseline=False)
            submissions[entry] = read_predictions(entry, suites)
        except RlvrambenchError as error:
            faults[name] = str(error)
    if entries is None:
        faults |= _borrowed_names(list(submissions))
    if faults:
        lines = [f"entry {quote(name)} cannot be ranked:\n{why}" for name, why in faults.items()]
        raise RlvrambenchError("\n".join(lines))
    # One entry may have been named twice, as by its name and by its folder.
    distinct = {(entry.name, entry.origin): entry for entry in submissions}
    return {entry: submissions[entry] for entry in distinct.values()}


def _by_name(entries: Entries) -> dict[str, Any]:
    """What stands for each entry, under the name that an error calls it by."""
    if entries is None:
        return {folder.name: folder for folder in submitted_folders()}
    if isinstance(entries, Mapping):
        return {str(name): given for name, given in entries.items()}
    paths = [entries] if isinstance(entries, str | os.PathLike) else list(entries)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise RlvrambenchError("predictions in memory need names: pass a mapping of name to predictions")
    return {os.fspath(path): path for path in sorted(paths, key=os.fspath)}


def _borrowed_names(entries: list[Entry]) -> dict[str, str]:
    """By folder: each entry whose name passes for another's. A name belongs to the folder that is called so."""

    def owns_its_name(entry: Entry) -> bool:
        return Path(entry.origin).name.casefold() == folder_name(entry.name).casefold()

    faults = {}
    for entry, other in permutations(entries, 2):
        if passes_for(entry.name, other.name) and (owns_its_name(other) or not owns_its_name(entry)):
            why = f"its name {quote(entry.name)} would pass for that of {shown(other.origin)}; choose another"
            faults[Path(entry.origin).name] = why
    return faults


def _baseline_names(baselines: bool | str | Iterable[str] | None) -> list[str]:
    if not isinstance(baselines, Iterable):
        return list(BUILT_INS) if baselines else []
    names = [baselines] if isinstance(baselines, str) else list(dict.fromkeys(baselines))
    for name in names:
        if name not in BUILT_INS:
            raise RlvrambenchError(unknown("baseline", str(name), BUILT_INS))
    return names


def _read_baselines(names: Iterable[str], suites: Mapping[str, Suite]) -> tuple[_Submissions, list[str]]:
    """The baselines that can run on these suites, and why any other cannot."""
    submissions, left_out = {}, []
    for name in names:
        try:
            entry = baseline_entry(name, suites)
        except SuiteError as error:
            left_out.append(str(error))
        else:
            submissions[entry] = read_predictions(entry, suites)
    return submissions, left_out


def _with_distinct_names(submissions: _Submissions) -> _Submissions:
    """The entries in order of name. Any but a baseline whose name reads as another's goes by where it came from."""
    uses_of_name = Counter(identity(entry.name) for entry in submissions)

    def renamed(entry: Entry) -> Entry:
        if entry.baseline or uses_of_name[identity(entry.name)] == 1:
            return entry
        return replace(entry, name=entry.origin if entry.origin != entry.name else f"./{entry.origin}")

    distinct = {renamed(entry): its for entry, its in submissions.items()}
    return {entry: distinct[entry] for entry in sorted(distinct, key=lambda entry: (entry.name, entry.origin))}


def _about(entry: Entry) -> dict[str, Any]:
    return {
        "description": entry.description,
        "authors": list(entry.authors),
        "link": entry.link,
        "baseline": entry.baseline,
        "has_code": entry.has_code,
        "outside_data": entry.outside_data,
    }


def _warnings_about(submissions: _Submissions, suites: Mapping[str, Suite]) -> Iterator[str]:
    for entry, by_suite in submissions.items():
        for name, submission in by_suite.items():
            yield from submission.notices
            who, suite, current = printable(entry.name), printable(name), suites[name].fingerprint
            if (made_for := entry.fingerprints.get(name, current)) != current:
                yield f"{who} was made for fingerprint {printable(made_for)} of {suite}, and is rescored on {current}"
            if not submission.covers(ALL):
                yield f"{who} answers only part of {suite}, and is ranked only on {listing(submission.tracks())}"


class _BySetting(NamedTuple):
    """All that the paired tests need of an entry, which is far less than its sample."""

    counts: Counts
    losses: dict[str, Floats]


def _standings(submissions: _Submissions, scope: Scope, sort: str, resamples: int, seed: int) -> list[Standing]:
    """Those of the entries that answer all of a scope: best first, and then those that cannot be ranked."""
    rows, by_setting = [], {}
    for entry, its in submissions.items():
        if sample := scope.sample(its):
            digest = hashlib.sha256(sample.predicted.astype("u1").tobytes()).hexdigest()[:12]
            label_use, summary = entry.label_use_on(list(scope.suites)), summarize(sample, resamples, seed)
            rows.append(Standing(entry.name, None, label_use, summary, digest, has_code=entry.has_code))
            by_setting[entry.name] = _BySetting(sample.weighted_by_setting, loss_totals(sample))
    rows.sort(key=lambda row: _sort_key(row.score, sort))

    ranked: list[Standing] = []
    unranked = []
    first_place: dict[tuple[float, ...], int] = {}
    for row in rows:
        if row.label_use == LabelUse.pooled or getattr(row.score, sort) is None:
            unranked.append(row)
        else:
            ranked.append(replace(row, rank=first_place.setdefault(_sort_key(row.score, sort), len(ranked) + 1)))
    if resamples:
        ranked[1:] = _against_the_leader(ranked, by_setting, scope, resamples, seed)
    return ranked + unranked


def _sort_key(summary: Summary, sort: str) -> tuple[float, ...]:
    """Less is better. Equal fractions can differ in the last bit of a float, and that is all the rounding removes."""
    values = [(round(float(getattr(summary, name) or 0), 13), SORTS[name].better) for name in (sort, *TIE_BREAKS)]
    return tuple(-value if better == "higher" else value for value, better in values)


def _against_the_leader(
    ranked: list[Standing], by_setting: Mapping[str, _BySetting], scope: Scope, resamples: int, seed: int
) -> list[Standing]:
    """Every standing but the first, with its paired tests against that one."""
    if len(ranked) < 2:
        return []
    leader, *others = (by_setting[row.name] for row in ranked)
    tests = [
        resampling.p_values(leader.counts, other.counts, resamples, seed)
        | resampling.loss_p_values(leader.losses, other.losses, resamples, seed)
        for other in others
    ]
    corrected = resampling.holm([p_values["macro_f1"] for p_values in tests])
    rows = []
    for row, other, p_values, holm in zip(ranked[1:], others, tests, corrected, strict=True):
        deciding = holm if scope.is_overall else p_values["macro_f1"]
        differs = resampling.shown_to_differ(deciding, leader.counts, other.counts)
        tested = replace(row, p_value=p_values["macro_f1"], p_value_holm=holm, p_values=p_values)
        rows.append(replace(tested, not_shown_to_differ=not differs))
    return rows
