"""Everyone who is on a board: the entries and the baselines, read, checked and told apart by name."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.entry import Entry, read_predictions
from rlvrambench.ranking.lookup import EntryLike, baseline_entry, find_entry
from rlvrambench.ranking.names import folder_name, identity, passes_for
from rlvrambench.ranking.stored import check_not_a_link, read_entry, submitted_folders
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, printable, quote, unknown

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
