"""The formulas that need only confusion counts, shaped (..., 3 observed, 3 predicted)."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlvrambench.states import ABOVE, FAILURE, WITHIN, Bools, Floats, Ints

Counts = NDArray[Any]
LabelPair = tuple[int, int]  # (observed, predicted)

FAILURE_COST = 5  # of approving a failure, in usable runs. It is our choice, and no measurement.


def confusion_by(group: Ints, observed: Ints, predicted: Ints) -> Ints:
    """(groups, 3, 3), for the groups that occur, in sorted order."""
    names, place = np.unique(group, return_inverse=True)
    cell = place * 9 + observed * 3 + predicted
    return np.bincount(cell, minlength=9 * len(names)).reshape(-1, 3, 3)


def _ratio(top: Counts, bottom: Counts) -> Floats:
    """NaN over zero."""
    with np.errstate(invalid="ignore"):
        return np.asarray(top / bottom)


def _sum_over_labels(values: Counts) -> Counts:
    """The sum over the last axis. Over three items, this is far quicker than sum()."""
    return np.asarray(values[..., 0] + values[..., 1] + values[..., 2])


def _right(counts: Counts) -> Counts:
    return np.diagonal(counts, axis1=-2, axis2=-1)


def _observed(counts: Counts) -> Counts:
    return _sum_over_labels(counts)


def _predicted(counts: Counts) -> Counts:
    return _sum_over_labels(np.swapaxes(counts, -2, -1))


def accuracy(counts: Counts) -> Floats:
    """(...): the share that is right."""
    right, total = _sum_over_labels(_right(counts)), _sum_over_labels(_observed(counts))
    return _ratio(right, total)


def precision(counts: Counts) -> Floats:
    """(..., 3): of what was given each label, the share that has it."""
    return _ratio(_right(counts), _predicted(counts))


def recall(counts: Counts) -> Floats:
    """(..., 3): of what has each label, the share that was given it."""
    return _ratio(_right(counts), _observed(counts))


def f1(counts: Counts) -> Floats:
    """(..., 3): the harmonic mean of precision and recall."""
    return _ratio(2 * _right(counts), _observed(counts) + _predicted(counts))


def observed_labels(counts: Counts) -> Bools:
    """(3,): the labels that are observed anywhere in `counts`."""
    return np.asarray(counts.reshape(-1, 3, 3).sum(axis=(0, 2)) > 0)


def macro_f1(counts: Counts, labels: Bools) -> Floats:
    """The mean F1 over `labels`: those observed in the scope. One that a resample lacks scores 0."""
    zero_for_nan = np.fmax(f1(counts), 0)
    return np.asarray(_sum_over_labels(zero_for_nan * labels) / labels.sum())


def net_benefit(counts: Counts) -> Floats:
    """(...): what the approvals gain, less what the wrong ones cost, for each usable run (Vickers and Elkin 2006)."""
    approved, usable = counts[..., WITHIN], _observed(counts)[..., WITHIN]
    benefit = approved[..., WITHIN] - approved[..., ABOVE] - FAILURE_COST * approved[..., FAILURE]
    return _ratio(benefit, np.where(usable > 0, usable, np.nan))


@lru_cache(maxsize=1024)
def rate_bound(events: int, trials: int) -> float:
    """The exact (Clopper-Pearson) one-sided 95% upper bound on a rate."""
    if events == trials:
        return 1.0
    k = np.arange(events + 1)
    # Each binomial coefficient is the one before it times (trials - k + 1) / k.
    factors = np.concatenate([[1], (trials - k[1:] + 1) / k[1:]])
    log_choose = np.cumsum(np.log(factors))
    # Bisect for the rate at which so few events have a chance of 5%.
    low, high = 0.0, 1.0
    for _ in range(45):
        rate = (low + high) / 2
        chance_of_so_few = np.exp(log_choose + k * np.log(rate) + (trials - k) * np.log1p(-rate)).sum()
        low, high = (rate, high) if chance_of_so_few > 0.05 else (low, rate)
    return high
