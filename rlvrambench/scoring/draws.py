"""Random sums of settings, from which every interval and test is made.

Settings with equal figures are interchangeable, so they are drawn together: the cost depends on the number of
distinct patterns, and no result depends on ids or row order. With thousands of settings and many patterns, the
sum is drawn from its normal limit instead, but for patterns that hold a rare case, where that limit is poor.
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from rlvrambench.scoring.counts import Counts
from rlvrambench.states import Bools, Floats, Ints

NORMAL_FROM_SETTINGS = 2000

_NORMAL_FROM_PATTERNS = 200
_RARE = 50  # settings that fill a cell
_CHUNK_CELLS = 1_000_000


class Stream(IntEnum):
    """Each use of randomness has its own, so that none moves another."""

    BOOTSTRAP = 0
    PADDING = 1
    SWAPS = 2


def random_state(seed: int, stream: Stream) -> np.random.RandomState:
    """NumPy promises never to change RandomState's draws; it makes no such promise for Generator."""
    return np.random.RandomState(np.random.PCG64([seed, int(stream)]))


def bootstrap_sums(settings: Counts, resamples: int, seed: int) -> Floats:
    """(resamples, ...): sums of as many settings as there are, drawn with replacement."""
    patterns, repeats = _patterns(settings)
    random, limit = random_state(seed, Stream.BOOTSTRAP), _takes_the_normal_limit(patterns, repeats)
    if not limit.any():
        chances = repeats / len(settings)
        sums = _exact_sums(patterns, resamples, lambda size: random.multinomial(len(settings), chances, size))
        return sums.reshape(resamples, *settings.shape[1:])

    # Among so many settings, how often a rare one is drawn is Poisson.
    rare = repeats[~limit]
    sums = _exact_sums(patterns[~limit], resamples, lambda size: random.poisson(rare, (size, len(rare))))
    total = repeats[limit] @ patterns[limit]
    deviations = patterns[limit] - total / repeats[limit].sum()
    sums += total + _normal_sums(deviations, repeats[limit], resamples, random)
    return np.maximum(sums, 0).reshape(resamples, *settings.shape[1:])


def swap_shifts(changes: Counts, resamples: int, seed: int) -> Floats:
    """(resamples, ...): how far one entry's total lies from the mean of both, after random swaps.

    `changes` has one entry's figures less the other's, for each setting in which they differ. A coin decides
    which entry gets which answers, so each setting adds half of its change or takes half of it away.
    """
    patterns, repeats = _patterns(_with_one_sign(changes))
    random, limit = random_state(seed, Stream.SWAPS), _takes_the_normal_limit(patterns, repeats)
    few = repeats[~limit]

    def halves_added(size: int) -> Floats:
        swapped = random.binomial(few, 0.5, (size, len(few)))
        kept = few - swapped
        return np.asarray((swapped - kept) / 2)

    shifts = _exact_sums(patterns[~limit], resamples, halves_added)
    if limit.any():
        shifts += _normal_sums(patterns[limit] / 2, repeats[limit], resamples, random)
    return shifts.reshape(resamples, *changes.shape[1:])


def _takes_the_normal_limit(patterns: Floats, repeats: Ints) -> Bools:
    """By pattern: whether its share of the sum is drawn from the normal limit."""
    if repeats.sum() < NORMAL_FROM_SETTINGS or len(patterns) < _NORMAL_FROM_PATTERNS:
        return np.zeros(len(patterns), dtype=bool)
    filled = patterns != 0
    rare_cells = repeats @ filled < _RARE
    return np.asarray(~filled[:, rare_cells].any(axis=1))


def _exact_sums(patterns: Floats, resamples: int, draw_times: Callable[[int], Counts]) -> Floats:
    """Sums of the patterns, each taken as many times as `draw_times` says, a chunk of resamples at a time."""
    chunk = max(_CHUNK_CELLS // max(len(patterns), 1), 1)
    sizes = (min(chunk, resamples - start) for start in range(0, resamples, chunk))
    return np.concatenate([draw_times(size).astype(np.float64) @ patterns for size in sizes])


def _normal_sums(deviations: Floats, repeats: Ints, resamples: int, random: np.random.RandomState) -> Floats:
    """Normal draws around zero, with the covariance of a sum of independent settings that deviate so."""
    covariance = deviations.T @ (deviations * repeats[:, None])
    # The symmetric root is unique, so that every machine turns the same draws into the same sums.
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    varies = covariance.diagonal() > 0
    return np.asarray(random.standard_normal((resamples, len(root))) @ root * varies)


def _with_one_sign(changes: Counts) -> Counts:
    """A change and its opposite swap alike. Giving each one sign makes A against B equal B against A."""
    flat = changes.reshape(len(changes), -1)
    first_nonzero = (flat != 0).argmax(axis=1)
    signs = np.sign(flat[np.arange(len(flat)), first_nonzero])
    return np.asarray(flat * signs[:, None])


def _patterns(settings: Counts) -> tuple[Floats, Ints]:
    """The distinct settings, each as one row, and how often each occurs."""
    patterns, repeats = np.unique(settings.reshape(len(settings), -1), axis=0, return_counts=True)
    return patterns.astype(np.float64), repeats
