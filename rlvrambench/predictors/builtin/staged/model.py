"""A budget fitted to measured runs, and how far its estimate of another run can be trusted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin.quantities import Quantities, column
from rlvrambench.predictors.builtin.staged.budget import Allocation, Budget, log10_steps
from rlvrambench.predictors.builtin.staged.fit import NOISE_MIB, Measurements, Prior, fit_terms
from rlvrambench.states import ABOVE, FAILURE, STATES, WITHIN, Bools, Floats, Ints, decode
from rlvrambench.suite.columns import (
    CONFIG_KINDS,
    LIMITING_STAGE,
    MEASURED_PEAK,
    OBSERVED,
    PREDICTED,
    PREDICTED_PEAK,
    PROBABILITIES,
)

SAME_DEVICE = 0.02  # capacities this close are one kind of device
BATCH_NOISE = 0.2  # of the memory that follows real sequence lengths
SIZE_UNCERTAINTY = 0.15  # of the bf16 weights by which a target differs from its nearest source
SHARD_UNCERTAINTY = 0.1  # likewise of the shards, which follow the GPU count
DEVICE_UNCERTAINTY = 0.03  # of the capacity, if that source ran on another device
MAX_FAILURE_RISK = 0.15  # of an approved run


@dataclass(frozen=True)
class Estimate:
    """What a stage model says of some runs. Each array has one value for each run, and sizes are MiB on one GPU."""

    peak: Floats  # of the largest stage
    spread: Floats  # one standard deviation of that
    stage: Ints  # the limiting one, as a place among the keys of `parts`; the first if `share_too_small`
    stage_peaks: Floats  # (runs, stages)
    parts: dict[str, dict[str, Floats]]  # by stage and then by name, what adds up to each stage's peak
    probabilities: Floats  # (runs, labels)
    states: Ints  # the label, as a place in STATES
    least_share: Floats  # the smallest in which vLLM can start
    share_too_small: Bools

    def answers(self) -> pd.DataFrame:
        """The estimate as a predictor returns it."""
        return pd.DataFrame(
            {
                PREDICTED: decode(self.states),
                PREDICTED_PEAK: self.peak,
                **dict(zip(PROBABILITIES, self.probabilities.T, strict=True)),
                LIMITING_STAGE: np.array(list(self.parts))[self.stage],
            }
        )


class StagedModel(ABC):
    """The terms of a budget, fitted to a task's sources, of which there may be none.

    `priors` replace its own, and `terms` are those of an earlier fit to the same sources.

    Attributes:
        sources: Those of the runs that say something about the peak.
        devices: The capacity of each kind of device that they ran on, smallest first.
        terms: (devices + 1, terms): the terms of each device, and last those of an unknown one.
        mean_error: For the same devices, the mean absolute error on completed sources. An unknown one has the worst.
    """

    PRIORS: ClassVar[Mapping[str, Prior]]  # of every term that the budget names; one of them is "drift"

    def __init__(
        self, sources: pd.DataFrame, priors: Mapping[str, Prior] | None = None, terms: Floats | None = None
    ) -> None:
        priors = {**self.PRIORS, **(priors or {})}
        self._term_names = list(priors)
        self.sources = self._usable(_sorted_by_content(sources))
        t = Quantities(self.sources)
        self.devices = _kinds_of_device(t.C)
        failed = _failed(self.sources)
        self._measured = Measurements(
            budget=self._budget(self.sources),
            device=self.device_of(self.sources),
            parameters=t.P,
            peak=np.where(failed, t.C + NOISE_MIB, column(self.sources, MEASURED_PEAK, 0)),
            failed=failed,
        )
        self.terms = fit_terms(priors, self._measured, len(self.devices)) if terms is None else terms
        self._fitted_stages = self._measured.budget.totals(self.terms[self._measured.device])
        self.mean_error = self._mean_error()
        self._source_coordinates = np.unique(self._coordinates(self.sources), axis=0)

    def device_of(self, runs: pd.DataFrame) -> Ints:
        """Each run's place in `devices`; one past the end for a device that no source ran on."""
        return self._device_with(Quantities(runs).C)

    def estimate(self, targets: pd.DataFrame) -> Estimate:
        """The peaks, probabilities and labels of some runs."""
        budget, behaves_as = self._budget(targets), self._behaves_as(targets)
        terms = self.terms[behaves_as]
        totals, parts = budget.totals(terms), budget.itemised(terms)
        shortfall = self._shortfall(totals, self.device_of(targets))
        for items in parts.values():
            items["as much as a failed run"] = shortfall

        drift = terms[:, self._term_names.index("drift")] * log10_steps(targets)
        uncertainties = [self.mean_error[behaves_as], drift, self._distance(targets), self._recipe_uncertainty(targets)]
        run_variance = NOISE_MIB**2 + np.square(uncertainties).sum(axis=0)
        length_variance = (BATCH_NOISE * budget.following_lengths(terms)) ** 2
        spreads = np.sqrt(run_variance[:, None] + length_variance)
        return _decide(targets, parts, spreads, self._least_share(targets), self._approvable(targets))

    # What each model supplies.

    @abstractmethod
    def _stages(self, runs: pd.DataFrame) -> dict[str, list[Allocation]]:
        """The parts of each stage. The first stage is vLLM's start."""

    @abstractmethod
    def _least_share(self, runs: pd.DataFrame) -> Floats:
        """The share below which vLLM cannot start."""

    @abstractmethod
    def _recipe_uncertainty(self, targets: pd.DataFrame) -> Floats:
        """MiB of spread for training in a way that no source did."""

    # What a model may change.

    def _approvable(self, targets: pd.DataFrame) -> Bools:
        """False for a run that may not be approved however well it seems to fit."""
        return np.ones(len(targets), dtype=bool)

    def _behaves_as(self, targets: pd.DataFrame) -> Ints:
        """The row of `terms` that each run takes."""
        return self.device_of(targets)

    def _weights_per_gpu(self, runs: pd.DataFrame) -> Floats:
        """MiB of vLLM's bf16 weights, by which one model is far from another."""
        return 2 * Quantities(runs).P / MIB

    def _as_distance(self, excess: Floats) -> Floats:
        """How much counts as distance, of the amount by which a target is larger than a source."""
        return excess

    # The steps that every model shares.

    def _budget(self, runs: pd.DataFrame) -> Budget:
        return Budget(self._stages(runs), self._term_names, len(runs))

    def _usable(self, sources: pd.DataFrame) -> pd.DataFrame:
        """A completed run needs a peak. A run that failed for lack of a share says nothing about the peak."""
        share_too_small = column(sources, "vllm_gpu_memory_utilization") < self._least_share(sources)
        return sources[np.where(_failed(sources), ~share_too_small, sources[MEASURED_PEAK].notna())]

    def _device_with(self, capacity: Floats) -> Ints:
        gaps = np.abs(self.devices / capacity[:, None] - 1)
        # The unknown device is as near as a known one may be, so it is the nearest only if none is near enough.
        unknown = np.full(len(capacity), SAME_DEVICE)
        return np.asarray(np.column_stack([gaps, unknown]).argmin(axis=1))

    def _mean_error(self) -> Floats:
        peaks = column(self.sources, MEASURED_PEAK, np.nan)
        misses = np.abs(self._fitted_stages.max(axis=1) - peaks)
        means = []
        for device in range(len(self.devices)):
            completed_there = (self._measured.device == device) & ~np.isnan(peaks)
            means.append(misses[completed_there].mean() if completed_there.any() else 0.0)
        return np.array([*means, max(means, default=0.0)])

    def _shortfall(self, stages: Floats, device: Ints) -> Floats:
        """MiB to add to a run that needs as much in every stage as a failed source that the fit puts too low."""
        measured, added = self._measured, np.zeros(len(stages))
        shortfall = measured.peak - self._fitted_stages.max(axis=1)
        for source in np.flatnonzero(measured.failed & (shortfall > 0)):
            needs_as_much = (stages >= self._fitted_stages[source] - 1).all(axis=1)  # to within 1 MiB of rounding
            on_its_device = device == measured.device[source]
            added = np.maximum(added, np.where(needs_as_much & on_its_device, shortfall[source], 0))
        return added

    def _distance(self, targets: pd.DataFrame) -> Floats:
        """MiB of spread for what lies between each target and its nearest source."""
        weights, shards, device = self._coordinates(targets).T
        other_device = DEVICE_UNCERTAINTY * Quantities(targets).C
        nowhere = (0, 0, -1)  # an imaginary source, so that there is always one: no model, on no known device
        nearest = np.full(len(targets), np.inf)
        for its_weights, its_shards, its_device in [*self._source_coordinates, nowhere]:
            squared = (
                (SIZE_UNCERTAINTY * self._as_distance(weights - its_weights)) ** 2
                + (SHARD_UNCERTAINTY * self._as_distance(shards - its_shards)) ** 2
                + np.where(device == its_device, 0, other_device) ** 2
            )
            nearest = np.minimum(nearest, squared)
        return np.asarray(np.sqrt(nearest))

    def _coordinates(self, runs: pd.DataFrame) -> Floats:
        """(runs, 3): the bf16 weights, the fp32 shards and the kind of device."""
        return np.column_stack([self._weights_per_gpu(runs), Quantities(runs).shards, self.device_of(runs)])


