"""A lab's own runs, from a folder of records or a suite, each with the setup that it was launched with."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.reading import is_folder
from rlvrambench.lab.advice.devices import device_of
from rlvrambench.lab.advice.estimate import MEAN_LENGTH, bundled_runs
from rlvrambench.lab.advice.limits import unmeasured_keys
from rlvrambench.lab.advice.setup import IGNORE_EOS, Setup
from rlvrambench.lab.importing.models import ModelFinder
from rlvrambench.lab.importing.records import read_records
from rlvrambench.lab.importing.runs import (
    ACTOR_UPDATES,
    FAILING_STAGE,
    MEAN_RESPONSE_TOKENS,
    MEAN_TOKENS,
    PLACE,
    RELEASE,
    STEPS,
    group_runs,
    kept_keys,
)
from rlvrambench.lab.verl.columns import keys_of
from rlvrambench.lab.verl.launch import Launch, launch_of
from rlvrambench.lab.verl.releases import NEWEST, RELEASES
from rlvrambench.predictors.builtin.staged.runs import Runs
from rlvrambench.states import FAILURE, STATES, Bools
from rlvrambench.suite.columns import (
    CAPACITY,
    CONFIG_KINDS,
    KEY,
    MEASURED_PEAK,
    NEEDED_BY_MOST,
    OBSERVED,
    VARIANT,
    VERL_KEYS,
    with_defaults,
)
from rlvrambench.suite.folder import BUNDLED, is_suite
from rlvrambench.suite.loading import shared_suite
from rlvrambench.suite.models import LONGEST, Model, Shape, by_name
from rlvrambench.suite.suite import Suite, SuiteLike
from rlvrambench.text import printable

_COMPLETED = "completed_eligible_processes"
_AMOUNTS = (MEAN_TOKENS, MEAN_RESPONSE_TOKENS, STEPS, ACTOR_UPDATES, _COMPLETED, MEASURED_PEAK)


@dataclass(frozen=True)
class LabData:
    """What `--data` holds."""

    name: str
    runs: pd.DataFrame  # configurations, with their defaults, beside their outcomes
    architectures: Mapping[str, Shape]
    releases: set[str]  # of VERL, that records which were left out show
    left_out: Counter[str]  # those records, by words that say why


def read_data(data: SuiteLike | None) -> LabData:
    """Read a suite, or a folder of records."""
    if data is None:
        return LabData("", bundled_runs()[:0], {}, set(), Counter())
    if isinstance(data, Suite) or data in BUNDLED or not is_folder(data) or is_suite(Path(data)):
        suite = shared_suite(data)
        return LabData(suite.name, suite.measured_runs(), suite.architectures, set(), Counter())
    folder, models = Path(data), ModelFinder(use_hub_cache=True)
    runs, releases = read_records(folder, models, {})
    frame = with_defaults(pd.merge(*group_runs(runs))) if len(runs.results) else bundled_runs()[:0]
    own_models = {name: model for name, model in models.by_id.items() if model.found_by == "config"}
    shapes = {name: model.shape | {LONGEST: model.max_position_embeddings} for name, model in own_models.items()}
    return LabData(folder.resolve().name, frame, shapes, releases, runs.left_out)


class OwnRuns:
    """The runs of a lab's that can be estimated, without copies of bundled ones. There may be none.

    `setups` and `frame` have an item and a row for each. The frame has their columns for the estimate, and what was
    measured. `asked` has the launches' own models by name, which stand in for any that the data has no shapes of.
    """

    def __init__(self, data: LabData, asked: Mapping[Any, Model]) -> None:
        self.setups: list[Setup] = []
        find_model = cache(lambda name: by_name(name, data.architectures) or asked.get(name))
        rows, lacks = [], Counter[str]()
        for cells in _new_runs(data.runs).to_dict("records"):
            run = {str(name): value for name, value in cells.items() if pd.notna(value) and value != ""}
            if lack := _lack(run, find_model):
                lacks[f"without {lack}"] += 1
            else:
                self.setups.append(setup := _setup_of(run, find_model(run["model_id"])))
                rows.append(setup.row | _measurements(run) | {"suite": data.name})
        if lacks and not rows:
            raise SuiteError(f"cannot learn from {printable(data.name)}: it has only runs {next(iter(lacks))}")
        self.frame = pd.DataFrame(rows)
        self.left_out = data.left_out + lacks
        self.releases = sorted({setup.launch.release for setup in self.setups} | data.releases, reverse=True)

    def sources(self) -> Bools:
        """For each run, whether it completed with the recipe and the release that the estimate is for."""
        if not self.setups:
            return np.zeros(0, dtype=bool)
        is_measured_recipe = [
            setup.launch.release == NEWEST and unmeasured_keys(setup).keys() <= {IGNORE_EOS} for setup in self.setups
        ]
        trained = (self.frame[_COMPLETED] != 0) & (self.frame[ACTOR_UPDATES] != 0)
        has_peak = (self.frame[OBSERVED] != STATES[FAILURE]) & self.frame[MEASURED_PEAK].notna()
        return np.asarray((trained & has_peak).to_numpy() & is_measured_recipe & ~Runs(self.frame).has_critic)

    def has_completed(self) -> Bools:
        """For each run, whether it was recorded to its end, and updated the actor."""
        return np.asarray((self.frame[_COMPLETED] > 0) & (self.frame[ACTOR_UPDATES] > 0))

    def name(self, run: int) -> str:
        """A run's id for a sentence, with its record's file where that is known."""
        id_, file = self.frame[KEY][run], self.frame[PLACE][run]
        return printable(f"{id_} ({file})" if file else id_)


def _new_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """An imported suite holds copies of the bundled runs. A stored one may use a newer column's name for text."""
    numbers = [*_AMOUNTS, *(name for name, kind in CONFIG_KINDS.items() if kind)]
    misused = [name for name in numbers if name in runs and not pd.api.types.is_numeric_dtype(runs[name])]
    same_run, bundled = [KEY, OBSERVED, MEASURED_PEAK], bundled_runs()
    is_copy = pd.MultiIndex.from_frame(runs[same_run]).isin(pd.MultiIndex.from_frame(bundled[same_run]))
    return runs[~is_copy].drop(columns=misused)


