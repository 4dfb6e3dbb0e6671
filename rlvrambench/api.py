"""`score`, `compare` and `rank`: from what a user gives, to results that a notebook or a paper can show."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rlvrambench.errors import SubmissionError
from rlvrambench.files.reading import STDIO
from rlvrambench.problems import Report, SubmissionLog
from rlvrambench.ranking import board as boards
from rlvrambench.ranking.board import Entries, build_board
from rlvrambench.ranking.comparison import Comparison, Side, compare_sides
from rlvrambench.ranking.entries import Entry
from rlvrambench.ranking.lookup import EntryLike, answers_to, find_entry
from rlvrambench.render.board import board_report, printed_board
from rlvrambench.render.document import document, notebook_html
from rlvrambench.render.score import score_report
from rlvrambench.render.standings import check_metrics
from rlvrambench.scoring import score as scores
from rlvrambench.scoring.resampling import RESAMPLES, check_options
from rlvrambench.scoring.scope import Scope, load_scope
from rlvrambench.submission.reading import name_of
from rlvrambench.suite.folder import ALL
from rlvrambench.suite.suite import SuiteLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Score(scores.Score):
    """The result of `score`.

    Attributes:
        name: The file or entry that was scored.
        suite: The suite's name, or 'all'.
        track: The track's name, or 'all'.
        signature: The version, suite, track, fingerprint, resamples and seed, to quote with the score.
        overall: The figures of the whole scope. For the suite 'all', None if the entry lacks a suite.
    """

    def plot(self) -> "Figure":
        """Draw the score for a paper.

        Returns:
            A matplotlib Figure: the confusion matrix; given peaks, predicted against measured; and given
            probabilities, the usable runs that are approved for each failure approved.
        """
        from rlvrambench.render.figure import draw  # matplotlib, which nothing else needs

        return draw(self)

    def __repr__(self) -> str:
        return document(score_report(self, verbose=True)).rstrip()

    def _repr_html_(self) -> str:
        return notebook_html(score_report(self, verbose=True))


class Board(boards.Board):
    """The result of `rank`.

    Attributes:
        overall: The standings, best first, of the entries that answer every bundled suite; otherwise empty.
        boards: `boards[suite][track]` lists standings, best first. The track 'all' is the whole suite.
        entries: By name: description, authors, link, baseline, has_code and outside_data.
        signatures: By suite and track.
        overall_signature: That of `overall`, if the board covers every bundled suite.
        sort: The metric that ranks.
        warnings: What a reader should know.
    """

    def to_latex(self, metrics: str | Iterable[str] | None = None) -> str:
        """The table of a paper, with one row for each entry.

        Args:
            metrics: The figures to show, by their JSON names. By default macro-F1, net benefit, failures approved,
                peak error if any entry has it, and the metric that ranks. The first has its interval.

        Returns:
            A `tabular` that needs booktabs. A board of several suites has the overall figures, and the first of
            them on each suite.
        """
        return printed_board(self, None, ALL, check_metrics(metrics), "latex")

    def __repr__(self) -> str:
        return document(board_report(self)).rstrip()

    def _repr_html_(self) -> str:
        return notebook_html(board_report(self))


def score(
    predictions: EntryLike,
    *,
    suite: SuiteLike = "core",
    track: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Score:
    """Score predictions against a suite's measurements.

    Args:
        predictions: A file, a DataFrame or a mapping of query id to label; a folder of `<suite>.csv` or a mapping
            of suite to predictions; or the name of a baseline or a submitted entry.
        suite: A bundled suite's name, a suite's folder, a `Suite`, or 'all' for the overall result.
        track: Score only this track's queries.
        resamples: How many random draws the intervals and tests take; 0 skips them.
        seed: The seed of those draws. It moves intervals and p-values, never a score.

    Raises:
        SubmissionError: The predictions are not valid. It carries the validation report.
    """
    scope = _scope(suite, track, resamples, seed)
    entry = find_entry(predictions, scope.suites)
    entry_name = _entry_name(predictions, entry, scope)
    return Score(name_of(predictions), scope, answers_to(entry, scope), resamples, seed, entry_name)


def compare(
    a: EntryLike,
    b: EntryLike,
    *,
    suite: SuiteLike = "core",
    track: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Comparison:
    """Test whether two entries differ by more than noise, on the same queries.

    Each of `a` and `b` is anything that `score` takes, and the options are those of `score`. Differences are A minus B.

    Raises:
        SubmissionError: Either entry's predictions are not valid. Its report covers both.
    """
    scope = _scope(suite, track, resamples, seed)
    names = [name_of(a), name_of(b)]
    if not isinstance(a, str | os.PathLike) and names[0] == names[1]:
        names = ["A", "B"]
    sides: list[Side] = []
    faults: list[SubmissionLog] = []
    for name, given in zip(names, (a, b), strict=True):
        try:
            sides.append((name, answers_to(replace(find_entry(given, scope.suites), name=name), scope)))
        except SubmissionError as error:
            faults += error.report.parts
    if faults:
        raise SubmissionError(Report(faults))
    return compare_sides(sides[0], sides[1], scope, resamples, seed)


def rank(
    entries: Entries = None,
    *,
    suite: SuiteLike | None = None,
    baselines: bool | Iterable[str] = True,
    sort: str = "macro_f1",
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Board:
    """Rank entries beside the baselines.

    Args:
        entries: Files, folders of `<suite>.csv`, and names of baselines or submitted entries; or a mapping of name
            to anything that `score` takes. By default, those in ./leaderboard/submissions.
        suite: The one suite to rank on, or 'all'. By default, every bundled suite that an entry answers; a single
            file answers core.
        baselines: True for all of them, False for none, or the names of some.
        sort: The metric that ranks, such as 'peak_mae_mib'.
        resamples: How many random draws the intervals and tests take; 0 skips them.
        seed: The seed of those draws.

    Raises:
        RlvrambenchError: An entry cannot be ranked. One error names every such entry.
    """
    return Board(**vars(build_board(entries, suite, baselines, sort, resamples, seed, progress=iter)))


def _scope(suite: SuiteLike, track: str | None, resamples: int, seed: int) -> Scope:
    check_options(resamples, seed)
    scope = load_scope(suite, track)
    scope.require_labels()
    return scope


def _entry_name(given: EntryLike, entry: Entry, scope: Scope) -> str:
    """What a figure calls an entry. A <suite>.csv goes by its folder, and predictions in no file have no name."""
    if not isinstance(given, str | os.PathLike) or given == STDIO:
        return ""
    path = Path(given)
    return path.resolve().parent.name if path.is_file() and path.stem in scope.suites else entry.name
