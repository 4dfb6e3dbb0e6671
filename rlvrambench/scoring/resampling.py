"""Intervals and paired tests, all made from random sums of settings. docs/uncertainty.md has the formulas.

An interval is a percentile cluster bootstrap (Efron 1979), padded with one imaginary setting. A test is a paired
permutation test, also called approximate randomization (Noreen 1989). Resampling queries in place of settings
would fail: on core, such intervals of macro-F1 cover 27% to 79%.

The functions for label scores take confusion counts, shaped (settings, 3, 3). Those for a loss take totals, shaped
(settings, 2): each setting's summed error, and its weight.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring.counts import Counts, LabelPair, observed_labels
from rlvrambench.scoring.metrics import LABEL_SCORES
from rlvrambench.states import Bools, Floats, Ints

Interval = tuple[float, float]

RESAMPLES = 10_000
MIN_SETTINGS = 10  # for an interval
ALPHA = 0.05
MIN_DIFFERING = 6  # with five, the smallest exact p-value is 2/32

_MAX_RESAMPLES = 1_000_000
_PADDING_SHAPE = 0.5  # the imaginary setting weighs half a mean one, on average
_BEYOND_THE_WORST = 3  # times the worst setting's error; at 2, some intervals on the bundled suites covered under 90%
_NOISE = 1e-9  # in a setting's summed error


def check_options(resamples: int, seed: int) -> None:
    """Refuse a count of resamples that is negative or past the limit, and a negative seed."""
    if not isinstance(resamples, int | np.integer) or not 0 <= resamples <= _MAX_RESAMPLES:
        raise RlvrambenchError(f"resamples must be a whole number from 0 to {_MAX_RESAMPLES:,}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise RlvrambenchError("seed must be a whole number, 0 or more")


def intervals(counts: Counts, resamples: int, seed: int) -> dict[str, Interval]:
    """By label score: its 95% interval. There are none without resamples, or with too few settings."""
    if not resamples or len(counts) < MIN_SETTINGS:
        return {}
    drawn, found = _bootstrap_sums(counts, resamples, seed), {}
    for name, score, defined in _defined_scores(counts, drawn):
        wrong, right = _padding(counts, name, resamples, seed)
        low, high = score(drawn + wrong), score(drawn + right)
        found[name] = _percentile_interval(low[defined], high[defined], float(score(counts.sum(axis=0))))
    return found


def difference_intervals(a: Counts, b: Counts, resamples: int, seed: int) -> dict[str, Interval]:
    """As `intervals`, of A minus B, from the same resamples of both."""
    if not resamples or len(a) < MIN_SETTINGS:
        return {}
    drawn, found = _bootstrap_sums(np.stack([a, b], axis=1), resamples, seed), {}
    drawn_a, drawn_b = drawn[:, 0], drawn[:, 1]
    for name, score, defined in _defined_scores(a, drawn_a):
        wrong, right = _padding(a, name, resamples, seed)
        worst_for_a = score(drawn_a + wrong) - score(drawn_b + right)
        best_for_a = score(drawn_a + right) - score(drawn_b + wrong)
        gap = float(score(a.sum(axis=0)) - score(b.sum(axis=0)))
        found[name] = _percentile_interval(worst_for_a[defined], best_for_a[defined], gap)
    return found


def p_values(a: Counts, b: Counts, resamples: int, seed: int) -> dict[str, float]:
    """By label score, two-sided: how often swapping the entries' answers, setting by setting, opens so wide a gap."""
    if not resamples:
        return {}
    total_a, total_b = a.sum(axis=0), b.sum(axis=0)
    middle, shifts = (total_a + total_b) / 2, _swap_shifts((b - a)[_differs(a, b)], resamples, seed)
    return {
        name: _share_as_extreme(score(middle + shifts) - score(middle - shifts), float(score(total_a) - score(total_b)))
        for name, score, _ in _defined_scores(a, total_a)
    }


