"""Intervals and the paired test. Both take counts shaped (settings, 3, 3), and treat a setting as one unit.

Settings with equal counts are interchangeable, so they are drawn together: the cost depends on the number of
distinct patterns, and no result depends on ids or row order.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring import counts as metrics
from rlvrambench.states import Bools, Floats, Ints

Interval = tuple[float, float]

RESAMPLES = 10_000
MAX_RESAMPLES = 1_000_000
MIN_SETTINGS = 10
ALPHA = 0.05
MIN_DIFFERING = 6  # with five, the smallest exact p-value is 2/32
METRICS = ("accuracy", "macro_f1")

_CHUNK_CELLS = 1_000_000


def check_options(resamples: int, seed: int, least: int = 0) -> None:
    if not isinstance(resamples, int | np.integer) or not least <= resamples <= MAX_RESAMPLES:
        raise RlvrambenchError(f"resamples must be a whole number from {least} to {MAX_RESAMPLES:,}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise RlvrambenchError("seed must be a whole number, 0 or more")


def _random(seed: int, stream: int) -> np.random.RandomState:
    # NumPy promises never to change RandomState's draws; it makes no such promise for Generator.
    return np.random.RandomState(np.random.PCG64([seed, stream]))


def _measure(counts: metrics.Counts, labels: Bools) -> Floats:
    """(2, ...), in the order of METRICS."""
    return np.stack([metrics.accuracy(counts), metrics.macro_f1(counts, labels)])


def _patterns(counts: Ints) -> tuple[Floats, Ints]:
    patterns, repeats = np.unique(counts.reshape(len(counts), -1), axis=0, return_counts=True)
    return patterns.astype(np.float64), repeats


def _chunks(resamples: int, patterns: int) -> Iterator[int]:
    size = max(_CHUNK_CELLS // patterns, 1)
    return (min(size, resamples - start) for start in range(0, resamples, size))


def _bootstrap(counts: Ints, resamples: int, seed: int) -> Floats:
    """(resamples, ...): sums of settings drawn with replacement."""
    (patterns, repeats), random = _patterns(counts), _random(seed, 0)
    sums = [
        random.multinomial(len(counts), repeats / len(counts), size).astype(np.float64) @ patterns
        for size in _chunks(resamples, len(patterns))
    ]
    return np.concatenate(sums).reshape(resamples, *counts.shape[1:])


@lru_cache(maxsize=4)
def _unit_padding(labels: tuple[bool, ...], resamples: int, seed: int) -> tuple[Floats, Floats]:
    among = np.outer(labels, labels) if sum(labels) > 1 else np.ones((3, 3), dtype=bool)
    right, random = np.eye(3, dtype=bool), _random(seed, 1)
    wrong_pad, right_pad = (
        random.standard_gamma(cells / (2 * cells.sum()), (resamples, 3, 3)) for cells in (among & ~right, among & right)
    )
    return wrong_pad, right_pad


def _padding(counts: Ints, labels: Bools, resamples: int, seed: int) -> tuple[Floats, Floats]:
    """One imaginary setting per resample, all wrong and all right: the cases a small suite has not met."""
    wrong, right = _unit_padding(tuple(labels.tolist()), resamples, seed)
    mean_size = counts.sum() / len(counts)
    return wrong * mean_size, right * mean_size


def _ends(low: Floats, high: Floats, point: Floats) -> dict[str, Interval]:
    lows = np.minimum(np.quantile(low, ALPHA / 2, axis=1), point).tolist()
    highs = np.maximum(np.quantile(high, 1 - ALPHA / 2, axis=1), point).tolist()
    return dict(zip(METRICS, zip(lows, highs, strict=True), strict=True))


def intervals(counts: Ints, resamples: int, seed: int) -> dict[str, Interval] | None:
    """95% intervals by the padded bootstrap; None without resamples, or with too few settings."""
    if not resamples or len(counts) < MIN_SETTINGS:
        return None
    labels, drawn = metrics.observed_labels(counts), _bootstrap(counts, resamples, seed)
    wrong, right = _padding(counts, labels, resamples, seed)
    point = _measure(counts.sum(axis=0), labels)
    return _ends(_measure(drawn + wrong, labels), _measure(drawn + right, labels), point)


def difference_intervals(a: Ints, b: Ints, resamples: int, seed: int) -> dict[str, Interval] | None:
    """95% intervals of A minus B, from the same resamples of both."""
    if len(a) < MIN_SETTINGS:
        return None
    labels = metrics.observed_labels(a)
    drawn_a, drawn_b = _bootstrap(np.stack([a, b], axis=1), resamples, seed).swapaxes(0, 1)
    wrong, right = _padding(a, labels, resamples, seed)
    return _ends(
        _measure(drawn_a + wrong, labels) - _measure(drawn_b + right, labels),
        _measure(drawn_a + right, labels) - _measure(drawn_b + wrong, labels),
        _measure(a.sum(axis=0), labels) - _measure(b.sum(axis=0), labels),
    )


def differing(a: Ints, b: Ints) -> Bools:
    return np.asarray((a != b).any(axis=(1, 2)))


def p_values(a: Ints, b: Ints, resamples: int, seed: int) -> dict[str, float]:
    """Two-sided: how often swapping the entries' answers, setting by setting, opens so wide a gap."""
    changes = (b - a)[differing(a, b)]
    if not len(changes):
        return dict.fromkeys(METRICS, 1.0)
    # A change and its opposite swap alike, so giving each one sign makes A against B equal B against A.
    flat = changes.reshape(-1, 9)
    patterns, repeats = _patterns(flat * np.sign(flat[np.arange(len(flat)), (flat != 0).argmax(axis=1)])[:, None])
    labels, random = metrics.observed_labels(a), _random(seed, 2)
    total_a, total_b = a.sum(axis=0), b.sum(axis=0)
    middle, gap = (total_a + total_b) / 2, np.abs(_measure(total_a, labels) - _measure(total_b, labels))
    extreme = np.zeros(len(METRICS))
    for size in _chunks(resamples, len(patterns)):
        swapped = random.binomial(repeats, 0.5, (size, len(patterns)))
        shift = ((swapped - repeats / 2) @ patterns).reshape(size, 3, 3)
        gaps = np.abs(_measure(middle + shift, labels) - _measure(middle - shift, labels))
        extreme += (gaps >= gap[:, None] - 1e-12).sum(axis=1)
    return dict(zip(METRICS, ((extreme + 1) / (resamples + 1)).tolist(), strict=True))


def shown_to_differ(p_value: float, settings_differing: int) -> bool:
    return p_value < ALPHA and settings_differing >= MIN_DIFFERING


def verdict(a: Ints, b: Ints, resamples: int, seed: int) -> tuple[float, bool]:
    """The p-value of macro-F1, and whether it shows the two entries to differ."""
    p_value = p_values(a, b, resamples, seed)["macro_f1"]
    return p_value, shown_to_differ(p_value, int(differing(a, b).sum()))
