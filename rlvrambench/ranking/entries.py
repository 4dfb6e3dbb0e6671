"""Entries: their folders under leaderboard/submissions, their entry.toml, and their names."""

import os
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

import msgspec

from rlvrambench.errors import RlvrambenchError, SubmissionError
from rlvrambench.files.reading import read_text, shown
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.problems import Report
from rlvrambench.submission.reading import check, name_of, suite_files
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, printable, quote, unknown
from rlvrambench.version import FORMAT_VERSION

SUBMISSIONS = Path("leaderboard", "submissions")
METADATA = "entry.toml"
CODE = "code"  # the folder of an entry's source and data files
UNDECLARED = "undeclared"  # the label use of a loose file


class LabelUse(StrEnum):
    """What an entry's author may declare, from the strongest claim to the weakest."""

    blind = "blind"
    post_hoc = "post_hoc"
    pooled = "pooled"


STRONGEST_CLAIM_FIRST = (LabelUse.blind, LabelUse.post_hoc, UNDECLARED, LabelUse.pooled)


@dataclass(frozen=True, eq=False)
class Entry:
    """A baseline, a submitted entry, or loose predictions. Each dict is by suite name."""

    name: str
    predictions: dict[str, Predictions]
    origin: str  # where it came from, which tells apart entries of one name
    description: str = ""
    authors: Sequence[str] = ()
    link: str = ""
    label_use: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of each suite as it was when the entry was made
    baseline: bool = False
    code: dict[str, str] = field(default_factory=dict)  # the predictor, as `predict` takes it
    code_files: Sequence[str] = ()  # the paths of its files in the folder CODE
    environment: dict[str, str] = field(default_factory=dict)  # the versions that its code ran with
    outside_data: str = ""  # what it was trained on beyond this benchmark, in its author's words

    @property
    def has_code(self) -> bool:
        """Whether anyone can make all of its predictions again: it is a baseline, or its code is stored with it."""
        return self.baseline or (bool(self.code) and self.code.keys() == self.predictions.keys())

    def label_use_on(self, suites: Sequence[str]) -> str:
        """The weakest of its claims on these suites."""
        return max((self.label_use.get(name, UNDECLARED) for name in suites), key=STRONGEST_CLAIM_FIRST.index)


def read_predictions(entry: Entry, suites: Mapping[str, Suite], track: str | None = None) -> dict[str, Submission]:
    """The entry's submissions to those of the suites that it answers. Without `track`, each may leave out tracks."""
    results = {}
    for name, suite in suites.items():
        if name in entry.predictions:
            source = entry.predictions[name]
            in_memory = f"{entry.name} ({name})" if len(entry.predictions) > 1 else entry.name
            label = name_of(source) if isinstance(source, str | os.PathLike) else in_memory
            results[name] = check(source, suite.query_set, track, label)
    if faulty := [findings for submission, findings in results.values() if submission is None]:
        raise SubmissionError(Report(faulty))
    submissions = {name: submission for name, (submission, _) in results.items() if submission}
    # A baseline's peaks may be far too low, but they are in MiB.
    return {name: replace(found, notices=()) for name, found in submissions.items()} if entry.baseline else submissions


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
    check_not_a_baseline(metadata.name, (name for name, built_in in BUILT_INS.items() if not built_in.added_later))
    suites = metadata.suites
    if set(files) != set(suites):
        raise RlvrambenchError(
            f"{shown(path)} declares the suites {listing(sorted(suites))}, "
            f"but its folder has .csv files for {listing(files) or 'none'}"
        )
    for name in metadata.code:
        file = folder / CODE / name
        if not file.is_file() or file.resolve() != folder.resolve() / CODE / name:
            raise RlvrambenchError(f"{shown(path)} lists {shown(file)}, which is missing or is not a plain file")
    return Entry(
        name=metadata.name,
        predictions=dict(files),
        origin=folder.as_posix(),
        description=metadata.description,
        authors=metadata.authors,
        link=metadata.link,
        label_use={name: table.label_use for name, table in suites.items()},
        fingerprints={name: table.fingerprint for name, table in suites.items()},
        code={name: table.predictor for name, table in suites.items() if table.predictor},
        code_files=metadata.code,
        environment=metadata.environment,
        outside_data=metadata.outside_data,
    )


_LIMIT_MIB = 1
_MAX_NAME = 64
_MAX_DOTS = 2000  # the memory that a dotted key takes to parse grows with the square of its length
_INNER_PATH = re.compile(r"((?!\.\.?/)[^/\\:]+/)*[^/\\:]+")


