"""Intervals and the paired test for a mean error, such as that of the peak or the Brier score.

Each function takes totals shaped (settings, 2): a setting's summed error, and its weight. The methods are those of
`resampling`. An error has no "all wrong" case, so the imaginary setting has the most that the error can be or,
where it has no limit, a multiple of the worst that was seen.
"""

import numpy as np

from rlvrambench.scoring.resampling import (
    MIN_SETTINGS,
    PADDING_SHAPE,
    Interval,
    Stream,
    bootstrap_sums,
    percentile_interval,
    random_state,
    share_as_extreme,
    swap_shifts,
)
from rlvrambench.states import Floats

BEYOND_THE_WORST = 3  # times the worst setting's error; at 2, some intervals on the bundled suites covered under 90%
_NOISE = 1e-9


def _padded_means(drawn: Floats, weight: Floats, error: float) -> Floats:
    """The mean error of each resample, with an imaginary setting of this weight and error."""
    return np.asarray((drawn[:, 0] + weight * error) / (drawn[:, 1] + weight))


def _padding_weight(totals: Floats, resamples: int, seed: int) -> Floats:
    mean_weight = totals[:, 1].mean()
    return np.asarray(random_state(seed, Stream.PADDING).standard_gamma(PADDING_SHAPE, resamples) * mean_weight)


def _mean(totals: Floats) -> float:
    return float(totals[:, 0].sum() / totals[:, 1].sum())


def _beyond_the_worst(totals: Floats) -> float:
    return BEYOND_THE_WORST * float(np.abs(totals[:, 0] / totals[:, 1]).max())


def interval(totals: Floats, most: float | None, resamples: int, seed: int) -> Interval | None:
    """The mean error's 95% interval; None with too few settings. `most` is the error's limit, if it has one."""
    if len(totals) < MIN_SETTINGS:
        return None
    drawn, weight = bootstrap_sums(totals, resamples, seed), _padding_weight(totals, resamples, seed)
    worst = _beyond_the_worst(totals) if most is None else most
    return percentile_interval(_padded_means(drawn, weight, 0), _padded_means(drawn, weight, worst), _mean(totals))


def difference_interval(a: Floats, b: Floats, most: float | None, resamples: int, seed: int) -> Interval | None:
    """The 95% interval of A's mean error minus B's, from the same resamples of both; None with too few settings."""
    if len(a) < MIN_SETTINGS:
        return None
    drawn = bootstrap_sums(np.column_stack([a, b[:, 0]]), resamples, seed)
    error_a, weight, error_b = drawn.T
    drawn_gaps, gaps = np.column_stack([error_a - error_b, weight]), np.column_stack([a[:, 0] - b[:, 0], a[:, 1]])
    widest = _beyond_the_worst(gaps) if most is None else most
    padding = _padding_weight(a, resamples, seed)
    low, high = _padded_means(drawn_gaps, padding, -widest), _padded_means(drawn_gaps, padding, widest)
    return percentile_interval(low, high, _mean(gaps))


def p_value(a: Floats, b: Floats, resamples: int, seed: int) -> float:
    """Two-sided: how often swapping the entries' errors, setting by setting, opens so wide a gap."""
    changes = b[:, [0]] - a[:, [0]]
    changes = changes[np.abs(changes[:, 0]) > _NOISE]
    if not len(changes):
        return 1.0
    shuffled_gaps = 2 * swap_shifts(changes, resamples, seed)[:, 0]
    return share_as_extreme(shuffled_gaps, float(changes.sum()))
