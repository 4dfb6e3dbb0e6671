"""Storing an entry under ./leaderboard/submissions: a new one, a replacement, or an update."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from filelock import SoftFileLock, Timeout

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.folders import swap_in
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import csv_text, write_files
from rlvrambench.predictors.audit import TaskProgress
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.problems import announce
from rlvrambench.ranking.code import Code, read_files
from rlvrambench.ranking.entries import (
    CODE,
    METADATA,
    STRONGEST_CLAIM_FIRST,
    SUBMISSIONS,
    Entry,
    LabelUse,
    check_fits_a_folder,
    check_metadata,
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
from rlvrambench.submission.reading import suite_files
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, printable, quote
from rlvrambench.version import FORMAT_VERSION

_FIELDS = ("description", "authors", "link")
_LOCK_SECONDS = 60


@dataclass(frozen=True)
class Draft:
    """What `submit` was given. None is not given, and an empty text or list clears a field."""

    name: str
    source: Path | None  # a file of predictions, a folder of <suite>.csv, or another entry's folder
    suites: Mapping[str, Suite]  # those that may be answered; without predictions, those that `label_use` is for
    predictor: str | None = None  # to run, in place of `source`
    label_use: str | None = None
    description: str | None = None
    authors: Sequence[str] | None = None
    link: str | None = None
    replace: bool = False  # an entry of this name is replaced whole
    update: bool = False  # an entry of this name keeps all that is not given


@dataclass(frozen=True)
class Receipt:
    """Where an entry was stored, the predictions and source files that were written, and what the old entry lost."""

    folder: Path
    written: list[Submission]
    code_files: list[str]
    dropped: list[str]


def submit(draft: Draft, progress: TaskProgress) -> Receipt:
    """Check an entry as the board will, and store it whole or not at all."""
    code, given = None, None
    if draft.predictor is not None:
        suites = _preview(draft, None, list(draft.suites))["suites"]
        pooled = [name for name in draft.suites if suites[name]["label_use"] == LabelUse.pooled]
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


def _preview(draft: Draft, given: Entry | None, answered: list[str]) -> dict[str, Any]:
    """The entry.toml to be, so that a fault in it is told before a long run, and before any folder is made."""
    folder = _folder_for(draft)
    metadata = _new_metadata(draft, given, answered, kept=read_metadata(folder / METADATA) if draft.update else {})
    check_metadata(metadata, "this entry")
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
    metadata = _new_metadata(draft, given, list(submissions), kept=old if draft.update else {})
    if submissions:
        _set_code(metadata, code, list(submissions), folder)

    sources = code.files if code else {}
    contents: dict[str, str | bytes] = {f"{name}.csv": csv_text(each.to_frame()) for name, each in submissions.items()}
    contents |= {f"{CODE}/{name}": source for name, source in sources.items()} | {METADATA: tomli_w.dumps(metadata)}
    # Where the old entry.toml is beyond reading, its suites can only be guessed by their names.
    old_suites = old.get("suites") or [name for name in BUNDLED if (folder / f"{name}.csv").exists()]
    lost_suites = [name for name in old_suites if name not in metadata["suites"]]
    tables = suite_files(folder) if folder.is_dir() else {}
    outdated_tables = [tables[name] for name in (*submissions, *lost_suites) if name in tables]
    untouched_code = set(metadata.get("code", ())) - set(sources)
    outdated_code = [folder / CODE / name for name in old.get("code", ()) if name not in untouched_code]
    _store(folder, contents, {folder / METADATA, *outdated_tables, *outdated_code})

    announce(*_stronger_claims(old, metadata))
    dropped = [*(f"the suite {name}" for name in lost_suites), *_lost_fields(old, metadata)]
    return Receipt(folder, list(submissions.values()), list(sources), dropped)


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


def _old_metadata(folder: Path, must_open: bool) -> dict[str, Any]:
    """That of the entry in the folder, if any. A replacement may repair one that does not open."""
    try:
        if must_open:
            read_entry(folder)
        return read_metadata(folder / METADATA) if (folder / METADATA).is_file() else {}
    except RlvrambenchError:
        if must_open:
            raise
        return {}


def _new_metadata(draft: Draft, given: Entry | None, answered: list[str], kept: dict[str, Any]) -> dict[str, Any]:
    metadata = {"format_version": FORMAT_VERSION, "name": kept.get("name", draft.name), "description": ""}
    for name in _FIELDS:
        value = getattr(draft, name)
        if value is None:
            value = getattr(given, name, None) or kept.get(name)
        if value:
            metadata[name] = value if isinstance(value, str) else list(value)

    suites = {name: dict(table) for name, table in kept.get("suites", {}).items()}
    for name in answered:
        label_use = draft.label_use or suites.get(name, {}).get("label_use")
        if label_use is None:
            raise RlvrambenchError(
                f"the entry has not declared its use of {printable(name)}'s labels; pass --label-use"
            )
        suites[name] = {"label_use": label_use, "fingerprint": draft.suites[name].fingerprint}
    if draft.label_use and not answered:
        redeclared = [name for name in suites if name in draft.suites]
        if not redeclared:
            raise RlvrambenchError(f"the entry has no predictions for {listing(draft.suites)}")
        for name in redeclared:
            suites[name]["label_use"] = draft.label_use
    return metadata | ({"code": kept["code"]} if "code" in kept else {}) | {"suites": suites}


def _set_code(metadata: dict[str, Any], code: Code | None, answered: list[str], folder: Path) -> None:
    """Record the code of new predictions. The old code stays for other suites only if none of its files changes."""
    suites, old_files = metadata["suites"], metadata.pop("code", [])
    others = [table for table in suites.values() if "predictor" in table]
    old = read_files({name: folder / CODE / name for name in old_files})
    old_stays = code and others and all(code.files.get(name, source) == source for name, source in old.items())
    if not old_stays:
        for table in others:
            del table["predictor"]
    if code:
        metadata["code"] = sorted({*code.files, *(old if old_stays else ())})
        for name in answered:
            suites[name]["predictor"] = code.predictor


def _stronger_claims(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name, table in old.get("suites", {}).items():
        before, after = table["label_use"], new["suites"].get(name, table)["label_use"]
        if STRONGEST_CLAIM_FIRST.index(after) < STRONGEST_CLAIM_FIRST.index(before):
            yield f"{printable(name)} was declared {before}, and {after} is a stronger claim; be sure that it is true"


def _lost_fields(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    yield from (f"the {name}" for name in (*_FIELDS, "code") if old.get(name) and not new.get(name))
    for name, table in old.get("suites", {}).items():
        if "code" in new and "predictor" in table and "predictor" not in new["suites"].get(name, table):
            yield f"the code for {name}"


def _store(folder: Path, contents: dict[str, str | bytes], outdated: set[Path]) -> None:
    """Build the new entry beside the old one, and swap them. The author's other files, such as notes, are kept."""

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name) in outdated or name == "__pycache__"]

    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        new = Path(scratch, folder.name)
        if folder.is_dir():
            shutil.copytree(folder, new, symlinks=True, ignore=left_out)
        emptied = {parent for file in outdated for parent in file.relative_to(folder).parents[:-1]}
        for parent in sorted(emptied, reverse=True):
            with suppress(OSError):  # it still holds something
                (new / parent).rmdir()
        for name in contents:
            if (new / name).exists() or (new / name).resolve() != new.resolve() / name:
                raise RlvrambenchError(f"{shown(folder / name)} is a file or link of your own; move it, and try again")
        write_files({new / name: content for name, content in contents.items()}, make_folders=True)
        try:
            read_entry(new)
        except RlvrambenchError as error:
            why = str(error).replace(shown(new), shown(folder))
            raise RlvrambenchError(f"the board would refuse this entry, so nothing was changed: {why}") from None
        swap_in(new, folder)
