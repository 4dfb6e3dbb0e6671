"""Describing a suite folder: its manifest."""

from pathlib import Path
from typing import Any

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.formats import json_text
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.files.writing import write_files
from rlvrambench.suite import manifest
from rlvrambench.suite.loading import read_suite
from rlvrambench.suite.locations import BUNDLED, TABLES
from rlvrambench.version import FORMAT_VERSION


def build_manifest(folder: Path, notes: dict[str, Any]) -> str:
    """The manifest of a sound suite. What `notes` says in words is kept; counts and hashes are made anew."""
    unchecked = manifest.unchecked()
    suite = read_suite(folder, unchecked)
    names = sorted(name for name in {*TABLES, *notes.get("files", ())} if (folder / name).is_file())
    words = {"format_version": FORMAT_VERSION, "scope": "", "provenance": "", "omitted_fields": []}
    figures = {
        "counts": suite.counts(),
        "files": {name: manifest.describe_file(manifest.read_checked(folder, name, unchecked)) for name in names},
    }
    try:
        return json_text(words | notes | figures)
    except ValueError:
        why = "holds NaN or an infinite number, which JSON does not have; put it in quotes, or write null"
        raise SuiteError(f"{shown(folder / manifest.NAME)} {why}") from None


def write_manifests(suites: list[PathLike]) -> list[Path]:
    """Write each suite's manifest, and return the folders. Bundled files are read-only, so a name means ./data."""
    folders = [Path("data", suite) if suite in BUNDLED else Path(suite) for suite in suites]
    if absent := [shown(folder) for folder in folders if not folder.is_dir()]:
        raise RlvrambenchError(f"there is no folder {absent[0]}; name a suite's folder with --data")
    write_files({path / manifest.NAME: build_manifest(path, manifest.read_manifest(path)) for path in folders})
    return folders
