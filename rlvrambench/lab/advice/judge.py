"""The three rules. A floor refuses a launch, a ceiling approves it, and inside the limits so does the estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.lab.advice.bounds import Bounds, Ceiling, Floor, loads_of
from rlvrambench.lab.advice.devices import Device
from rlvrambench.lab.advice.estimate import AT_CAPS, CORRECTION, MEAN_LENGTH, fit
from rlvrambench.lab.advice.limits import WITHOUT_SAVINGS, as_typed, limits_passed
from rlvrambench.lab.advice.own_runs import LabData, OwnRuns
from rlvrambench.lab.advice.setup import Setup
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.launch import Launch, LaunchSpec
from rlvrambench.lab.verl.releases import NEWEST
from rlvrambench.predictors.builtin.staged.model import Estimate
from rlvrambench.states import ABOVE, FAILURE, STATES, WITHIN, Floats, margin_limit
from rlvrambench.suite.models import Model

APPROVED = STATES[WITHIN]
CANNOT_VOUCH = "cannot_vouch"
ESTIMATE, CEILING, FLOOR = "estimate", "ceiling", "floor"

_BEST_TO_WORST = (APPROVED, STATES[ABOVE], CANNOT_VOUCH, STATES[FAILURE])


@dataclass(frozen=True)
class Judgement:
    """What the rules make of one launch. Sizes are MiB on one GPU."""

    setup: Setup
    verdict: str  # a label, or CANNOT_VOUCH
    rule: str | None  # the one that gave a label
    limits_passed: list[str]
    floor: Floor | None
    ceiling: Ceiling | None
    correction: float
    least_share: float
    stages_at_caps: Floats = field(repr=False)  # by the estimate, without the correction
    fits_at_caps: bool  # by the estimate, whatever the limits

    @property
    def spare_share(self) -> float:
        """What its share has above the least in which vLLM can start."""
        return float(self.setup.values[keys.SHARE] - self.least_share)

    @property
    def peak_at_caps(self) -> float:
        """Its ceiling's bound if that decided, and otherwise the estimate."""
        return self.peak_of(self.stages_at_caps)

    def peak_of(self, stages: Floats) -> float:
        """Likewise for the estimate's stages at other lengths."""
        if self.ceiling and self.rule == CEILING:
            return self.ceiling.bound(stages)
        return float(stages.max() + self.correction)


def worst_of(judged: list[Judgement]) -> Judgement:
    """The launch with the worst verdict, and among those the highest peak."""
    return max(judged, key=lambda one: (_BEST_TO_WORST.index(one.verdict), one.peak_at_caps))


class Judge:
    """Judges the launches of one command, and changes to them, on one device."""

    def __init__(
        self, spec: LaunchSpec, device: Device, find_model: Callable[[str | None], Model], data: LabData
    ) -> None:
        self.spec, self.device, self._find_model = spec, device, cache(find_model)
        self.launches, self._keys_added = spec.launches(), spec.keys_added()
        self.own = OwnRuns(data, {launch.given.get(keys.MODEL): self.model_of(launch) for launch in self.launches})
        self.estimator = fit(self.own.frame[self.own.sources()])
        self.bounds = Bounds(self.own, self.estimator) if self.own.setups else None
        # Plain overrides name no release, so they are tried as a launch of each that the lab has run.
        self._releases = [spec.release] if spec.release else self.own.releases or [NEWEST]

    def model_of(self, launch: Launch) -> Model:
        """The model of one of the launches. A sweep may have several."""
        return self._find_model(launch.given.get(keys.MODEL))

    def judge(self, launches: Sequence[Launch]) -> list[Judgement]:
        """A judgement of each launch, which no mean length moves."""
        setups = [
            Setup(replace(launch, release=release), self.model_of(launch), self.device)
            for launch in launches
            for release in self._releases
        ]
        judged, count = self._judge(setups) if setups else [], len(self._releases)
        return [min(judged[start : start + count], key=_weakness) for start in range(0, len(judged), count)]

    def estimate(self, setups: Sequence[Setup], **columns: Any) -> Estimate:
        """The estimate of some launches, with these columns set."""
        return self.estimator.estimate(pd.DataFrame([setup.row for setup in setups]).assign(**columns))

    def _judge(self, setups: list[Setup]) -> list[Judgement]:
        rows = pd.DataFrame([setup.row for setup in setups])
        loads = loads_of(rows) if self.bounds else np.zeros(len(setups))
        corrections = [self.bounds.correction(*pair) if self.bounds else 0 for pair in zip(setups, loads, strict=True)]
        typical = rows.assign(**{CORRECTION: corrections})
        full = typical.assign(**{MEAN_LENGTH: AT_CAPS})
        estimate = self.estimator.estimate(
            pd.concat([typical, full, full.assign(**WITHOUT_SAVINGS)], ignore_index=True)
        )
        if_typical, at_caps, without_savings = estimate.states.reshape(3, -1)

        judged = []
        for place, setup in enumerate(setups):
            passed = self._limits_passed(setup)
            if at_caps[place] == WITHIN and without_savings[place] != WITHIN:
                passed.append(f"It fits only by a saving that was never measured: {_savings(setup)}.")
            stages = estimate.stage_peaks[len(setups) + place] - corrections[place]
            least_share = float(estimate.least_share[place])
            spare_share = setup.values[keys.SHARE] - least_share
            state = WITHIN if at_caps[place] == WITHIN else max(if_typical[place], ABOVE)
            floor = ceiling = None
            if self.bounds:
                floor = self.bounds.floor(setup, loads[place], spare_share)
                ceiling = None if self.spec.unseen else self.bounds.ceiling(setup, spare_share, stages)
                state = min(state, ABOVE) if self.bounds.has_run(setup, spare_share) else state
            bound = ceiling.bound(stages) if ceiling else None
            verdict, rule = _decide(floor, bound, None if passed else state, margin_limit(self.device.capacity_mib))
            fits = bool(at_caps[place] == WITHIN)
            judged.append(
                Judgement(setup, verdict, rule, passed, floor, ceiling, corrections[place], least_share, stages, fits)
            )
        return judged

    def _limits_passed(self, setup: Setup) -> list[str]:
        older = [release for release in self._releases if release < setup.launch.release]
        shown = [f"The estimate holds for VERL {NEWEST}, but your records show {older[0]}."] if older else []
        return [*self.spec.unseen, *shown, *limits_passed(setup, self._keys_added)]


def _decide(floor: Floor | None, bound: float | None, estimated: int | None, limit: float) -> tuple[str, str | None]:
    """The verdict, and the rule that gives it. `estimated` is the estimate's label, or None outside the limits."""
    if floor and floor.is_alike:
        return STATES[floor.state], FLOOR
    if bound is not None and bound <= limit:
        return APPROVED, CEILING
    if estimated == WITHIN and not floor:
        return APPROVED, ESTIMATE
    if bound is not None:
        return STATES[ABOVE], CEILING
    if estimated is not None and not floor:
        return STATES[estimated], ESTIMATE
    return CANNOT_VOUCH, None


def _weakness(judged: Judgement) -> int:
    """Of one launch under several releases, a floor counts first, then an approval, then any other label."""
    return [judged.rule == FLOOR, judged.verdict == APPROVED, judged.rule is not None, True].index(True)


def _savings(setup: Setup) -> str:
    names = [
        name for name, key in keys.KEYS.items() if WITHOUT_SAVINGS.get(key.column) not in (None, setup.values[name])
    ]
    return ", ".join(as_typed(name, setup.values[name]) for name in names)
