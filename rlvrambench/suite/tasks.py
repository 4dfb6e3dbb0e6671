"""The information boundary: what a predictor is handed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.problems import announce
from rlvrambench.suite.columns import CONFIG_KINDS, KEY, OUTCOMES, QUERY_ID, SOURCE, narrow, with_defaults
from rlvrambench.suite.models import COLUMNS as SHAPE_COLUMNS
from rlvrambench.suite.models import Shape, by_name

# Names that hint at the outcome, and outcomes that a lab may have left among its configuration columns.
HINTS = ("study", "case_id", "condition", "configuration_level", "upstream_id", "peak_mib", "oom")


@dataclass(frozen=True, eq=False)
class Task:
    """One prediction problem. Its frames have the columns of the suite's tables, with defaults and models' shapes."""

    task_id: str
    track: str
    sources: pd.DataFrame  # a row for each measured configuration, with its outcome
    targets: pd.DataFrame  # a row for each query, with its id and that of its matched source


Predictor = Callable[[Task], Any]


def known_beforehand(configurations: pd.DataFrame, architectures: Mapping[str, Shape]) -> pd.DataFrame:
    """What may be known of each configuration before it is run: its columns, their defaults and its model's shapes."""
    frame = with_defaults(configurations.drop(columns=[*HINTS, *OUTCOMES, QUERY_ID, SOURCE], errors="ignore"))
    if "model_id" not in frame:
        return frame
    model_of_row, names = pd.factorize(frame["model_id"])
    shapes = [_shape_of(name, architectures) for name in names]
    added = {}
    for column, kind in SHAPE_COLUMNS.items():
        if kind and column not in frame:
            by_model = np.array([shape.get(column, np.nan) for shape in shapes], dtype=np.float64)
            added[column] = narrow(by_model[model_of_row], kind)
    return frame.assign(**added)


def _shape_of(name: str, architectures: Mapping[str, Shape]) -> Shape:
    model = by_name(name, architectures)
    if model is None:
        return {}
    if model.found_by == "name":
        announce(model.source)
    return model.shape


def join_outcomes(configurations: pd.DataFrame, outcomes: pd.DataFrame) -> pd.DataFrame:
    """The measured configurations, beside their outcomes. A configuration column is never taken from outcomes.csv."""
    measured = outcomes.drop(columns=[*HINTS, *CONFIG_KINDS, *configurations.columns], errors="ignore")
    return pd.concat([configurations, measured], axis=1, join="inner")


def hidden_from_targets(configurations: Collection[str], outcomes: Collection[str]) -> list[str]:
    """The columns of configurations.csv that may tell how a run ended, as any that outcomes.csv has too may."""
    suspects = {*HINTS, *OUTCOMES, *outcomes} - {KEY, *CONFIG_KINDS, *SHAPE_COLUMNS}
    return [name for name in configurations if name in suspects]