def _decide(
    runs: pd.DataFrame, parts: dict[str, dict[str, Floats]], spreads: Floats, least_share: Floats, approvable: Bools
) -> Estimate:
    """Label some runs, taking each stage to be normal around the sum of its parts."""
    t = Quantities(runs)
    stage_peaks = np.column_stack([np.sum(list(stage.values()), axis=0) for stage in parts.values()])
    peak, largest = stage_peaks.max(axis=1), stage_peaks.argmax(axis=1)
    share_too_small = t["vllm_gpu_memory_utilization"] < least_share

    survives = np.where(share_too_small, 0, _chance_under(t.C, stage_peaks, spreads))
    within = np.minimum(_chance_under(t.M, stage_peaks, spreads), survives)
    above, fails = survives - within, 1 - survives

    should_fit = (peak <= t.M) & ~share_too_small
    vouched_for = approvable & (fails <= MAX_FAILURE_RISK)
    if_it_should_fit = np.where(vouched_for, WITHIN, ABOVE)
    likelier_refusal = np.where(fails > above, FAILURE, ABOVE)
    return Estimate(
        peak=peak,
        spread=spreads[np.arange(len(runs)), largest],
        stage=np.where(share_too_small, 0, largest),
        stage_peaks=stage_peaks,
        parts=parts,
        probabilities=np.column_stack([within, above, fails]),
        states=np.where(should_fit, if_it_should_fit, likelier_refusal),
        least_share=least_share,
        share_too_small=share_too_small,
    )


def _chance_under(limit: Floats, stage_peaks: Floats, spreads: Floats) -> Floats:
    """A run is as safe as its least safe stage."""
    room_in_spreads = (limit[:, None] - stage_peaks) / spreads
    return np.array([math.erfc(-room / math.sqrt(2)) / 2 for room in room_in_spreads.min(axis=1)])


def _sorted_by_content(sources: pd.DataFrame) -> pd.DataFrame:
    """Sorted by what was run and measured, so that not even the last digit of the fit follows their ids."""
    numbers = [name for name, kind in CONFIG_KINDS.items() if kind]
    facts = [*numbers, "parameters", OBSERVED, MEASURED_PEAK]
    return sources.sort_values([name for name in facts if name in sources])


def _failed(sources: pd.DataFrame) -> Bools:
    return (sources[OBSERVED] == STATES[FAILURE]).to_numpy(dtype=bool)


def _kinds_of_device(capacities: Floats) -> Floats:
    """The smallest capacity of each kind. A new kind starts wherever the step from the last capacity is large."""
    distinct = np.unique(capacities)
    step_up = np.diff(distinct, prepend=-1)
    return np.asarray(distinct[step_up > SAME_DEVICE * distinct])
