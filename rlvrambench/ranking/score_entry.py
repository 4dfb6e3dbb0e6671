"""`score`. It stands above the scoring itself, since it also takes the names of baselines and entries."""

from rlvrambench.ranking.lookup import EntryLike, answers_to
from rlvrambench.scoring import resampling
from rlvrambench.scoring.resampling import RESAMPLES
from rlvrambench.scoring.scope import load_scope
from rlvrambench.scoring.score import Score
from rlvrambench.submission.reading import name_of
from rlvrambench.suite.suite import SuiteLike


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

    Returns:
        The `Score`.

    Raises:
        SubmissionError: The predictions are not valid. It carries the validation report.
    """
    resampling.check_options(resamples, seed)
    scope = load_scope(suite, track)
    return Score(name_of(predictions), scope, answers_to(predictions, scope), resamples, seed)