def settings_differing(a: Counts, b: Counts) -> int:
    """On how many settings the two entries' counts differ."""
    return int(_differs(a, b).sum())


def shown_to_differ(p_value: float, a: Counts, b: Counts) -> bool:
    """Whether the p-value of two entries is small enough, and rests on enough settings."""
    return p_value < ALPHA and settings_differing(a, b) >= MIN_DIFFERING


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values corrected for their number, by Holm's step-down method (1979), in the order given."""
    order = np.argsort(p_values, kind="stable")
    tests_left = np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * tests_left)
    return [min(p_value, 1.0) for p_value in corrected.tolist()]


def _differs(a: Counts, b: Counts) -> Bools:
    return np.asarray((a != b).any(axis=(1, 2)))


def _defined_scores(counts: Counts, totals: Counts) -> Iterator[tuple[str, Callable[[Counts], Floats], Bools]]:
    """Each label score that some of `totals` have, and which do: one without a usable run has no net benefit."""
    labels = observed_labels(counts)
    for name, declared in LABEL_SCORES.items():
        score = declared.among(labels)
        defined = ~np.isnan(score(totals))
        if defined.any():
            yield name, score, defined


def _padding(counts: Counts, score: str, resamples: int, seed: int) -> tuple[Floats, Floats]:
    """One imaginary setting per resample, all wrong and all right: the cases a small suite has not met."""
    labels = tuple(observed_labels(counts).tolist())
    wrong, right = _unit_padding(labels, LABEL_SCORES[score].extremes, resamples, seed)
    mean_size = counts.sum() / len(counts)
    return wrong * mean_size, right * mean_size


@lru_cache(maxsize=8)
def _unit_padding(
    labels: tuple[bool, ...], extremes: tuple[LabelPair, LabelPair] | None, resamples: int, seed: int
) -> tuple[Floats, Floats]:
    # With one observed label there is no wrong cell among the observed ones, so all three labels take part.
    possible = np.outer(labels, labels) if sum(labels) > 1 else np.ones((3, 3), dtype=bool)
    diagonal, random = np.eye(3, dtype=bool), _random_state(seed, _Stream.PADDING)
    wrong, right = possible & ~diagonal, possible & diagonal
    if extremes:
        wrong, right = (np.outer(diagonal[observed], diagonal[predicted]) for observed, predicted in extremes)

    def spread_over(cells: Bools) -> Floats:
        return random.standard_gamma(_PADDING_SHAPE * cells / cells.sum(), (resamples, 3, 3))

    return spread_over(wrong), spread_over(right)


def _percentile_interval(low: Floats, high: Floats, point: float) -> Interval:
    """From a low quantile of the `low` resamples to a high one of the `high` ones, widened to hold `point`."""
    return min(float(np.quantile(low, ALPHA / 2)), point), max(float(np.quantile(high, 1 - ALPHA / 2)), point)


def _share_as_extreme(shuffled_gaps: Floats, gap: float) -> float:
    """The p-value. Ties count, and so does the real gap, which keeps it above zero (Phipson and Smyth 2010)."""
    tolerance = 1e-12 * max(abs(gap), 1)
    as_extreme = np.count_nonzero(np.abs(shuffled_gaps) >= abs(gap) - tolerance)
    return float((as_extreme + 1) / (len(shuffled_gaps) + 1))


# A loss has no "all wrong" case. So its imaginary setting has the most that the error can be or, where it has no
# limit, a multiple of the worst that was seen.


def loss_interval(totals: Floats, most: float | None, resamples: int, seed: int) -> Interval | None:
    """The mean error's 95% interval; None without resamples, or with too few settings."""
    if not resamples or len(totals) < MIN_SETTINGS:
        return None
    worst = _beyond_the_worst(totals) if most is None else most
    return _padded_interval(totals, _bootstrap_sums(totals, resamples, seed), (0, worst), seed)


