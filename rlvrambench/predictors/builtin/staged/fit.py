"""The most probable terms of each kind of device, under normal priors and a loss that forgives outliers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlvrambench.predictors.builtin.staged.budget import Budget
from rlvrambench.states import Bools, Floats, Ints

NOISE_MIB = 250  # between runs that the budget cannot tell apart
SOFTNESS_MIB = 100  # rounds the corner between two stages, so that the fit has one answer
MAX_GROUP_WEIGHT = 6  # runs of one model on one device share its quirks, so together they weigh as this many at most


@dataclass(frozen=True)
class Prior:
    """What is believed of a term before any run is seen. A spread is one standard deviation."""

    mean: float
    shared_spread: float  # of the value that all devices share
    device_spread: float  # of how far one device strays from that


@dataclass(frozen=True)
class Measurements:
    """The runs to fit, with one value for each."""

    budget: Budget
    device: Ints  # their kind of device, numbered from 0
    parameters: Floats  # which tells one model from another
    peak: Floats  # of a run that failed, the least that it can have been
    failed: Bools


def fit_terms(priors: Mapping[str, Prior], runs: Measurements, devices: int) -> Floats:
    """(devices + 1, terms): the terms of each device, and last those of an unknown one. None is negative."""
    from scipy.optimize import least_squares
    from threadpoolctl import threadpool_limits

    problem = _Problem(priors, runs, devices)
    offsets = np.zeros((devices + 1) * len(priors))
    if devices:
        with threadpool_limits(1):  # on matrices this small, threads make a busy machine twenty times slower
            found = least_squares(problem.residuals, offsets, problem.jacobian, xtol=1e-12, ftol=1e-14, gtol=1e-10)
        offsets = found.x
    return np.maximum(problem.terms(offsets), 0)


class _Problem:
    """The fit as least squares.

    The unknowns are *offsets* from the prior, in standard deviations: one for each term that all devices share,
    then one for each term of each device. An offset is its own residual, which is what makes the prior normal.
    """

    def __init__(self, priors: Mapping[str, Prior], runs: Measurements, devices: int) -> None:
        self.runs, self.devices = runs, devices
        self.mean = np.array([prior.mean for prior in priors.values()], dtype=np.float64)
        self.shared_spread = np.array([prior.shared_spread for prior in priors.values()], dtype=np.float64)
        self.device_spread = np.array([prior.device_spread for prior in priors.values()], dtype=np.float64)
        self.noise = NOISE_MIB * np.sqrt(np.maximum(_group_sizes(runs) / MAX_GROUP_WEIGHT, 1))

    def terms(self, offsets: Floats) -> Floats:
        """(devices + 1, terms). The unknown device, which is last, has only the shared offsets."""
        rows = offsets.reshape(self.devices + 1, len(self.mean))
        shared = self.mean + rows[0] * self.shared_spread
        by_device = shared + rows[1:] * self.device_spread
        return np.vstack([by_device, shared])

    def residuals(self, offsets: Floats) -> Floats:
        """One for each run, then one for each offset."""
        errors = self._errors(_soft_maximum(self._stages(offsets)))
        # The pseudo-Huber loss, as a residual: a small error costs its square, and an outlier only its size.
        forgiving = errors * np.sqrt(2 / (1 + np.sqrt(1 + errors**2)))
        return np.concatenate([forgiving, offsets])

    def jacobian(self, offsets: Floats) -> Floats:
        """(residuals, offsets): the derivative of each residual, by the chain rule."""
        stages = self._stages(offsets)
        peaks = _soft_maximum(stages)
        stage_weights = np.exp((stages - peaks[:, None]) / SOFTNESS_MIB)
        peak_by_term = np.einsum("rs,rst->rt", stage_weights, self.runs.budget.slopes)

        errors = self._errors(peaks)
        satisfied_bound = self.runs.failed & (peaks >= self.runs.peak)
        error_by_peak = np.where(satisfied_bound, 0, 1 / self.noise)
        root = np.sqrt(1 + errors**2)
        residual_by_error = np.sqrt((1 + root) / 2) / root
        residual_by_term = (residual_by_error * error_by_peak)[:, None] * peak_by_term

        # A run moves with the shared offsets and with those of its own device, and with no others.
        runs = len(peaks)
        by_offset = np.zeros((runs, self.devices + 1, len(self.mean)))
        by_offset[:, 0] = residual_by_term * self.shared_spread
        by_offset[np.arange(runs), 1 + self.runs.device] = residual_by_term * self.device_spread
        return np.vstack([by_offset.reshape(runs, -1), np.eye(len(offsets))])

    def _stages(self, offsets: Floats) -> Floats:
        return self.runs.budget.totals(self.terms(offsets)[self.runs.device])

    def _errors(self, peaks: Floats) -> Floats:
        """In units of noise. A failure is only a lower bound, so a peak above it is no error."""
        errors = (peaks - self.runs.peak) / self.noise
        return np.asarray(np.where(self.runs.failed, np.minimum(errors, 0), errors))


def _soft_maximum(stages: Floats) -> Floats:
    return np.asarray(SOFTNESS_MIB * np.logaddexp.reduce(stages / SOFTNESS_MIB, axis=1))


def _group_sizes(runs: Measurements) -> Ints:
    """For each run, how many runs share its device and model."""
    groups = np.column_stack([runs.device, runs.parameters])
    _, group, sizes = np.unique(groups, axis=0, return_inverse=True, return_counts=True)
    return sizes[group.ravel()]
