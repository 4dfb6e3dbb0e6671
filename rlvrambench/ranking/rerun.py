"""Running an entry's code: to make the entry, and to check that it still gives the entry's predictions.

No command but `submit --predictor` and `rerun` runs an entry's code.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlvrambench.errors import PredictorError, RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import real_path
from rlvrambench.predictors.audit import check_labels_unread
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.fresh import TaskProgress, run_afresh
from rlvrambench.predictors.runner import rounded
from rlvrambench.ranking.code import (
    Code,
    check_packages,
    check_packages_of,
    collect,
    installed_version,
    own_folder,
    read_files,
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
from rlvrambench.ranking.isolation import Answers, check_copy, file_list, users_files
from rlvrambench.ranking.lookup import find_entry
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, plural, printable


def run_for_entry(
    spec: str, suites: Mapping[str, Suite], pooled: Collection[str], progress: TaskProgress
) -> tuple[Code, Answers]:
    """A predictor's code and answers, once a copy of that code has given the same answers by itself."""
    if spec in BUILT_INS:
        raise PredictorError(f"{spec} is a baseline, and so is on every board already")
    check_packages_of(spec)
    folder, tasks = own_folder(spec), {name: list(suite.tasks()) for name, suite in suites.items()}
    first = run_afresh(spec, tasks, watch=[folder], progress=progress)
    if not pooled:  # otherwise the copy shows on which suites it opens them
        check_labels_unread(first.trace.read, suites)
    first.report()

    code = collect(spec, folder, first.trace)
    answers = {name: rounded(answer) for name, answer in first.answers.items()}
    has_data = len(code.files) > len(first.trace.modules)
    for layout in _layouts(code, folder) if has_data else [code]:
        try:
            used = _check_code(layout, suites, answers, pooled)
            if used != layout:  # what is stored must be what was checked
                _check_code(used, suites, answers, pooled)
            return used, answers
        except PredictorError as error:
            lines = [str(error)]
    stored = {*first.trace.modules, *(real_path(folder / name) for name in code.files)}
    if left_behind := [path for path in users_files(first.trace.read) if path not in stored]:
        rule = f"an entry holds only files that lie under {shown(folder)} and are not hidden"
        lines.append(f"The original read {file_list(left_behind)}, but {rule}.")
    raise PredictorError("\n".join([*lines, "Nothing was stored."]))


def _layouts(code: Code, folder: Path) -> Iterator[Code]:
    """The files as they lie in the predictor's folder and, for code that finds its data so, in the working folder."""
    yield code
    if ".py:" in code.predictor and Path.cwd() in folder.parents:
        yield code.under(folder.relative_to(Path.cwd()).as_posix())


def _check_code(code: Code, suites: Mapping[str, Suite], expected: Answers, pooled: Collection[str]) -> Code:
    """Check a copy, and return the code without the files that it did not open: another process had read those."""
    is_baseline = code.predictor in BUILT_INS and not code.files
    if not is_baseline:
        check_packages(code.files[code.main_file], code.main_file)
    opened = set()
    for is_pooled in (False, True):  # apart, or labels that one suite left in a cache would reach the others unseen
        if group := {name: suite for name, suite in suites.items() if (name in pooled) == is_pooled}:
            opened |= check_copy(code, group, expected, is_pooled)
    return replace(code, files={name: content for name, content in code.files.items() if name in opened})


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
    try:
        for predictor in dict.fromkeys(entry.code[name] for name in suites):
            its_suites = {name: suite for name, suite in suites.items() if entry.code[name] == predictor}
            _check_code(Code(predictor, files), its_suites, stored, pooled)
    except PredictorError as error:
        raise PredictorError("\n".join([str(error), *_other_versions(entry)])) from None

    count = plural(sum(map(len, stored.values())), "answer")
    parts = [f"its code gives its {count} on {listing(suites)}, and passes the audit"]
    if without_code := [name for name in entry.predictions if name not in entry.code]:
        parts.append(f"no code for {listing(without_code)}")
    return "; ".join([*parts, not_run] if skipped else parts)


def _other_versions(entry: Entry) -> Iterator[str]:
    for package, then in entry.environment.items():
        if (now := installed_version(package)) != then:
            yield printable(f"It was made with {package} {then}, and here that is {now or 'not installed'}.")
