"""Runs that repeat others under another id. A score on such a target is not blind."""

import numpy as np
import pandas as pd

from rlvrambench.lab.importing.runs import plain_cell
from rlvrambench.states import Bools
from rlvrambench.suite.columns import (
    CONFIG_KINDS,
    DEFAULTS,
    MARGIN_LIMIT,
    MEASURED_PEAK,
    NEEDED_BY_MOST,
    VARIANT,
    with_defaults,
)
from rlvrambench.suite.models import by_name

_WORKLOAD = "workload_id"
# Two tables of the same runs may differ in these.
_FREELY_NAMED = ("model_family", _WORKLOAD, "accelerator", MARGIN_LIMIT, VARIANT)
_COMPARED = [name for name in CONFIG_KINDS if name not in _FREELY_NAMED]


def are_repeats(runs: pd.DataFrame, known: pd.DataFrame) -> Bools:
    """Whether each run states only a known run's values; and its peak too, if they are few or name another workload.

    Both frames have configuration columns and MEASURED_PEAK.
    """
    runs = _comparable(runs).reset_index(drop=True)
    known = _comparable(with_defaults(known))
    for name, default in {**DEFAULTS, "model_dtype": "fp32"}.items():
        known[name] = known[name].mask(known[name].isna(), plain_cell(default))
    repeats = np.zeros(len(runs), dtype=bool)
    for _, alike in runs.groupby([runs[name].isna() for name in _COMPARED]):
        if not (stated := [name for name in _COMPARED if alike[name].notna().all()]):
            continue
        pairs = alike.reset_index().merge(known, on=stated, suffixes=("", "_known"))
        same_workload = pairs[_WORKLOAD].isna() | (pairs[_WORKLOAD] == pairs[f"{_WORKLOAD}_known"])
        same_peak = (pairs[MEASURED_PEAK] - pairs[f"{MEASURED_PEAK}_known"]).abs() < 1
        repeats[pairs["index"][(same_workload & (set(stated) >= set(NEEDED_BY_MOST))) | same_peak]] = True
    return repeats


def _comparable(runs: pd.DataFrame) -> pd.DataFrame:
    """Text in one case, a model under its bundled id, and None for a blank."""
    frame = runs.reindex(columns=[*_COMPARED, _WORKLOAD])
    ids = {name: model.id for name in set(frame["model_id"].dropna()) if (model := by_name(name))}
    frame["model_id"] = [ids.get(name, name) for name in frame["model_id"]]
    plain = {name: [None if value == "" else value for value in map(plain_cell, frame[name])] for name in frame}
    return pd.DataFrame(plain, dtype=object).assign(**{MEASURED_PEAK: runs[MEASURED_PEAK].astype(float).to_numpy()})
