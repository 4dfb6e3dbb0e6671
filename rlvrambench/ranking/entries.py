"""Leaderboard entries on disk: a folder with entry.toml and one <suite>.csv per suite."""

import re
import shutil
import tempfile
import tomllib
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import tomli_w

from rlvrambench.errors import RlvrambenchError, SubmissionError
from rlvrambench.files.formats import csv_text
from rlvrambench.files.reading import read_text, shown
from rlvrambench.files.writing import write_files
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.problems import Report
from rlvrambench.submission.reading import check
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, quote, unknown
from rlvrambench.version import FORMAT_VERSION

SUBMISSIONS = Path("leaderboard", "submissions")
METADATA = "entry.toml"
MAX_NAME = 64

_KEYS = {"format_version": int, "name": str, "description": str, "authors": list, "link": str, "suites": dict}
_SUITE_KEYS: dict[str, type] = {"label_use": str, "fingerprint": str}
_TYPES = {int: "a whole number", str: "text in quotes", list: "a list", dict: "a table"}
_NOT_A_FOLDER = re.compile(r"^[.\s]|[.\s]$|[/\\]|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class LabelUse(StrEnum):
    """What an entry's author may declare."""

    blind = "blind"
    post_hoc = "post_hoc"
    pooled = "pooled"


@dataclass(frozen=True, eq=False)
class Entry:
    """Predictions by suite name, and what their author says of them."""

    name: str
    predictions: dict[str, Predictions]
    origin: str  # tells apart entries of one name
    description: str = ""
    authors: Sequence[str] = ()
    link: str = ""
    label_use: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    baseline: bool = False


def _table_faults(table: dict[str, Any], keys: dict[str, type], optional: Sequence[str] = ()) -> list[str]:
    faults = [unknown("key", key, keys) for key in table if key not in keys]
    for key, kind in keys.items():
        if key in table and type(table[key]) is not kind:
            faults.append(f"{key} must be {_TYPES[kind]}")
        elif key not in table and key not in optional:
            faults.append(f"{key} is missing")
    return faults


def _check_metadata(metadata: dict[str, Any], where: str) -> None:
    if metadata.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise RlvrambenchError(f"{where}: this rlvrambench reads only format_version = {FORMAT_VERSION}")
    faults = _table_faults(metadata, _KEYS, optional=("authors", "link"))
    typed: dict[str, Any] = {key: value for key, value in metadata.items() if type(value) is _KEYS.get(key)}
    if "name" in typed and not 0 < len(typed["name"].strip()) <= MAX_NAME:
        faults.append(f"name must have 1 to {MAX_NAME} characters")
    if not all(isinstance(author, str) for author in typed.get("authors", ())):
        faults.append("authors must be a list of names in quotes")
    if typed.get("link") and not re.fullmatch(r"https?://[^\s<>]+", typed["link"]):
        faults.append(f"link must be an http:// or https:// address, not {quote(typed['link'])}")
    if typed.get("suites") == {}:
        faults.append("suites is empty")
    for name, table in typed.get("suites", {}).items():
        found = _table_faults(table, _SUITE_KEYS) if isinstance(table, dict) else ["must be a table"]
        if not found and table["label_use"] not in list(LabelUse):
            found.append(unknown("label_use", table["label_use"], LabelUse))
        faults += [f"suites.{shown(name)}: {fault}" for fault in found]
    if faults:
        raise RlvrambenchError("\n  ".join([f"{where}:", *faults]))


def suite_files(folder: Path) -> dict[str, Predictions]:
    """The folder's <suite>.csv files, by suite name."""
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".csv")
    return {path.stem: path for path in files if not path.name.startswith(".")}


