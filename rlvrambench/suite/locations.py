"""Where a suite is, and the files that it is read from."""

from pathlib import Path

from rlvrambench.errors import SuiteError
from rlvrambench.files.bundled import DATA
from rlvrambench.files.reading import PathLike, shown
from rlvrambench.suite import manifest
from rlvrambench.text import unknown

BUNDLED = ("core", "scale", "hardware", "frontier")
ALL = "all"  # as a track, the whole suite; as a suite, every bundled one
TABLES = ("queries.csv", "outcomes.csv", "configurations.csv", "sources.csv", "architectures.csv")


def locate(suite: PathLike) -> Path:
    """The folder of a bundled suite's name, or of a path."""
    if isinstance(suite, str) and suite in BUNDLED:
        return DATA / suite
    if Path(suite).is_dir():
        return Path(suite)
    if isinstance(suite, str):
        raise SuiteError(unknown("suite or folder", suite, BUNDLED))
    raise SuiteError(f"{shown(suite)} is not a folder; a suite is a folder that holds queries.csv")


def suite_paths(folder: Path) -> list[Path]:
    """The files that a suite is read from, which no output may overwrite."""
    return [folder / name for name in (*TABLES, manifest.NAME)]