def _lack(run: Mapping[str, Any], find_model: Callable[[str], Model | None]) -> str:
    """What the estimate needs of a run, and does not have."""
    lacking = [name for name in (*NEEDED_BY_MOST, CAPACITY) if name not in run]
    if not lacking and find_model(run["model_id"]) is None:
        return f"the shapes of {printable(run['model_id'])} in architectures.csv"
    return "".join(lacking[:1])


def _setup_of(run: Mapping[str, Any], model: Any) -> Setup:
    kept = _kept_launch(run.get(VERL_KEYS), run.get(VARIANT))
    launch = Launch(keys_of(run) | kept.written, kept.release)
    return Setup(launch, model, device_of(run.get("accelerator"), float(run[CAPACITY])))


@cache  # most runs have the same
def _kept_launch(cell: str | None, variant: str | None) -> Launch:
    kept = kept_keys({VERL_KEYS: cell, VARIANT: variant})
    release = kept.pop(RELEASE, None)
    written: dict[str, Any] = {}
    for name, value in kept.items():
        with suppress(RlvrambenchError):  # an export's cell may be of another kind than its key
            written |= launch_of({name: value}).written
    return Launch(written, release if release in RELEASES else NEWEST)


def _measurements(run: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{name: run.get(name, np.nan) for name in _AMOUNTS},
        **{name: run.get(name, "") for name in (KEY, OBSERVED, FAILING_STAGE, PLACE)},
        "model_id": run["model_id"],
        MEAN_LENGTH: run.get(MEAN_TOKENS) or np.nan,
        "total_training_steps": max(run.get(STEPS, run["total_training_steps"]), 1),
    }
