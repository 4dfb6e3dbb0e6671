"""A suite's folder: where it is, its manifest.json, and opening its tables against that."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.csv_reader import read_table
from rlvrambench.files.folders import write_folder
from rlvrambench.files.header import Wanted
from rlvrambench.files.reading import DATA, PathLike, read_bytes, read_json_object, shown
from rlvrambench.files.table import Table
from rlvrambench.files.writing import file_bytes, write_files
from rlvrambench.problems import ProblemLog
from rlvrambench.text import quote, unknown
from rlvrambench.version import FORMAT_VERSION

BUNDLED = ("core", "scale", "hardware", "frontier")
ALL = "all"  # as a track, the whole suite; as a suite, every bundled one
TABLES = ("queries.csv", "outcomes.csv", "configurations.csv", "sources.csv", "architectures.csv")
MANIFEST = "manifest.json"
TABLE_LIMIT_MIB = 256
LABELS_WITHHELD = "labels_withheld"  # true in the manifest of a copy without its targets' outcomes


def is_all(name: object) -> bool:
    """Whether this names every bundled suite, or every track."""
    return isinstance(name, str) and name.casefold() == ALL


def check_no_track_of_all(track: str | None) -> None:
    """Refuse a track where every bundled suite was asked for."""
    if track is not None and not is_all(track):
        raise RlvrambenchError("a track belongs to one suite, so it cannot go with the suite 'all'")


def locate(suite: PathLike) -> Path:
    """The folder of a bundled suite's name, or of a path."""
    if isinstance(suite, str) and suite in BUNDLED:
        return DATA / suite
    if not isinstance(suite, str | os.PathLike):
        raise SuiteError(f"a suite is given as a name, a folder or a Suite, not as a {type(suite).__name__}")
    if Path(suite).is_dir():
        return Path(suite)
    if isinstance(suite, str):
        raise SuiteError(unknown("suite or folder", suite, BUNDLED))
    raise SuiteError(f"{shown(suite)} is not a folder; a suite is a folder that holds queries.csv")


def suite_paths(folder: Path) -> list[Path]:
    """The files that a suite is read from, which no output may overwrite."""
    return [folder / name for name in (*TABLES, MANIFEST)]


def is_suite(folder: Path) -> bool:
    """Whether a folder is meant as a suite, sound or not."""
    return any((folder / name).exists() for name in ("queries.csv", "configurations.csv"))


def write_suite(folder: Path, manifest: str, files: Mapping[str, str]) -> None:
    """Write a suite's files, by name, whole or not at all."""
    contents = {MANIFEST: manifest, **files}
    is_in_use = folder.is_dir() and (
        folder.is_mount() or folder.samefile(".") or any(map(Path.is_dir, folder.iterdir()))
    )
    if is_in_use:  # it cannot be swapped for another. The manifest goes first, so half a suite would not open
        write_files({folder / name: text for name, text in contents.items()})
    else:
        write_folder(folder, contents)


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, or one that lists nothing if the folder has none."""
    path = folder / MANIFEST
    if not path.exists():
        return {"files": {}}
    try:
        manifest = read_json_object(path)
    except RlvrambenchError as error:
        raise SuiteError(str(error)) from None
    version, files = manifest.get("format_version", FORMAT_VERSION), manifest.setdefault("files", {})
    if version != FORMAT_VERSION:
        fix = "upgrade rlvrambench" if isinstance(version, int) else "it must be a whole number, without quotes"
        raise SuiteError(f"{shown(path)} has format_version {quote(str(version))}; {fix}")
    if not isinstance(files, dict):
        raise SuiteError(f"{shown(path)}: 'files' must map each file's name to its sha256")
    for name, entry in files.items():
        if not isinstance(entry, dict) or not isinstance(entry.get("sha256"), str):
            raise SuiteError(f"{shown(path)}: {quote(name)} has no sha256")
        if Path(name).anchor or ".." in Path(name).parts:
            raise SuiteError(f"{shown(path)}: {quote(name)} is outside the suite's folder")
    return manifest


def sha256(data: bytes) -> str:
    """A file's hash, as a manifest lists it."""
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class SuiteFolder:
    """A suite's files. Each that the manifest lists is checked against it as it is read."""

    path: Path
    manifest: Mapping[str, Any] = field(default_factory=lambda: {"files": {}})
    unwritten: Mapping[str, str | bytes] | None = None  # the files, by name, if they are not on the disk yet

    def has(self, name: str) -> bool:
        """Whether a file is there, or is listed."""
        is_there = (self.path / name).exists() if self.unwritten is None else name in self.unwritten
        return is_there or name in self.manifest["files"]

    def read(self, name: str) -> bytes:
        """A file's bytes."""
        try:
            data = file_bytes(self.unwritten[name]) if self.unwritten else read_bytes(self.path / name, TABLE_LIMIT_MIB)
        except RlvrambenchError as error:
            raise SuiteError(str(error)) from None
        listed = self.manifest["files"].get(name, {}).get("sha256", "").lower()
        # Git on Windows may have turned LF into CRLF, which changes no measurement.
        if listed and listed != sha256(data) and listed != sha256(data.replace(b"\r\n", b"\n")):
            raise SuiteError(
                f"{shown(self.path / name)} has changed: its SHA-256 hash is not the one in {MANIFEST}. Restore it or, "
                f"if the change is yours, run: rlvrambench suites --write-manifest --data {shown(self.path)}"
            )
        return data

    def table(self, name: str, required: Sequence[str], optional: Collection[str] = ()) -> Table:
        """A table, with all of its columns. Raises SuiteError unless every row can be read."""
        log = ProblemLog(str(self.path / name))
        table = read_table(self.read(name), log, Wanted(required, optional))
        if table is None or log.counts:
            raise SuiteError(str(log))
        table.warn_of_joined_lines()
        return table


def open_folder(suite: PathLike) -> SuiteFolder:
    """The files of a bundled suite's name, or of a path."""
    path = locate(suite)
    return SuiteFolder(path, read_manifest(path))


def raise_problems(*tables: Table | None) -> None:
    """Raise one SuiteError for all that has been logged on these tables, if anything has."""
    if faulty := [str(table.log) for table in tables if table and table.log.counts]:
        raise SuiteError("\n".join(faulty))
