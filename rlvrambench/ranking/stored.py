"""Entries on disk: a folder with entry.toml and one <suite>.csv per suite."""

from pathlib import Path

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.entry import Entry
from rlvrambench.ranking.metadata import METADATA, read_metadata
from rlvrambench.ranking.names import check_not_a_baseline, folder_name, passes_for
from rlvrambench.text import listing

SUBMISSIONS = Path("leaderboard", "submissions")


def suite_files(folder: Path) -> dict[str, Path]:
    """The folder's <suite>.csv files, by suite name."""
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".csv")
    return {path.stem: path for path in files if not path.name.startswith(".")}


def submitted_folders() -> list[Path]:
    """The entries' folders under ./leaderboard/submissions. A link among them is listed, to be refused."""
    return [path for path in sorted(SUBMISSIONS.glob("[!.]*")) if path.is_dir() or path.is_symlink()]


def submitted_folder(name: str) -> Path | None:
    """The folder of the submitted entry that has this name, or one that passes for it."""
    folders = submitted_folders()
    by_folder = (folder for folder in folders if passes_for(folder_name(name), folder.name))
    by_metadata = (folder for folder in folders if passes_for(name, _declared_name(folder)))
    exact = (folder for folder in folders if folder.name == folder_name(name))
    return next(exact, None) or next(by_folder, None) or next(by_metadata, None)


def _declared_name(folder: Path) -> str:
    try:
        return read_entry(folder).name
    except RlvrambenchError:
        return ""


def check_not_a_link(folder: Path) -> None:
    """An entry that arrives by pull request must not lead the board to read other files."""
    if folder.is_symlink():
        raise RlvrambenchError(f"{shown(folder)} is a symbolic link; an entry must be a folder of plain files")


def read_entry(folder: Path) -> Entry:
    """The entry in a folder, whose metadata is checked. Its predictions are not yet read."""
    path, files = folder / METADATA, suite_files(folder)
    for file in (path, *files.values()):
        if file.is_symlink() or (file.exists() and not file.is_file()):
            raise RlvrambenchError(f"{shown(file)} is not a plain file; an entry holds no links, pipes or devices")
    metadata = read_metadata(path)
    # An entry may be older than a baseline of its name. It still opens, and a board lists it under its folder.
    check_not_a_baseline(metadata["name"], (name for name, built_in in BUILT_INS.items() if not built_in.added_later))
    suites = metadata["suites"]
    if set(files) != set(suites):
        raise RlvrambenchError(
            f"{shown(path)} declares the suites {listing(sorted(suites))}, "
            f"but its folder has .csv files for {listing(files) or 'none'}"
        )
    return Entry(
        name=metadata["name"],
        predictions=dict(files),
        origin=folder.as_posix(),
        description=metadata["description"],
        authors=metadata.get("authors", ()),
        link=metadata.get("link", ""),
        label_use={name: table["label_use"] for name, table in suites.items()},
        fingerprints={name: table["fingerprint"] for name, table in suites.items()},
    )
