"""The board: every entry rescored from its predictions, and ranked per suite and track."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import PathLike
from rlvrambench.predictors.baselines import baseline_predictions
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.entries import SUBMISSIONS, Entry, entry_at, read_entry, read_predictions
from rlvrambench.ranking.standings import TIE_BREAKS, Contender, Standing, standings
from rlvrambench.scoring import resampling
from rlvrambench.scoring.evidence import answered
from rlvrambench.scoring.metrics import SORTS
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.scoring.score import signature
from rlvrambench.submission.submission import Predictions, Submission
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.locations import ALL, BUNDLED
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import listing, printable, quote, unknown
from rlvrambench.version import FORMAT_VERSION


@dataclass(frozen=True, repr=False)
class Board:
    """The result of `rank`: `boards[suite][track]` lists standings, best first; 'all' is the whole suite."""

    boards: dict[str, dict[str, list[Standing]]]
    entries: dict[str, dict[str, Any]]  # by name: description, authors, link, baseline
    signatures: dict[str, dict[str, str]]  # by suite and track
    sort: str
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "sort": self.sort,
            "confusion_layout": "confusion[observed][predicted]",
            "signatures": self.signatures,
            "warnings": self.warnings,
            "entries": self.entries,
            "boards": {
                suite: {track: [row.to_dict() for row in rows] for track, rows in tracks.items()}
                for suite, tracks in self.boards.items()
            },
        }

    def to_frame(self) -> pd.DataFrame:
        """One row per suite, track and entry."""
        records = [
            {"suite": suite, "track": track, **row.facts(), **row.score.to_row()}
            for suite, tracks in self.boards.items()
            for track, rows in tracks.items()
            for row in rows
        ]
        return pd.DataFrame(records).astype({"rank": "Int64", "peak_queries": "Int64"})

    def _summary(self) -> pd.DataFrame:
        frame = self.to_frame()
        return frame.loc[frame["track"] == ALL, ["suite", "rank", "name", *TIE_BREAKS, "label_use"]]

    def __repr__(self) -> str:
        return self._summary().to_string(index=False)

    def _repr_html_(self) -> str:
        return self._summary().to_html(index=False)


def rank(
    entries: Iterable[PathLike] | Mapping[str, Predictions] | None = None,
    *,
    suite: SuiteLike | None = None,
    baselines: bool = True,
    sort: str = "macro_f1",
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Board:
    """Rank files, folders of <suite>.csv, or a mapping of name to predictions, beside the baselines.

    Without `entries`, it ranks ./leaderboard/submissions. Without `suite`, it covers every bundled suite
    that an entry answers, and a single file answers core. One error names every bad entry.
    """
    resampling.check_options(resamples, seed, least=1)
    if sort not in SORTS:
        raise RlvrambenchError(unknown("column", sort, SORTS))
    suites = {loaded.name: loaded for loaded in map(resolve, BUNDLED if suite is None else [suite])}
    field, warnings = _read_field(entries, suites)
    if entries is not None:
        suites = {name: loaded for name, loaded in suites.items() if any(name in subs for _, subs in field)}
    if baselines:
        field += [(entry, read_predictions(entry, suites)) for entry in _baselines(suites, warnings)]
    names = Counter(entry.name for entry, _ in field)
    field = [(e if e.baseline or names[e.name] == 1 else replace(e, name=e.origin), subs) for e, subs in field]
    field.sort(key=lambda pair: (pair[0].name, pair[0].origin))
    if not any(submissions for _, submissions in field):
        raise RlvrambenchError(f"there is nothing to rank: add an entry to {SUBMISSIONS}, or name some files")
    return Board(
        boards={
            name: {
                track: standings(_contenders(loaded, track, field), sort, resamples, seed)
                for track in (ALL, *loaded.query_set.by_track)
            }
            for name, loaded in suites.items()
        },
        entries={
            e.name: {
                "description": e.description,
                "authors": list(e.authors),
                "link": e.link,
                "baseline": e.baseline,
            }
            for e, submissions in field
            if submissions
        },
        signatures={
            name: {track: signature(loaded, track, resamples, seed) for track in (ALL, *loaded.query_set.by_track)}
            for name, loaded in suites.items()
        },
        sort=sort,
        warnings=[note for pair in field for note in _notes(*pair, suites)] + warnings,
    )


_Field = list[tuple[Entry, dict[str, Submission]]]


def _read_field(
    entries: Iterable[PathLike] | Mapping[str, Predictions] | None, suites: dict[str, Suite]
) -> tuple[_Field, list[str]]:
    first = next(iter(suites))
    readers: dict[str, Callable[[], Entry]]
    if entries is None:
        folders = [path for path in sorted(SUBMISSIONS.glob("[!.]*")) if path.is_dir()]
        readers = {folder.name: partial(read_entry, folder) for folder in folders}
    elif isinstance(entries, Mapping):
        readers = {str(k): partial(Entry, str(k), {first: given}, f"{k} (given)") for k, given in entries.items()}
    else:
        paths = [entries] if isinstance(entries, str | os.PathLike) else entries
        readers = {str(path): partial(entry_at, path, list(suites)) for path in sorted(map(Path, paths))}
    field, faults = [], []
    for name, read in readers.items():
        try:
            entry = read()
            field.append((entry, read_predictions(entry, suites)))
        except RlvrambenchError as error:
            faults.append(f"entry {quote(name)} cannot be ranked:\n{error}")
    if faults:
        raise RlvrambenchError("\n".join(faults))
    absent = [entry.name for entry, submissions in field if not submissions]
    return field, [f"left out, with no predictions for {listing(suites)}: {listing(absent)}"] if absent else []


def _baselines(suites: dict[str, Suite], warnings: list[str]) -> Iterable[Entry]:
    for name, built_in in BUILT_INS.items():
        try:
            predictions = {key: baseline_predictions(name, suite) for key, suite in suites.items()}
        except SuiteError as error:
            warnings.append(str(error))
        else:
            label_use = {key: built_in.label_use(suite) for key, suite in suites.items()}
            yield Entry(name, predictions, "", built_in.description, label_use=label_use, baseline=True)


def _notes(entry: Entry, submissions: dict[str, Submission], suites: dict[str, Suite]) -> Iterable[str]:
    who = printable(entry.name)
    for name, submission in submissions.items():
        current = suites[name].fingerprint
        if entry.fingerprints.get(name, current) != current:
            made = printable(entry.fingerprints[name])
            yield f"{who} was made for fingerprint {made} of {name}, and is rescored on {current}"
        if not submission.covers(ALL):
            yield f"{who} answers only part of {name}, and is ranked only on {listing(submission.tracks())}"


def _contenders(suite: Suite, track: str, field: _Field) -> Iterable[Contender]:
    for entry, submissions in field:
        if (submission := submissions.get(suite.name)) and submission.covers(track):
            label_use = entry.label_use.get(suite.name, "undeclared")
            yield Contender(entry.name, label_use, answered(suite, submission, track).evidence())
