"""Storing an entry under ./leaderboard/submissions: a new one, a replacement, or an update."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import csv_text, swap_in, write_files
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.problems import announce
from rlvrambench.ranking.entries import (
    METADATA,
    SUBMISSIONS,
    Entry,
    check_fits_a_folder,
    check_metadata,
    check_not_a_baseline,
    check_not_a_link,
    folder_name,
    read_entry,
    read_metadata,
    read_predictions,
    submitted_folder,
    suite_files,
)
from rlvrambench.ranking.lookup import find_entry
from rlvrambench.submission.submission import Submission
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, printable, quote
from rlvrambench.version import FORMAT_VERSION

_FIELDS = ("description", "authors", "link")


@dataclass(frozen=True)
class Draft:
    """What `submit` was given. None is not given, and an empty text or list clears a field.

    Attributes:
        name: The entry's name.
        source: A file of predictions, a folder of `<suite>.csv`, or another entry's folder.
        suites: The suites that the predictions may answer. Without predictions, those that `label_use` is for.
        label_use: What the author declares.
        description: The method, in a sentence.
        authors: Their names.
        link: A web address.
        replace: Whether an entry of this name is replaced whole.
        update: Whether an entry of this name keeps all that is not given.
    """

    name: str
    source: Path | None
    suites: Mapping[str, Suite]
    label_use: str | None = None
    description: str | None = None
    authors: Sequence[str] | None = None
    link: str | None = None
    replace: bool = False
    update: bool = False


@dataclass(frozen=True)
class Receipt:
    """Where an entry was stored, the predictions that were written, and the suites and fields that it lost."""

    folder: Path
    written: list[Submission]
    dropped: list[str]


def submit(draft: Draft) -> Receipt:
    """Check an entry as the board will, and store it whole or not at all."""
    folder = _folder_for(draft)
    old = _old_metadata(folder, must_open=draft.update)
    given = None if draft.source is None else find_entry(draft.source, draft.suites)
    submissions = read_predictions(given, draft.suites) if given else {}
    if given and not submissions:
        raise RlvrambenchError(f"{shown(given.origin)} has no predictions for {listing(draft.suites)}")
    for submission in submissions.values():
        announce(*submission.notices)
        if submission.others:
            announce(f"{shown(submission.name)}: an entry does not keep the columns {listing(submission.others)}")

    metadata = _new_metadata(draft, given, list(submissions), kept=old if draft.update else {})
    check_metadata(metadata, "this entry")
    texts = {f"{name}.csv": csv_text(submission.to_frame()) for name, submission in submissions.items()}
    # Where the old entry.toml is beyond reading, its suites can only be guessed by their names.
    old_suites = old.get("suites") or [name for name in BUNDLED if (folder / f"{name}.csv").exists()]
    lost_suites = [name for name in old_suites if name not in metadata["suites"]]
    _store(folder, texts | {METADATA: tomli_w.dumps(metadata)}, replaced_suites=[*submissions, *lost_suites])

    lost_fields = [name for name in _FIELDS if old.get(name) and not metadata.get(name)]
    dropped = [*(f"the suite {name}" for name in lost_suites), *(f"the {name}" for name in lost_fields)]
    return Receipt(folder, list(submissions.values()), dropped)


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
    return metadata | {"suites": suites}


def _store(folder: Path, texts: dict[str, str], replaced_suites: list[str]) -> None:
    """Build the new entry beside the old one, and swap them. The author's other files, such as notes, are kept."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        new = Path(scratch, folder.name)
        if folder.is_dir():
            old_files = [path.name for name, path in suite_files(folder).items() if name in replaced_suites]
            replaced = {folder: [METADATA, *old_files]}
            shutil.copytree(folder, new, symlinks=True, ignore=lambda parent, _: replaced.get(Path(parent), []))
        write_files({new / name: text for name, text in texts.items()}, make_folders=True)
        try:
            read_entry(new)
        except RlvrambenchError as error:
            why = str(error).replace(shown(new), shown(folder))
            raise RlvrambenchError(f"the board would refuse this entry, so nothing was changed: {why}") from None
        swap_in(new, folder)
