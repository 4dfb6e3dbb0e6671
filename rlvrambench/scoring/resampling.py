"""Intervals and the paired test for accuracy and macro-F1. Each takes counts shaped (settings, 3, 3).

The intervals are a percentile cluster bootstrap (Efron 1979), padded with one imaginary setting. The test is a
paired permutation test, also called approximate randomization (Noreen 1989). docs/uncertainty.md has the formulas.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring import counts as formulas
from rlvrambench.scoring.counts import Counts
from rlvrambench.scoring.draws import Stream, bootstrap_sums, random_state, swap_shifts
from rlvrambench.states import Bools, Floats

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