def read_entry(folder: Path) -> Entry:
    path = folder / METADATA
    try:
        metadata = tomllib.loads(read_text(path, limit_mib=1))
    except (ValueError, RecursionError) as error:
        raise RlvrambenchError(f"{shown(path)} is not valid TOML: {shown(str(error))}") from None
    _check_metadata(metadata, shown(path))
    files, suites = suite_files(folder), metadata["suites"]
    if set(files) != set(suites):
        raise RlvrambenchError(
            f"{shown(path)} declares the suites {listing(sorted(suites))}, "
            f"but its folder has .csv files for {listing(files) or 'none'}"
        )
    return Entry(
        name=metadata["name"],
        predictions=files,
        origin=folder.as_posix(),
        description=metadata["description"],
        authors=metadata.get("authors", ()),
        link=metadata.get("link", ""),
        label_use={name: table["label_use"] for name, table in suites.items()},
        fingerprints={name: table["fingerprint"] for name, table in suites.items()},
    )


def entry_at(path: Path, suites: Sequence[str]) -> Entry:
    """A stored entry, a folder of <suite>.csv, or one file of predictions for the first suite."""
    if (path / METADATA).exists():
        return read_entry(path)
    if not path.is_dir():
        return Entry(path.stem, {suites[0]: str(path)}, path.as_posix())
    found = {name.casefold(): file for name, file in suite_files(path).items()}
    files = {name: found[name.casefold()] for name in suites if name.casefold() in found}
    if not files:
        raise RlvrambenchError(f"{shown(path)} holds none of {listing(name + '.csv' for name in suites)}")
    return Entry(path.resolve().name, files, path.as_posix())


def read_predictions(entry: Entry, suites: dict[str, Suite]) -> dict[str, Submission]:
    """The entry's submissions to these suites. Each may leave out whole tracks."""
    results = {
        name: check(entry.predictions[name], suite.query_set, None)
        for name, suite in suites.items()
        if name in entry.predictions
    }
    if faulty := [findings for submission, findings in results.values() if submission is None]:
        raise SubmissionError(Report(faulty))
    return {name: submission for name, (submission, _) in results.items() if submission}


def _folder_for(name: str, replace: bool) -> Path:
    if _NOT_A_FOLDER.search(name) or not name.isprintable():
        raise RlvrambenchError(
            f"the name {quote(name)} cannot be a folder's: leave out slashes and control characters, "
            "a dot or space at either end, and names that Windows reserves"
        )
    if name.casefold() in BUILT_INS:
        raise RlvrambenchError(f"{quote(name)} is a baseline's name; choose another")
    # What Windows forbids in a file name would break its checkout of the whole repository.
    portable = re.sub(r'[<>:"|?*%]', lambda match: urllib.parse.quote(match[0]), name)
    taken = [path for path in SUBMISSIONS.glob("*") if path.name.casefold() == portable.casefold()]
    if taken and not replace:
        raise RlvrambenchError(f"{shown(taken[0])} exists; pass --replace to replace that entry whole")
    return taken[0] if taken else SUBMISSIONS / portable


def submit(entry: Entry, suites: dict[str, Suite], label_use: str, replace: bool) -> tuple[Path, list[Submission]]:
    """Validate an entry, and store it under ./leaderboard/submissions."""
    submissions = read_predictions(entry, suites)
    if not submissions:
        raise RlvrambenchError(f"{shown(entry.origin)} has no predictions for {listing(suites)}")
    metadata = {
        "format_version": FORMAT_VERSION,
        "name": entry.name,
        "description": entry.description,
        **({"authors": list(entry.authors)} if entry.authors else {}),
        **({"link": entry.link} if entry.link else {}),
        "suites": {name: {"label_use": label_use, "fingerprint": suites[name].fingerprint} for name in submissions},
    }
    _check_metadata(metadata, "this entry")
    folder = _folder_for(entry.name, replace)
    texts = {f"{name}.csv": csv_text(submission.to_frame()) for name, submission in submissions.items()}
    _replace_folder(folder, texts | {METADATA: tomli_w.dumps(metadata)})
    return folder, list(submissions.values())


def _replace_folder(folder: Path, texts: dict[str, str]) -> None:
    """Swap in a whole new entry. Files beside the old one that are not ours, such as notes, are kept."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        if folder.is_dir():
            shutil.copytree(folder, new, symlinks=True, ignore=shutil.ignore_patterns("*.[cC][sS][vV]", METADATA))
        write_files({new / name: text for name, text in texts.items()}, make_folders=True)
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
