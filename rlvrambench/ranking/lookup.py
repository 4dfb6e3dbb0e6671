"""What a user means by an entry: a file, a folder, a name, or predictions in memory."""

import os
from collections.abc import Mapping
from pathlib import Path

from rlvrambench.errors import RlvrambenchError, SubmissionError
from rlvrambench.files.reading import STDIO, PathLike, shown
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.problems import Report, announce
from rlvrambench.ranking.entries import (
    METADATA,
    Entry,
    check_not_a_link,
    read_entry,
    read_predictions,
    submitted_folder,
    submitted_folders,
)
from rlvrambench.scoring.scope import Scope
from rlvrambench.submission.reading import by_suite, holds_none_of, name_of, unreadable
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, unknown

EntryLike = Predictions | Mapping[str, Predictions]


def find_entry(given: EntryLike, suites: Mapping[str, Suite]) -> Entry:
    """The entry that `given` stands for. Predictions that name no suite answer the first.

    A file comes before anything else of its name, then a folder of predictions, a baseline, and a submitted entry.
    """
    first, found = next(iter(suites)), by_suite(given, suites)
    strangers = [name for name in found or () if name not in (*suites, *BUNDLED)]
    if not isinstance(given, str | os.PathLike):
        if strangers:
            raise RlvrambenchError(unknown("suite", strangers[0], dict.fromkeys([*suites, *BUNDLED])))
        return Entry(name_of(given), found or {first: given}, name_of(given))

    path = Path(given)
    answered = {name: found[name] for name in suites if found and name in found}
    is_stored = found is not None and os.path.lexists(path / METADATA)
    is_name = isinstance(given, str) and path.name == given and given != STDIO
    if is_stored or answered:
        if is_name and given in BUILT_INS:
            announce(f"{given} was taken as the folder of that name, not as the baseline")
        if is_stored:
            return read_entry(path)
        if strangers:
            files = listing(f"{name}.csv" for name in strangers)
            announce(f"{shown(path)}: left out {files}, since no suite here has that name")
        return Entry(path.resolve().name, answered, path.as_posix())

    if is_name and (found is not None or not os.path.lexists(path)) and (entry := _named(path.name, suites)):
        return entry
    if found is not None:
        raise _unreadable(path, holds_none_of(suites))
    if is_name and not path.suffix and not os.path.lexists(path):
        names = [*BUILT_INS, *(folder.name for folder in submitted_folders())]
        raise _unreadable(
            given, f"there is no such file, and it is an {unknown('baseline or entry', path.name, names)}"
        )
    return Entry(path.stem, {first: os.fspath(given)}, path.as_posix())


def _named(name: str, suites: Mapping[str, Suite]) -> Entry | None:
    """The baseline or the submitted entry of this name, if there is one."""
    if name in BUILT_INS:
        return baseline_entry(name, suites)
    if folder := submitted_folder(name):
        check_not_a_link(folder)
        return read_entry(folder)
    return None


def baseline_entry(name: str, suites: Mapping[str, Suite]) -> Entry:
    """A built-in predictor's answers to these suites. Raises SuiteError if one lacks a column that it needs."""
    from rlvrambench.predictors.baselines import baseline_predictions  # the runner, which scoring a file never needs

    built_in = BUILT_INS[name]
    return Entry(
        name=name,
        predictions={key: baseline_predictions(name, suite) for key, suite in suites.items()},
        origin=name,
        description=built_in.description,
        label_use={key: built_in.label_use(suite) for key, suite in suites.items()},
        baseline=True,
        code=dict.fromkeys(suites, name),
    )


def answers_to(entry: Entry, scope: Scope) -> dict[str, Submission]:
    """An entry's submissions to a scope, by suite. One suite must be answered in full; of several, some may not be."""
    submissions = read_predictions(entry, scope.suites, None if scope.is_overall else scope.track)
    if not submissions:
        has = f"it has predictions for {listing(entry.predictions)}, but none for {listing(scope.suites)}"
        raise _unreadable(entry.origin, f"{has}; pass --suite")
    announce(*(notice for submission in submissions.values() for notice in submission.notices))
    return submissions


def _unreadable(given: PathLike, why: str) -> SubmissionError:
    return SubmissionError(Report([unreadable(os.fspath(given), why)]))
