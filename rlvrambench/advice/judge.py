"""Put the estimate and the limits together, for launches of one model on one device."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlvrambench.advice.devices import Device
from rlvrambench.advice.limits import Limits
from rlvrambench.advice.rows import Row, Values, row_of, values_of
from rlvrambench.predictors.builtin.stage_model_2 import LIKE_DEVICE, StageModel2
from rlvrambench.predictors.builtin.staged.model import Estimate
from rlvrambench.states import STATES, WITHIN
from rlvrambench.suite.columns import CAPACITY
from rlvrambench.suite.models import Model
from rlvrambench.text import listing
from rlvrambench.verl import keys
from rlvrambench.verl.launch import Launch

APPROVED = STATES[WITHIN]
CANNOT_VOUCH = "cannot_vouch"

_SAVING_KEYS = {"optimizer_offload": keys.OPTIMIZER_OFFLOAD, "model_dtype": keys.MODEL_DTYPE}


@dataclass(frozen=True)
class Judgement:
    """What is made of one launch.

    Attributes:
        launch: The launch.
        values: The value of each of its typed keys.
        row: The columns that were estimated.
        obstacles: Why it cannot be vouched for, as sentences.
        estimate: The estimate of all the launches that were judged with it.
        place: Its place in that estimate.
    """

    launch: Launch
    values: Values
    row: Row
    obstacles: list[str]
    estimate: Estimate
    place: int

    @property
    def label(self) -> str:
        """The estimate's label, whether or not it can be vouched for."""
        return str(STATES[self.estimate.states[self.place]])

    @property
    def verdict(self) -> str:
        """The label, or CANNOT_VOUCH."""
        return CANNOT_VOUCH if self.obstacles else self.label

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


class Judge:
    """Judges launches of one model on one device.

    Args:
        fitted: stage_model_2, fitted to the measured runs.
        model: The model that is trained.
        device: The GPU.

    Attributes:
        limits: The reach of the measured runs.
        like_device_mib: The size of the measured device of the same vendor, if the vendor is known and has one.
    """

    def __init__(self, fitted: StageModel2, model: Model, device: Device) -> None:
        self.fitted, self.model, self.device = fitted, model, device
        self.limits = Limits(fitted.sources)
        self.like_device_mib = _most_measured_of(device.vendor, fitted.sources)

    def judge(self, launches: list[Launch]) -> list[Judgement]:
        """Estimate some launches, and find what prevents their approval.

        Args:
            launches: At least one launch.

        Returns:
            A judgement of each, in order.
        """
        values = [values_of(launch, self.model) for launch in launches]
        fixed = self.model.shape | {CAPACITY: self.device.capacity_mib, LIKE_DEVICE: self.like_device_mib or np.nan}
        rows = [row_of(its_values) | fixed for its_values in values]
        estimate = self.fitted.estimate(pd.DataFrame(rows))
        relied_on = self._savings_relied_on(rows, estimate)
        judgements = []
        for place, launch in enumerate(launches):
            obstacles = self.limits.obstacles(launch, values[place], rows[place], self.model)
            if place in relied_on:
                obstacles.append(f"It fits only by a saving that was never measured: {relied_on[place]}.")
            judgements.append(Judgement(launch, values[place], rows[place], obstacles, estimate, place))
        return judgements

    def _savings_relied_on(self, rows: list[Row], estimate: Estimate) -> dict[int, str]:
        """By place, the overrides without which a run that seems to fit would not, if no measured run had them."""
        measured = self.limits.unmeasured_savings
        savings: dict[int, str] = {}
        for place in np.flatnonzero(estimate.states == WITHIN).tolist():
            row = rows[place]
            if used := [f"{_SAVING_KEYS[name]}={row[name]}" for name in measured if row[name] != measured[name]]:
                savings[place] = listing(used)
        if not savings:
            return {}
        without_them = self.fitted.estimate(pd.DataFrame([rows[place] | measured for place in savings]))
        return {
            place: savings[place] for place, state in zip(savings, without_them.states, strict=True) if state != WITHIN
        }


def _most_measured_of(vendor: str | None, sources: pd.DataFrame) -> float | None:
    if vendor is None:
        return None
    of_vendor = sources["accelerator"].fillna("").str.upper().str.startswith(vendor)
    sizes = sources.loc[of_vendor, CAPACITY].mode()
    return float(sizes.iloc[0]) if len(sizes) else None
