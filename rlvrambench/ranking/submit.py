"""Storing an entry under ./leaderboard/submissions: a new one, a replacement, or an update."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import SoftFileLock, Timeout

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.folders import check_ours, write_folder
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import csv_text, file_bytes, real_path
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.predictors.fresh import TaskProgress
from rlvrambench.problems import announce
from rlvrambench.ranking.code import Code, check_size, read_files
from rlvrambench.ranking.entries import (
    CODE,
    METADATA,
    STRONGEST_CLAIM_FIRST,
    SUBMISSIONS,
    Entry,
    LabelUse,
    Metadata,
    SuiteTable,
    check_fits_a_folder,
    check_not_a_baseline,
    check_not_a_link,
    folder_name,
    read_entry,
    read_metadata,
    read_predictions,
    submitted_folder,
)
from rlvrambench.ranking.lookup import find_entry
from rlvrambench.ranking.rerun import run_for_entry
from rlvrambench.submission.reading import ANSWER_COLUMNS, suite_files
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, printable, quote, unknown
from rlvrambench.version import FORMAT_VERSION

_FIELDS = ("description", "authors", "link", "outside_data")
_LOCK_SECONDS = 60


@dataclass(frozen=True)
class Draft:
    """What `submit` was given. None is not given, and an empty text or list clears a field."""

    name: str
    source: Path | None  # a file of predictions, a folder of <suite>.csv, or another entry's folder
    suites: Mapping[str, Suite]  # those that may be answered; without predictions, those that `label_use` is for
    predictor: str | None = None  # to run, in place of `source`
    label_use: str | None = None
    blind_on: Sequence[str] = ()  # the suites that are blind, whatever `label_use` is
    description: str | None = None
    authors: list[str] | None = None
    link: str | None = None
    outside_data: str | None = None
    replace: bool = False  # an entry of this name is replaced whole
    update: bool = False  # an entry of this name keeps all that is not given


@dataclass(frozen=True)
class Receipt:
    """Where an entry was stored, the predictions and files of code that were written, and what the old entry lost."""

    folder: Path
    written: list[Submission]
    code_files: list[str]
    dropped: list[str]


def submit(draft: Draft, progress: TaskProgress) -> Receipt:
    """Check an entry as the board will, and store it whole or not at all."""
    code, given = None, None
    if draft.predictor is not None:
        suites = _preview(draft, None, list(draft.suites)).suites
        pooled = [name for name in draft.suites if suites[name].label_use == LabelUse.pooled]
        code, answers = run_for_entry(draft.predictor, draft.suites, pooled, progress)
        given = Entry(draft.predictor, dict(answers), draft.predictor)
    elif draft.source is not None:
        given = find_entry(draft.source, draft.suites)
    submissions = read_predictions(given, draft.suites) if given else {}
    if given and not submissions:
        raise RlvrambenchError(f"{shown(given.origin)} has no predictions for {listing(draft.suites)}")
    if not code:  # the runner has given these warnings
        announce(*(notice for submission in submissions.values() for notice in submission.notices))
    if others := dict.fromkeys(name for submission in submissions.values() for name in submission.others):
        announce(f"an entry does not keep the columns {listing(others)}")
    _preview(draft, given, list(submissions))
    with _locked():
        return _merge_and_store(draft, given, submissions, code)


def _preview(draft: Draft, given: Entry | None, answered: list[str]) -> Metadata:
    """The entry.toml to be, so that a fault in it is told before a long run, and before any folder is made."""
    folder = _folder_for(draft)
    metadata = _new_metadata(draft, given, answered, _old_metadata(folder, must_open=draft.update))
    metadata.check("this entry")
    return metadata


@contextmanager
def _locked() -> Iterator[None]:
    """One `submit` at a time reads an entry and replaces it. This kind of lock leaves no file to be committed."""
    SUBMISSIONS.mkdir(parents=True, exist_ok=True)
    path = SUBMISSIONS / ".lock"
    try:
        with SoftFileLock(path, timeout=_LOCK_SECONDS):
            yield
    except Timeout:
        raise RlvrambenchError(f"another submit holds {shown(path)}; if none is running, delete that file") from None


def _merge_and_store(
    draft: Draft, given: Entry | None, submissions: dict[str, Submission], code: Code | None
) -> Receipt:
    folder = _folder_for(draft)  # again, since another submit may have come first
    old = _old_metadata(folder, must_open=draft.update)
    metadata = _new_metadata(draft, given, list(submissions), old)
    if submissions:
        _set_code(metadata, code, list(submissions), folder)
    metadata.check("this entry")

    code_files = code.files if code else {}
    contents = {f"{name}.csv": file_bytes(csv_text(each.to_frame())) for name, each in submissions.items()}
    contents |= {f"{CODE}/{name}": content for name, content in code_files.items()}
    contents[METADATA] = msgspec.toml.encode(metadata)
    _store(folder, contents, _outdated(folder, old, metadata, contents), [each.name for each in submissions.values()])

    announce(*_stronger_claims(old, metadata))
    return Receipt(folder, list(submissions.values()), list(code_files), list(_dropped(old, metadata)))


def _folder_for(draft: Draft) -> Path:
    taken = submitted_folder(draft.name)
    if draft.update:
        if taken is None:
            raise RlvrambenchError(f"there is no entry {quote(draft.name)} in {shown(SUBMISSIONS)} to update")
    else:
        check_fits_a_folder(draft.name)
        check_not_a_baseline(draft.name, BUILT_INS)
        if taken and not draft.replace:
            ways = "pass --update to change some of that entry, or --replace to replace it whole"
            raise RlvrambenchError(f"{shown(taken)} exists; {ways}")
    folder = taken or SUBMISSIONS / folder_name(draft.name)
    check_not_a_link(folder)
    if folder.exists() and not folder.is_dir():
        raise RlvrambenchError(f"{shown(folder)} is a file; move it, or choose another name")
    return folder


def _blank(name: str) -> Metadata:
    return Metadata(format_version=FORMAT_VERSION, name=name, description="", suites={})


def _old_metadata(folder: Path, must_open: bool) -> Metadata:
    """That of the entry in the folder, or a blank one. A replacement may repair an entry that does not open."""
    if must_open:
        read_entry(folder)
    try:
        return read_metadata(folder / METADATA) if (folder / METADATA).is_file() else _blank("")
    except RlvrambenchError:
        return _blank("")


def _new_metadata(draft: Draft, given: Entry | None, answered: list[str], old: Metadata) -> Metadata:
    metadata = deepcopy(old) if draft.update else _blank(draft.name)
    for name in _FIELDS:
        value = getattr(draft, name)
        setattr(metadata, name, (getattr(given, name, None) or getattr(metadata, name)) if value is None else value)

    suites = metadata.suites
    for name in answered:
        suites[name] = SuiteTable(suites[name].label_use if name in suites else "", draft.suites[name].fingerprint)
    if draft.label_use:
        declared = answered or [name for name in suites if name in draft.suites]
        if not declared:
            raise RlvrambenchError(f"the entry has no predictions for {listing(draft.suites)}")
        for name in declared:
            suites[name].label_use = draft.label_use
    for name in draft.blind_on:
        table = suites.get(name) or suites.get(name.lower())
        if table is None:
            raise RlvrambenchError(f"--blind-on takes a suite that the entry answers: {unknown('suite', name, suites)}")
        table.label_use = LabelUse.blind.value
    if undeclared := [name for name, table in suites.items() if not table.label_use]:
        raise RlvrambenchError(
            f"the entry has not declared its use of labels on {listing(undeclared)}; pass --label-use"
        )
    return metadata


def _set_code(metadata: Metadata, code: Code | None, answered: list[str], folder: Path) -> None:
    """Record the code of new predictions. The old code stays for other suites only if none of its files changes."""
    others = [table for table in metadata.suites.values() if table.predictor]
    old = read_files({name: folder / CODE / name for name in metadata.code})
    if not (code and others and all(code.files.get(name, content) == content for name, content in old.items())):
        old, metadata.code, metadata.environment = {}, [], {}
        for table in others:
            table.predictor = ""
    if code:
        check_size({name: len(content) for name, content in (old | code.files).items()})
        metadata.code = sorted(old | code.files)
        metadata.environment |= code.environment
        for name in answered:
            metadata.suites[name].predictor = code.predictor


def _stronger_claims(old: Metadata, new: Metadata) -> Iterator[str]:
    for name, table in old.suites.items():
        before, after = table.label_use, new.suites.get(name, table).label_use
        if STRONGEST_CLAIM_FIRST.index(after) < STRONGEST_CLAIM_FIRST.index(before):
            yield f"{printable(name)} was declared {before}, and {after} is a stronger claim; be sure that it is true"


def _dropped(old: Metadata, new: Metadata) -> Iterator[str]:
    yield from (f"the suite {name}" for name in old.suites if name not in new.suites)
    for name in (*_FIELDS, "code"):
        if getattr(old, name) and not getattr(new, name):
            yield f"the {name.replace('_', ' ')}"
    for name, table in old.suites.items():
        if new.code and table.predictor and not new.suites.get(name, table).predictor:
            yield f"the code for {name}"


def _outdated(folder: Path, old: Metadata, new: Metadata, contents: dict[str, bytes]) -> list[str]:
    """The old entry's files that are replaced or dropped. A folder without an entry.toml has none."""
    if not (folder / METADATA).exists():
        return []
    if not old.suites:  # it is beyond reading, so nothing is dropped, and no code is changed
        return [name for name in contents if not name.startswith(f"{CODE}/") or _holds(folder / name, contents[name])]
    suites = [name for name in old.suites if f"{name}.csv" in contents or name not in new.suites]
    code = [f"{CODE}/{name}" for name in old.code if f"{CODE}/{name}" in contents or name not in new.code]
    return [METADATA, *(path.name for name, path in suite_files(folder).items() if name in suites), *code]


def _store(folder: Path, contents: dict[str, bytes], outdated: list[str], inputs: list[str]) -> None:
    """Only the old entry's own files give way: not an input, a table that has gained columns, or any other file."""

    def is_ours(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        if name not in outdated or not path.is_file():
            return False
        if name == METADATA or name.startswith(f"{CODE}/") or _holds(path, contents.get(name, b"")):
            return True
        with path.open(encoding="utf-8-sig", errors="replace") as table:
            columns = table.readline(1000).strip().split(",")
        return set(columns) <= set(ANSWER_COLUMNS) and real_path(path) not in {real_path(Path(each)) for each in inputs}

    def check(new: Path) -> None:
        try:
            read_entry(new)
        except RlvrambenchError as error:
            raise RlvrambenchError(f"the board would refuse this entry, so nothing was changed: {error}") from None

    check_ours([folder / name for name in dict.fromkeys([*contents, *outdated])], is_ours, "submit")
    write_folder(folder, contents, outdated=outdated, check=check)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
