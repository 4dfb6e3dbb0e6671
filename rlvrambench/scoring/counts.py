"""Every metric. Those of labels are functions of counts shaped (..., 3 observed, 3 predicted)."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlvrambench.states import FAILURE, WITHIN, Bools, Floats, Ints

Counts = NDArray[Any]


def confusion(observed: Ints, predicted: Ints) -> Ints:
    return np.bincount(observed * 3 + predicted, minlength=9).reshape(3, 3)


def confusion_by(group: Ints, observed: Ints, predicted: Ints) -> Ints:
    """(groups, 3, 3), for the groups that occur, in sorted order."""
    names, dense = np.unique(group, return_inverse=True)
    return np.bincount(dense * 9 + observed * 3 + predicted, minlength=9 * len(names)).reshape(-1, 3, 3)


def _ratio(top: Counts, bottom: Counts) -> Floats:
    """NaN over zero."""
    with np.errstate(invalid="ignore"):
        return np.asarray(top / bottom)


def _right(counts: Counts) -> Counts:
    return np.diagonal(counts, axis1=-2, axis2=-1)


def _observed(counts: Counts) -> Counts:
    return np.asarray(counts[..., 0] + counts[..., 1] + counts[..., 2])  # far quicker than sum() over 3


def _predicted(counts: Counts) -> Counts:
    return _observed(np.swapaxes(counts, -2, -1))


def accuracy(counts: Counts) -> Floats:
    return _ratio(_observed(_right(counts)), _observed(_observed(counts)))


def precision(counts: Counts) -> Floats:
    return _ratio(_right(counts), _predicted(counts))


def recall(counts: Counts) -> Floats:
    return _ratio(_right(counts), _observed(counts))


def f1(counts: Counts) -> Floats:
    return _ratio(2 * _right(counts), _observed(counts) + _predicted(counts))


def observed_labels(counts: Counts) -> Bools:
    """(3,): the labels that are observed anywhere in `counts`."""
    return np.asarray(counts.reshape(-1, 3, 3).sum(axis=(0, 2)) > 0)


def macro_f1(counts: Counts, labels: Bools) -> Floats:
    """The mean F1 over `labels`: those observed in the scope, even if a resample of it lacks one."""
    return np.asarray(_observed(np.where(labels, np.fmax(f1(counts), 0), 0)) / labels.sum())


@lru_cache(maxsize=1024)
def rate_bound(events: int, trials: int) -> float:
    """The exact (Clopper-Pearson) one-sided 95% upper bound on a rate."""
    if events == trials:
        return 1.0
    k = np.arange(events + 1)
    log_choose = np.cumsum(np.log(np.r_[1, (trials - k[1:] + 1) / k[1:]]))
    low, high = 0.0, 1.0
    for _ in range(45):
        rate = (low + high) / 2
        tail = np.exp(log_choose + k * np.log(rate) + (trials - k) * np.log1p(-rate)).sum()
        low, high = (rate, high) if tail > 0.05 else (low, rate)
    return high


def brier(observed: Ints, probabilities: Floats) -> float:
    """The squared error summed over the three labels, averaged over queries: from 0 (best) to 2."""
    return float(((probabilities - np.eye(3)[observed]) ** 2).sum(axis=1).mean())


def usable_before_first_failure(observed: Ints, probabilities: Floats) -> float | None:
    """The share of usable runs whose p_within_margin is strictly above that of every failure."""
    confidence = probabilities[:, WITHIN]
    usable = confidence[observed == WITHIN]
    return float((usable > confidence[observed == FAILURE].max(initial=-1)).mean()) if len(usable) else None
