"""Random sums of settings, from which every interval and test is made.

Settings with equal figures are interchangeable, so they are drawn together: the cost depends on the number of
distinct patterns, and no result depends on ids or row order.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from rlvrambench.scoring.counts import Counts
from rlvrambench.states import Floats, Ints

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
    random, chances = random_state(seed, Stream.BOOTSTRAP), repeats / len(settings)
    sums = []
    for size in _chunks(resamples, len(patterns)):
        times_drawn = random.multinomial(len(settings), chances, size)
        sums.append(times_drawn.astype(np.float64) @ patterns)
    return np.concatenate(sums).reshape(resamples, *settings.shape[1:])


def swap_shifts(changes: Counts, resamples: int, seed: int) -> Floats:
    """(resamples, ...): how far one entry's total lies from the mean of both, after random swaps.

    `changes` has one entry's figures less the other's, for each setting in which they differ. A coin decides
    which entry gets which answers, so each setting adds half of its change or takes half of it away.
    """
    patterns, repeats = _patterns(_with_one_sign(changes))
    random = random_state(seed, Stream.SWAPS)
    shifts = []
    for size in _chunks(resamples, len(patterns)):
        swapped = random.binomial(repeats, 0.5, (size, len(patterns)))
        kept = repeats - swapped
        shifts.append((swapped - kept) / 2 @ patterns)
    return np.concatenate(shifts).reshape(resamples, *changes.shape[1:])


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


def _chunks(resamples: int, patterns: int) -> Iterator[int]:
    size = max(_CHUNK_CELLS // patterns, 1)
    return (min(size, resamples - start) for start in range(0, resamples, size))