def loss_difference_interval(a: Floats, b: Floats, most: float | None, resamples: int, seed: int) -> Interval | None:
    """As `loss_interval`, of A minus B, from the same resamples of both."""
    if not resamples or len(a) < MIN_SETTINGS:
        return None
    error_a, weight, error_b = _bootstrap_sums(np.column_stack([a, b[:, 0]]), resamples, seed).T
    gaps, drawn_gaps = np.column_stack([a[:, 0] - b[:, 0], a[:, 1]]), np.column_stack([error_a - error_b, weight])
    widest = _beyond_the_worst(gaps) if most is None else most
    return _padded_interval(gaps, drawn_gaps, (-widest, widest), seed)


def loss_p_values(a: Mapping[str, Floats], b: Mapping[str, Floats], resamples: int, seed: int) -> dict[str, float]:
    """As `p_values`, by swapping the entries' errors, for each loss that both have totals of."""
    if not resamples:
        return {}
    found = {}
    for name in [name for name in a if name in b]:
        changes = b[name][:, [0]] - a[name][:, [0]]
        changes = changes[np.abs(changes[:, 0]) > _NOISE]
        shuffled_gaps = 2 * _swap_shifts(changes, resamples, seed)[:, 0]
        found[name] = _share_as_extreme(shuffled_gaps, float(changes.sum()))
    return found


def _beyond_the_worst(totals: Floats) -> float:
    return _BEYOND_THE_WORST * float(np.abs(totals[:, 0] / totals[:, 1]).max())


def _padded_interval(totals: Floats, drawn: Floats, imagined_errors: Interval, seed: int) -> Interval:
    """The interval of a mean error, whose imaginary setting has one error at the low end and another at the high."""
    weight = _random_state(seed, _Stream.PADDING).standard_gamma(_PADDING_SHAPE, len(drawn)) * totals[:, 1].mean()
    low, high = ((drawn[:, 0] + weight * error) / (drawn[:, 1] + weight) for error in imagined_errors)
    return _percentile_interval(low, high, float(totals[:, 0].sum() / totals[:, 1].sum()))


# Settings with equal figures are interchangeable, so they are drawn together: the cost depends on the number of
# distinct patterns, and no result depends on ids or row order. With thousands of settings and many patterns, the
# sum is drawn from its normal limit instead, but for patterns that hold a rare case, where that limit is poor.

NORMAL_FROM_SETTINGS = 2000

_NORMAL_FROM_PATTERNS = 200
_RARE = 50  # settings that fill a cell
_CHUNK_CELLS = 1_000_000


class _Stream(IntEnum):
    """Each use of randomness has its own, so that none moves another."""

    BOOTSTRAP = 0
    PADDING = 1
    SWAPS = 2


def _random_state(seed: int, stream: _Stream) -> np.random.RandomState:
    """NumPy promises never to change RandomState's draws; it makes no such promise for Generator."""
    return np.random.RandomState(np.random.PCG64([seed, int(stream)]))


def _bootstrap_sums(settings: Counts, resamples: int, seed: int) -> Floats:
    """(resamples, ...): sums of as many settings as there are, drawn with replacement."""
    patterns, repeats = _patterns(settings)
    random, limit = _random_state(seed, _Stream.BOOTSTRAP), _takes_the_normal_limit(patterns, repeats)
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


def _swap_shifts(changes: Counts, resamples: int, seed: int) -> Floats:
    """(resamples, ...): how far one entry's total lies from the mean of both, after random swaps.

    `changes` has one entry's figures less the other's, for each setting in which they differ. A coin decides
    which entry gets which answers, so each setting adds half of its change or takes half of it away.
    """
    if not len(changes):
        return np.zeros((resamples, *changes.shape[1:]))
    patterns, repeats = _patterns(_with_one_sign(changes))
    random, limit = _random_state(seed, _Stream.SWAPS), _takes_the_normal_limit(patterns, repeats)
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
