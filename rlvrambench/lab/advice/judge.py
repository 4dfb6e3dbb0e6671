"""Put the estimate, the limits and a lab's own runs together, for launches on one device."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike
from rlvrambench.lab.advice import limits
from rlvrambench.lab.advice.devices import Device
from rlvrambench.lab.advice.limits import DUMMY_WEIGHTS, ESTIMATED, SAVINGS, Variant
from rlvrambench.lab.advice.own_runs import Objection, OwnRuns, relevant_runs
from rlvrambench.lab.advice.sources import ACTIVE_VALUES, bundled_runs, further_columns, read_own_runs
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import launch_columns, launch_values, length_cap
from rlvrambench.lab.verl.launch import Launch, LaunchSpec
from rlvrambench.predictors.builtin.stage_model_2 import BASE_MODEL
from rlvrambench.predictors.builtin.staged.model import Estimate
from rlvrambench.predictors.builtin.staged.runs import KNOWN_MEAN, LIKE_DEVICE, Runs
from rlvrambench.states import ABOVE, FAILURE, STATES, WITHIN, Bools
from rlvrambench.suite.columns import CAPACITY
from rlvrambench.suite.models import Model, read_config, require_model
from rlvrambench.suite.suite import Suite

APPROVED = STATES[WITHIN]
CANNOT_VOUCH = "cannot_vouch"
AT_CAPS = math.inf  # as a mean length

_BEST_TO_WORST = (APPROVED, STATES[ABOVE], CANNOT_VOUCH, STATES[FAILURE])
_MEANS_TRIED_AT_ONCE = 24
_ON_DUMMY_WEIGHTS = (
    "Never measured: LoRA with dummy weights in vLLM, which makes the first sync send the whole base model "
    f"({keys.LOAD_FORMAT}=dummy, which is VERL's default)."
)


@dataclass(frozen=True)
class Candidate:
    """One launch, as the estimate reads it.

    Attributes:
        values: The value of each of its typed keys.
        row: Its columns.
    """

    launch: Launch
    model: Model
    values: dict[str, Any]
    row: dict[str, Any]
    variant: Variant


@dataclass(frozen=True)
class Judgement(Candidate):
    """What is made of one launch.

    Attributes:
        own: The lab's runs that bear on it, and the fit with them.
        unvouched: The part of its variant that no completed run vouches for.
        limits_passed: Sentences on what puts it beyond the measured runs.
        objection: What the lab's runs have against it.
        estimate: The estimate of all the launches that were judged with it.
        place: Its place in that estimate.
        fits_at_caps: False if the estimate is for shorter sequences than an approval must hold for, and those fail it.
    """

    own: OwnRuns
    unvouched: Variant
    limits_passed: list[str]
    objection: Objection
    estimate: Estimate
    place: int
    fits_at_caps: bool = True

    @property
    def verdict(self) -> str:
        """A label, or CANNOT_VOUCH."""
        if self.obstacles and self.objection.best_state != FAILURE:
            return CANNOT_VOUCH
        return STATES[max(self.state, self.objection.best_state, WITHIN if self.fits_at_caps else ABOVE)]

    @property
    def obstacles(self) -> list[str]:
        """Why it cannot be vouched for. What can only add memory is no obstacle to foreseeing a failure."""
        only_adding = [self.objection.reason] if self.objection.is_unexplained else []
        only_adding += [_ON_DUMMY_WEIGHTS] if DUMMY_WEIGHTS in self.unvouched else []
        return self.limits_passed + (only_adding if only_adding and not self._fails_anyway() else [])

    def _fails_anyway(self) -> bool:
        stages = dict(zip(self.estimate.parts, self.estimate.stage_peaks[self.place], strict=True))
        stages["weight_sync"] -= self.estimate.parts["weight_sync"][BASE_MODEL][self.place]
        return self.share_too_small or max(stages.values()) > self.row[CAPACITY]

    @property
    def state(self) -> int:
        """The estimate's own label, as a place in STATES."""
        return int(self.estimate.states[self.place])

    @property
    def peak(self) -> float:
        """The estimated peak, in MiB."""
        return float(self.estimate.peak[self.place])

    @property
    def least_share(self) -> float:
        """The smallest share in which vLLM can start."""
        return float(self.estimate.least_share[self.place])

    @property
    def share_too_small(self) -> bool:
        """Whether the launch's share is below that."""
        return bool(self.estimate.share_too_small[self.place])

    def estimate_with(self, *changes: dict[str, Any]) -> Estimate:
        """The estimate with each of some changes to its columns."""
        return self.own.estimate(pd.DataFrame([self.row | change for change in changes]))


