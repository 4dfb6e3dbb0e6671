"""Put the estimate and the limits together, for launches on one device."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlvrambench.advice.devices import Device
from rlvrambench.advice.limits import Limits, unknown_keys
from rlvrambench.advice.rows import Row, Values, row_of, values_of
from rlvrambench.advice.sources import fit_sources
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike
from rlvrambench.predictors.builtin.stage_model_2 import LIKE_DEVICE
from rlvrambench.predictors.builtin.staged.model import Estimate
from rlvrambench.states import ABOVE, FAILURE, STATES, WITHIN
from rlvrambench.suite.columns import CAPACITY
from rlvrambench.suite.models import Model, bundled_models, find_model, read_config
from rlvrambench.suite.suite import Suite
from rlvrambench.text import did_you_mean, listing, quote
from rlvrambench.verl import keys
from rlvrambench.verl.launch import Launch, Request

APPROVED = STATES[WITHIN]
CANNOT_VOUCH = "cannot_vouch"

_BEST_TO_WORST = (APPROVED, STATES[ABOVE], CANNOT_VOUCH, STATES[FAILURE])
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
    model: Model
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
    """Judges the launches of one request, and changes to them, on one device."""

    def __init__(self, request: Request, device: Device, model_config: PathLike | None, own: Suite | None) -> None:
        self.request, self.device = request, device
        self.launches = request.launches()
        names = dict.fromkeys(launch.given.get(keys.MODEL) for launch in self.launches)
        self._models = {name: _model_of(name, model_config, own) for name in names}
        self.sources = fit_sources(own)
        self.fitted = self.sources.model
        self.limits = Limits(self.fitted.sources)
        self.like_device_mib = _most_measured_of(device.vendor, self.fitted.sources)
        self.beyond_reach = [*request.unseen, *unknown_keys(self.launches, request.keys_added())]

    def judge(self, launches: list[Launch]) -> list[Judgement]:
        """Estimate some launches, and find what prevents their approval."""
        models = [self._models[launch.given.get(keys.MODEL)] for launch in launches]
        values = [values_of(launch, model) for launch, model in zip(launches, models, strict=True)]
        device = {CAPACITY: self.device.capacity_mib, LIKE_DEVICE: self.like_device_mib or np.nan}
        rows = [row_of(its_values) | model.shape | device for its_values, model in zip(values, models, strict=True)]
        estimate = self.fitted.estimate(pd.DataFrame(rows))
        relied_on = self._savings_relied_on(rows, estimate)
        judgements = []
        for place, launch in enumerate(launches):
            obstacles = self.beyond_reach + self.limits.obstacles(launch, values[place], rows[place], models[place])
            if place in relied_on:
                obstacles.append(f"It fits only by a saving that was never measured: {relied_on[place]}.")
            judgements.append(Judgement(launch, models[place], values[place], rows[place], obstacles, estimate, place))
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


def worst_of(judged: list[Judgement]) -> Judgement:
    """The launch with the worst verdict, and among those the highest peak."""
    return max(judged, key=lambda one: (_BEST_TO_WORST.index(one.verdict), one.peak))


def _model_of(name: str | None, config: PathLike | None, own: Suite | None) -> Model:
    if config is not None:
        return read_config(config, name)
    if not name:
        raise RlvrambenchError(f"name the model: pass {keys.MODEL}=..., or --model-config")
    own_models = own.architectures if own else {}
    if model := find_model(name, own_models):
        return model
    if "$" in name:
        raise RlvrambenchError(f"{keys.MODEL} is {quote(name)}; put in its value, since nothing is expanded here")
    raise RlvrambenchError(
        f"the model {quote(name, 200)} is not in the table, and is no folder with a config.json. "
        f"Pass its config.json with --model-config{did_you_mean(name, [*own_models, *bundled_models()], 0.8)}"
    )


def _most_measured_of(vendor: str | None, sources: pd.DataFrame) -> float | None:
    if vendor is None:
        return None
    of_vendor = sources["accelerator"].fillna("").str.upper().str.startswith(vendor)
    sizes = sources.loc[of_vendor, CAPACITY].mode()
    return float(sizes.iloc[0]) if len(sizes) else None
