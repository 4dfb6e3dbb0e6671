"""Running an entry's code: to make the entry, and to check that it still gives the entry's predictions.

No command but `submit --predictor` and `rerun` runs an entry's code.
"""

import os
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rlvrambench.errors import PredictorError, RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import write_files
from rlvrambench.predictors import audit
from rlvrambench.predictors.audit import Tasks, Trace
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.loading import is_installed
from rlvrambench.predictors.runner import rounded
from rlvrambench.ranking.code import (
    Code,
    check_packages,
    check_packages_of,
    collect,
    read_files,
    warn_of_undeclared_packages,
)
from rlvrambench.ranking.entries import (
    CODE,
    Entry,
    LabelUse,
    check_not_a_link,
    read_entry,
    read_predictions,
    submitted_folder,
    submitted_folders,
)
from rlvrambench.ranking.lookup import find_entry
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, plural, printable

Answers = Mapping[str, pd.DataFrame]  # by suite

# Libraries read these of their own accord, for time zones, fonts or the number of cores.
_SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share", "~/.cache", "~/.config", sys.prefix)


def run_for_entry(
    spec: str, suites: Mapping[str, Suite], pooled: Collection[str], progress: audit.TaskProgress
) -> tuple[Code, Answers]:
    """A predictor's code and answers, once a copy of that code has given the same answers by itself."""
    if spec in BUILT_INS:
        raise PredictorError(f"{spec} is a baseline, and so is on every board already")
    check_packages_of(spec)
    tasks = {name: list(suite.tasks()) for name, suite in suites.items()}
    first = audit.run_traced(spec, tasks, progress=progress)
    audit.check_labels_unread(first.traces, pooled)
    first.raise_error()

    modules = {path: name for trace in first.traces.values() for path, name in trace.modules.items()}
    code = collect(spec, modules)
    answers = {name: rounded(answer) for name, answer in first.answers.items()}
    try:
        _check_copy(code, tasks, answers, pooled)
    except PredictorError as error:
        lines = [str(error), "Nothing was stored."]
        if left_behind := [path for path in _users_files(first.traces) if path not in modules]:
            lines.insert(1, f"The original read {_names(left_behind)}, but an entry stores only Python source.")
        raise PredictorError("\n".join(lines)) from None
    warn_of_undeclared_packages(code)
    return code, answers


@dataclass(frozen=True)
class EntryCheck:
    """What became of one entry, in words."""

    name: str
    text: str
    failed: bool = False


def rerun(names: Sequence[str], suites: Mapping[str, Suite]) -> Iterator[EntryCheck]:
    """Check each entry of these names or, without any, each submitted one."""
    for given in names or submitted_folders():
        name = given.name if isinstance(given, Path) else given
        try:
            yield EntryCheck(name, _rerun_entry(_open(given, suites), suites, was_named=bool(names)))
        except RlvrambenchError as error:
            yield EntryCheck(name, str(error), failed=True)


def _open(given: str | Path, suites: Mapping[str, Suite]) -> Entry:
    """A submitted entry comes first here, since a folder of its predictions often has its name."""
    if folder := given if isinstance(given, Path) else submitted_folder(given):
        check_not_a_link(folder)
        return read_entry(folder)
    return find_entry(given, suites)


def _rerun_entry(entry: Entry, available: Mapping[str, Suite], was_named: bool) -> str:
    if not entry.code:
        return "no code, so its predictions cannot be checked"
    suites = {name: suite for name, suite in available.items() if name in entry.code}
    skipped = [name for name in entry.code if name not in suites]
    how = "; for a lab's suite, pass its folder as --data" if set(skipped) - set(BUNDLED) else ""
    not_run = f"not run on {listing(skipped)}{how}"
    if not suites and was_named:
        raise RlvrambenchError(f"it has no code for {listing(available)}, and was {not_run}")
    if not suites:
        return not_run

    stored = {name: found.to_frame() for name, found in read_predictions(entry, suites).items()}
    files = read_files({name: Path(entry.origin, CODE, name) for name in entry.code_files})
    pooled = [name for name in suites if entry.label_use[name] == LabelUse.pooled]
    for predictor in dict.fromkeys(entry.code[name] for name in suites):
        tasks = {name: list(suite.tasks()) for name, suite in suites.items() if entry.code[name] == predictor}
        _check_copy(Code(predictor, files), tasks, stored, pooled, built_in=entry.baseline)

    count = plural(sum(map(len, stored.values())), "answer")
    parts = [f"its code gives its {count} on {listing(suites)}, and passes the audit"]
    if without_code := [name for name in entry.predictions if name not in entry.code]:
        parts.append(f"no code for {listing(without_code)}")
    return "; ".join([*parts, not_run] if skipped else parts)


def _check_copy(code: Code, tasks: Tasks, expected: Answers, pooled: Collection[str], built_in: bool = False) -> None:
    """Run the code with nothing beside it, from an empty working folder: once as it is, and once under the audit."""
    if not built_in:
        check_packages(code.files[code.main_file], code.main_file)
    # Pooled suites go last, or labels that they had left in a cache would reach the others unseen.
    tasks = {suite: tasks[suite] for suite in sorted(tasks, key=lambda suite: suite in pooled)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary).resolve()
        folder = scratch / CODE
        write_files({folder / name: source for name, source in code.files.items()}, make_folders=True)
        started = scratch.stat().st_mtime
        try:
            copy = audit.run_afresh(code.predictor, tasks, folder, Path(tempfile.mkdtemp(dir=scratch)))
            audit.check_labels_unread(copy.traces, pooled)
            if copy.error:
                raise PredictorError(f"the stored code cannot run by itself, from another working folder: {copy.error}")
            used = _users_files(copy.traces)
            # What is newer than the copy was made by the run itself.
            if lacking := [path for path in used if scratch not in path.parents and path.stat().st_mtime < started]:
                raise PredictorError(f"the stored code cannot run by itself: it reads {_names(lacking)}, outside it")
            _check_same(expected, copy.answers)
            audit.audit(code.predictor, tasks, copy.answers, pooled, folder, Path(tempfile.mkdtemp(dir=scratch)))
        except PredictorError as error:
            raise PredictorError(str(error).replace(str(folder), CODE)) from None


def _check_same(expected: Answers, answers: Answers) -> None:
    lines = []
    for suite, answer in answers.items():
        if found := audit.differences(expected[suite], rounded(answer)):
            lines.append(f"{printable(suite)}: {len(found):,} of {len(answer):,} answers differ")
            lines.append(audit.examples(found, "is {} in the predictions, but {} in this run"))
    if lines:
        causes = "Look for a changed file, randomness without a seed, or another version of a package."
        raise PredictorError("\n".join(["the stored code does not give the entry's predictions.", *lines, causes]))


def _users_files(traces: Mapping[str, Trace]) -> list[Path]:
    """Those that were read and that another machine may lack. A suite's files are for the audit to judge."""
    system = [Path(os.path.expanduser(name)).resolve() for name in _SYSTEM]  # noqa: PTH111 (it needs no home folder)
    exempt = [*system, *(file.parent for trace in traces.values() for file in trace.label_files())]
    read = {path.resolve() for trace in traces.values() for path in trace.read if path.suffix != ".pyc"}
    outside = (path for path in read if not is_installed(path) and not any(map(path.is_relative_to, exempt)))
    return sorted(filter(Path.exists, outside))


def _names(paths: list[Path]) -> str:
    return ", ".join(map(shown, paths[:5])) + (" and more" if len(paths) > 5 else "")
