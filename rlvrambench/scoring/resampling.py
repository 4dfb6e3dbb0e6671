"""Intervals and paired tests, all made from random sums of settings."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring import counts as formulas
from rlvrambench.scoring.counts import Counts
from rlvrambench.states import Bools, Floats, Ints

# Settings with equal figures are interchangeable, so they are drawn together: the cost depends on the number of
# distinct patterns, and no result depends on ids or row order. With thousands of settings and many patterns, the
# sum is drawn from its normal limit instead, but for patterns that hold a rare case, where that limit is poor.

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


# The intervals are a percentile cluster bootstrap (Efron 1979), padded with one imaginary setting. The test is a
# paired permutation test, also called approximate randomization (Noreen 1989). docs/uncertainty.md has the formulas.

Interval = tuple[float, float]

RESAMPLES = 10_000
MAX_RESAMPLES = 1_000_000
MIN_SETTINGS = 10
ALPHA = 0.05
MIN_DIFFERING = 6  # with five, the smallest exact p-value is 2/32
PADDING_SHAPE = 0.5  # the imaginary setting weighs half a mean one, on average
LABEL_METRICS = ("accuracy", "macro_f1")


def check_options(resamples: int, seed: int, least: int = 0) -> None:
    """Refuse a count of resamples under `least` or past the limit, and a negative seed."""
    if not isinstance(resamples, int | np.integer) or not least <= resamples <= MAX_RESAMPLES:
        raise RlvrambenchError(f"resamples must be a whole number from {least} to {MAX_RESAMPLES:,}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise RlvrambenchError("seed must be a whole number, 0 or more")


def _measure(counts: Counts, labels: Bools) -> Floats:
    """(2, ...), in the order of LABEL_METRICS."""
    return np.stack([formulas.accuracy(counts), formulas.macro_f1(counts, labels)])


@lru_cache(maxsize=4)
def _unit_padding(labels: tuple[bool, ...], resamples: int, seed: int) -> tuple[Floats, Floats]:
    # With one observed label there is no wrong cell among the observed ones, so all three labels take part.
    possible = np.outer(labels, labels) if sum(labels) > 1 else np.ones((3, 3), dtype=bool)
    diagonal, random = np.eye(3, dtype=bool), random_state(seed, Stream.PADDING)

    def spread_over(cells: Bools) -> Floats:
        return random.standard_gamma(PADDING_SHAPE * cells / cells.sum(), (resamples, 3, 3))

    return spread_over(possible & ~diagonal), spread_over(possible & diagonal)


def _padding(counts: Counts, labels: Bools, resamples: int, seed: int) -> tuple[Floats, Floats]:
    """One imaginary setting per resample, all wrong and all right: the cases a small suite has not met."""
    wrong, right = _unit_padding(tuple(labels.tolist()), resamples, seed)
    mean_size = counts.sum() / len(counts)
    return wrong * mean_size, right * mean_size


def percentile_interval(low: Floats, high: Floats, point: float) -> Interval:
    """From a low quantile of the `low` resamples to a high one of the `high` ones, widened to hold `point`."""
    return min(float(np.quantile(low, ALPHA / 2)), point), max(float(np.quantile(high, 1 - ALPHA / 2)), point)


def _by_metric(low: Floats, high: Floats, point: Floats) -> dict[str, Interval]:
    return {name: percentile_interval(low[n], high[n], float(point[n])) for n, name in enumerate(LABEL_METRICS)}


def intervals(counts: Counts, resamples: int, seed: int) -> dict[str, Interval] | None:
    """95% intervals by the padded bootstrap; None without resamples, or with too few settings."""
    if not resamples or len(counts) < MIN_SETTINGS:
        return None
    labels, drawn = formulas.observed_labels(counts), bootstrap_sums(counts, resamples, seed)
    wrong, right = _padding(counts, labels, resamples, seed)
    point = _measure(counts.sum(axis=0), labels)
    return _by_metric(_measure(drawn + wrong, labels), _measure(drawn + right, labels), point)


def difference_intervals(a: Counts, b: Counts, resamples: int, seed: int) -> dict[str, Interval] | None:
    """95% intervals of A minus B, from the same resamples of both; None with too few settings."""
    if len(a) < MIN_SETTINGS:
        return None
    labels = formulas.observed_labels(a)
    drawn = bootstrap_sums(np.stack([a, b], axis=1), resamples, seed)
    drawn_a, drawn_b = drawn[:, 0], drawn[:, 1]
    wrong, right = _padding(a, labels, resamples, seed)
    worst_for_a = _measure(drawn_a + wrong, labels) - _measure(drawn_b + right, labels)
    best_for_a = _measure(drawn_a + right, labels) - _measure(drawn_b + wrong, labels)
    return _by_metric(worst_for_a, best_for_a, _measure(a.sum(axis=0), labels) - _measure(b.sum(axis=0), labels))


def differing(a: Counts, b: Counts) -> Bools:
    """(settings,): where the two entries' counts differ."""
    return np.asarray((a != b).any(axis=(1, 2)))


def share_as_extreme(shuffled_gaps: Floats, gap: float) -> float:
    """The p-value. Ties count, and so does the real gap, which keeps it above zero (Phipson and Smyth 2010)."""
    tolerance = 1e-12 * max(abs(gap), 1)
    as_extreme = np.count_nonzero(np.abs(shuffled_gaps) >= abs(gap) - tolerance)
    return float((as_extreme + 1) / (len(shuffled_gaps) + 1))


def p_values(a: Counts, b: Counts, resamples: int, seed: int) -> dict[str, float]:
    """Two-sided: how often swapping the entries' answers, setting by setting, opens so wide a gap."""
    changes = (b - a)[differing(a, b)]
    if not len(changes):
        return dict.fromkeys(LABEL_METRICS, 1.0)
    labels, total_a, total_b = formulas.observed_labels(a), a.sum(axis=0), b.sum(axis=0)
    gap = _measure(total_a, labels) - _measure(total_b, labels)

    middle, shifts = (total_a + total_b) / 2, swap_shifts(changes, resamples, seed)
    shuffled_a, shuffled_b = middle + shifts, middle - shifts
    shuffled_gaps = _measure(shuffled_a, labels) - _measure(shuffled_b, labels)
    return {name: share_as_extreme(shuffled_gaps[n], float(gap[n])) for n, name in enumerate(LABEL_METRICS)}


def shown_to_differ(p_value: float, settings_differing: int) -> bool:
    """Whether a p-value is small enough, and rests on enough settings."""
    return p_value < ALPHA and settings_differing >= MIN_DIFFERING


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values corrected for their number, by Holm's step-down method (1979), in the order given."""
    order = np.argsort(p_values, kind="stable")
    tests_left = np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * tests_left)
    return [min(p_value, 1.0) for p_value in corrected.tolist()]


def verdict(a: Counts, b: Counts, resamples: int, seed: int) -> tuple[float, bool]:
    """The p-value of macro-F1, and whether it shows the two entries to differ."""
    p_value = p_values(a, b, resamples, seed)["macro_f1"]
    return p_value, shown_to_differ(p_value, int(differing(a, b).sum()))
