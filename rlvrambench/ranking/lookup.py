"""What a user means by an entry: a file, a folder, a name, or predictions in memory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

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
from rlvrambench.submission.reading import holds_none_of, name_of, suite_files, unreadable
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, unknown

EntryLike = Predictions | Mapping[str, Predictions]


def find_entry(given: EntryLike, suites: Mapping[str, Suite]) -> Entry:
    """The entry that `given` stands for. Predictions that name no suite answer the first.

    A file comes before anything else of its name, then a folder of predictions, a baseline, and a submitted entry.
    """
    first = next(iter(suites))
    if not isinstance(given, str | os.PathLike):
        predictions: dict[str, Any] = dict(given) if _is_by_suite(given, suites) else {first: given}
        return Entry(name_of(given), predictions, name_of(given))

    path = Path(given)
    is_name = isinstance(given, str) and path.name == given and given != STDIO
    if path.is_dir() and ((path / METADATA).exists() or _answers_in(path, suites)):
        if is_name and given in BUILT_INS:
            announce(f"{given} was taken as the folder of that name, not as the baseline")
        return entry_in(path, suites)
    if is_name and (path.is_dir() or not os.path.lexists(path)):
        if given in BUILT_INS:
            return baseline_entry(str(given), suites)
        if folder := submitted_folder(str(given)):
            check_not_a_link(folder)
            return read_entry(folder)
        if not path.suffix and not path.is_dir():
            names = [*BUILT_INS, *(folder.name for folder in submitted_folders())]
            raise _unreadable(
                given, f"there is no such file, and it is an {unknown('baseline or entry', str(given), names)}"
            )
    if path.is_dir():
        return entry_in(path, suites)
    return Entry(path.stem, {first: os.fspath(given)}, path.as_posix())


def entry_in(folder: Path, suites: Mapping[str, Suite]) -> Entry:
    """A stored entry, or a loose folder of <suite>.csv."""
    if os.path.lexists(folder / METADATA):
        return read_entry(folder)
    files = _answers_in(folder, suites)
    if not files:
        raise _unreadable(folder, holds_none_of(suites))
    known = {name.casefold() for name in (*suites, *BUNDLED)}
    if left_out := [path.name for name, path in suite_files(folder).items() if name.casefold() not in known]:
        announce(f"{shown(folder)}: left out {listing(left_out)}, since no suite here has that name")
    return Entry(folder.resolve().name, files, folder.as_posix())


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


def _answers_in(folder: Path, suites: Mapping[str, Suite]) -> dict[str, Predictions]:
    found = {name.casefold(): file for name, file in suite_files(folder).items()}
    return {name: found[name.casefold()] for name in suites if name.casefold() in found}


def _is_by_suite(given: Any, suites: Mapping[str, Suite]) -> TypeGuard[Mapping[str, Predictions]]:
    """Whether a mapping is of suite to predictions, and not of query id to label."""
    known = [*dict.fromkeys([*suites, *BUNDLED])]
    if not isinstance(given, Mapping) or len(given) > 2 * len(known) or not any(key in known for key in given):
        return False
    if unknown_keys := [key for key in given if key not in known]:
        raise RlvrambenchError(unknown("suite", str(unknown_keys[0]), known))
    return True


def _unreadable(given: PathLike, why: str) -> SubmissionError:
    return SubmissionError(Report([unreadable(os.fspath(given), why)]))