class SuiteTable(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What entry.toml says of one suite."""

    label_use: str
    fingerprint: str
    predictor: str = ""


class Metadata(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """An entry.toml."""

    format_version: int
    name: str
    description: str
    authors: list[str] = []
    link: str = ""
    outside_data: str = ""
    code: list[str] = []
    environment: dict[str, str] = {}
    suites: dict[str, SuiteTable]

    def check(self, where: str) -> None:
        """Raise an error that lists each value that is of the right type, but not allowed."""
        if faults := list(self._faults()):
            raise RlvrambenchError("\n  ".join([f"{where}:", *faults[:20]]))

    def _faults(self) -> Iterator[str]:
        if not 0 < len(self.name.strip()) <= _MAX_NAME:
            yield f"name must have 1 to {_MAX_NAME} characters"
        if self.link and not (re.fullmatch(r"https?://[^\s<>]+", self.link) and self.link.isprintable()):
            yield f"link must be an http:// or https:// address, not {quote(self.link)}"
        for key in ("name", "description", "authors", "outside_data"):
            # Python keeps the bytes of an argument that the locale cannot decode as lone surrogates.
            if re.search("[\ud800-\udfff]", "".join(getattr(self, key))):
                yield f"{key} is not valid text in this locale; use a UTF-8 one"
        for name in self.code:
            if not (name.isprintable() and len(name) < 200 and _INNER_PATH.fullmatch(name)):
                yield f"code must list short paths inside the folder {CODE}, with no : or \\, not {quote(name)}"
        if not self.suites:
            yield "suites is empty"
        for name, table in self.suites.items():
            if table.label_use not in list(LabelUse):
                yield f"suites.{shown(name)}: {unknown('label_use', table.label_use, LabelUse)}"
            if table.predictor and not self.code:
                yield f"suites.{shown(name)}: it names a predictor, but code lists no file"


def read_metadata(path: Path) -> Metadata:
    """A checked entry.toml."""
    text = read_text(path, _LIMIT_MIB)
    if text.count(".") > _MAX_DOTS:
        raise RlvrambenchError(f"{shown(path)} has more full stops than the limit of {_MAX_DOTS:,}")
    try:
        table = msgspec.toml.decode(text)
        if table.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise RlvrambenchError(f"{shown(path)}: this rlvrambench reads only format_version = {FORMAT_VERSION}")
        metadata = msgspec.convert(table, Metadata)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        what = "does not describe an entry" if isinstance(error, msgspec.ValidationError) else "is not valid TOML"
        raise RlvrambenchError(f"{shown(path)} {what}: {printable(str(error)[:200])}") from None
    metadata.check(shown(path))
    return metadata


_NOT_A_FOLDER = re.compile(r"^[.\s]|[.\s]$|[/\\]|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


@lru_cache(maxsize=4096)
def identity(name: str) -> str:
    """What a reader sees of a name: its case, its invisible characters and the spaces around it tell nothing apart."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    visible = "".join(char for char in letters if char.isspace() or not _is_invisible(char))
    return " ".join(visible.split())


def _is_invisible(char: str) -> bool:
    return not char.isprintable() or bool(
        re.search("VARIATION SELECTOR|FILLER|JOINER|BLANK", unicodedata.name(char, ""))
    )


def passes_for(name: str, other: str) -> bool:
    """Whether `name` reads as `other`, if only by putting letters of another alphabet for a few Latin ones."""
    ours, theirs = identity(name), identity(other)
    if len(ours) != len(theirs):
        return False
    unlike = [(one, two) for one, two in zip(ours, theirs, strict=True) if one != two]
    return len(unlike) <= len(ours) / 3 and all(two.isascii() and _is_foreign_letter(one) for one, two in unlike)


def _is_foreign_letter(char: str) -> bool:
    """Cyrillic and Greek have letters that look like Latin ones. Greek's others are common in names, and stay."""
    return unicodedata.name(char, "").startswith("CYRILLIC") or char in "\u03b9\u03bd\u03bf"


def check_not_a_baseline(name: str, baselines: Iterable[str]) -> None:
    """Refuse a name that would pass for one of these."""
    for baseline in baselines:
        if passes_for(name, baseline):
            raise RlvrambenchError(f"{quote(name)} would pass for the baseline {baseline}; choose another name")


def folder_name(name: str) -> str:
    """The name of an entry's folder. What Windows forbids there would break its checkout of the whole repository."""
    return re.sub(r'[<>:"|?*%]', lambda match: urllib.parse.quote(match[0]), name)


def check_fits_a_folder(name: str) -> None:
    """Refuse a name that cannot be a folder's."""
    if _NOT_A_FOLDER.search(name) or not name.isprintable():
        raise RlvrambenchError(
            f"the name {quote(name)} cannot be a folder's: leave out slashes and control characters, "
            "a dot or space at either end, and names that Windows reserves"
        )