def worst_of(judged: list[Judgement]) -> Judgement:
    """The launch with the worst verdict, and among those the highest peak."""
    return max(judged, key=lambda one: (_BEST_TO_WORST.index(one.verdict), one.peak))


class Judge:
    """Judges the launches of one command, and changes to them, on one device.

    Attributes:
        launches: One for each combination of a sweep's values.
        mean_tokens: The mean length that an approval must hold for.
        like_device_mib: The size of the bundled runs' device of the same vendor; NaN if the vendor is not known.
        caveats: Sentences on the lab's runs that could not be read.
    """

    def __init__(
        self, spec: LaunchSpec, device: Device, model_config: PathLike | None, own: Suite | None, mean_tokens: float
    ) -> None:
        self.spec, self.device, self.mean_tokens = spec, device, mean_tokens
        self.launches, self._keys_added = spec.launches(), spec.keys_added()
        names = dict.fromkeys(launch.given.get(keys.MODEL) for launch in self.launches)
        self._models = {name: _model_of(name, model_config, own) for name in names}
        self.like_device_mib = _measured_device_of(device.vendor)

        runs, self.caveats = read_own_runs(own, self._models)
        self._relevant_runs = cache(partial(relevant_runs, runs))
        self._own_runs = cache(partial(OwnRuns, runs, like_device_mib=self.like_device_mib))

    def model_of(self, launch: Launch) -> Model:
        """The model of one of the launches. A sweep may have several."""
        return self._models[launch.given.get(keys.MODEL)]

    def answers(self, launches: list[Launch]) -> list[Judgement]:
        """As `judge`, but with the estimate for sequences of a typical length if their mean is not known."""
        judged = self.judge(launches)
        if self.mean_tokens != AT_CAPS:
            return judged
        for own, places in _places_by([one.own for one in judged]).items():
            typical = own.estimate(pd.DataFrame([judged[place].row | {KNOWN_MEAN: np.nan} for place in places]))
            for place in places:
                judged[place] = replace(judged[place], estimate=typical, fits_at_caps=judged[place].state == WITHIN)
        return judged

    def judge(self, launches: list[Launch], means: Sequence[float] = ()) -> list[Judgement]:
        """Judge some launches at `mean_tokens`, or each at a mean of its own."""
        pairs = zip(launches, means or [self.mean_tokens] * len(launches), strict=True)
        candidates = [self._candidate(launch, mean) for launch, mean in pairs]
        own_of_each = [self._own_runs(*self._relevant_runs(candidate.variant)) for candidate in candidates]
        judged: dict[int, Judgement] = {}
        for own, places in _places_by(own_of_each).items():
            judged |= zip(places, self._judge_by(own, [candidates[place] for place in places]), strict=True)
        return [judged[place] for place in range(len(launches))]

    def max_mean_tokens(self) -> int | None:
        """The largest mean length at which every launch is approved, if any is. A longer one is never safer."""
        approved = 0
        refused = 1 + max(length_cap(self._candidate(launch, AT_CAPS).row) for launch in self.launches)
        count = len(self.launches)
        while refused - approved > 1:
            spaced = np.linspace(approved + 1, refused - 1, max(_MEANS_TRIED_AT_ONCE // count, 3))
            means = np.unique(spaced.astype(int))
            judged = self.judge(self.launches * len(means), means.repeat(count).tolist())
            holds = np.reshape([one.verdict == APPROVED for one in judged], (len(means), count)).all(axis=1)
            approved, refused = int(means[holds].max(initial=approved)), int(means[~holds].min(initial=refused))
        return approved or None

    def _candidate(self, launch: Launch, mean: float) -> Candidate:
        model = self.model_of(launch)
        values = launch_values(launch, model.max_position_embeddings)
        row = launch_columns(values) | model.shape
        row |= {CAPACITY: self.device.capacity_mib, LIKE_DEVICE: self.like_device_mib}
        row |= {KNOWN_MEAN: min(mean, length_cap(row))} | further_columns(row, values, caps_logits=model.caps_logits)
        row[ACTIVE_VALUES] = limits.active_values(row, launch.unusual | launch.tolerated)
        other_keys = {name: values[name] for name in keys.ADVICE_KEYS} | launch.unusual | launch.unknown
        return Candidate(launch, model, values, row, limits.variant_of(row, other_keys))

    def _judge_by(self, own: OwnRuns, candidates: list[Candidate]) -> list[Judgement]:
        """Judge launches that the same runs bear on."""
        launches = Runs(pd.DataFrame([candidate.row for candidate in candidates]))
        estimate = own.estimate(launches.frame)
        vouched = own.vouched_keys(launches)
        unvouched = [candidate.variant - its_own for candidate, its_own in zip(candidates, vouched, strict=True)]
        relies_on_saving = (estimate.states == WITHIN) & ~_fits_without_savings(own, candidates, unvouched)

        judged = []
        for place, objection in enumerate(own.objections(launches, estimate)):
            passed = self._limits_passed(candidates[place], own, unvouched[place])
            if relies_on_saving[place]:
                savings = limits.listed(unvouched[place] & SAVINGS)
                passed.append(f"It fits only by a saving that was never measured: {savings}.")
            judged.append(
                Judgement(
                    **vars(candidates[place]),
                    own=own,
                    unvouched=unvouched[place],
                    limits_passed=passed,
                    objection=objection,
                    estimate=estimate,
                    place=place,
                )
            )
        return judged

    def _limits_passed(self, candidate: Candidate, own: OwnRuns, unvouched: Variant) -> list[str]:
        launch, values, row = candidate.launch, candidate.values, candidate.row
        return [
            *self.spec.unseen,
            *limits.model_length_obstacles(launch, values, row, candidate.model),
            *limits.unmeasured_keys(unvouched - SAVINGS - {DUMMY_WEIGHTS}, launch, self._keys_added),
            *own.limits.obstacles(values, row),
        ]


def _fits_without_savings(own: OwnRuns, candidates: list[Candidate], unvouched: list[Variant]) -> Bools:
    """For each launch, whether it would fit without the savings of memory that no run vouches for."""
    savings = [its_own & SAVINGS for its_own in unvouched]
    if not any(savings):
        return np.ones(len(candidates), dtype=bool)
    undone = [{keys.KEYS[name].column: ESTIMATED[name] for name, _ in its_own} for its_own in savings]
    rows = [candidate.row | change for candidate, change in zip(candidates, undone, strict=True)]
    return np.asarray(own.estimate(pd.DataFrame(rows)).states == WITHIN)


def _places_by(own_of_each: list[OwnRuns]) -> dict[OwnRuns, list[int]]:
    places = defaultdict(list)
    for place, own in enumerate(own_of_each):
        places[own].append(place)
    return places


def _model_of(name: str | None, config: PathLike | None, own: Suite | None) -> Model:
    if config is not None:
        return read_config(config, name)
    if not name:
        raise RlvrambenchError(f"name the model: pass {keys.MODEL}=..., or --model-config")
    return require_model(name, own.architectures if own else {})


def _measured_device_of(vendor: str | None) -> float:
    runs = bundled_runs()
    return float(runs.loc[runs["accelerator"].str.partition(" ")[0] == vendor, CAPACITY].max())
