"""The two thresholds that turn a peak into a label."""

from pathlib import Path

import numpy as np
import pandas as pd

from rlvrambench.errors import SuiteError
from rlvrambench.files.ids import Ids
from rlvrambench.states import DEFAULT_MARGIN_MIB, Floats
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, KEY, MARGIN_LIMIT, TARGET, kinds_in
from rlvrambench.suite.folder import open_table, raise_problems
from rlvrambench.suite.frames import typed_frame
from rlvrambench.suite.manifest import read_manifest
from rlvrambench.suite.queries import open_queries


def thresholds(configurations: pd.DataFrame) -> tuple[Floats, Floats]:
    """Each configuration's margin limit and capacity, in MiB; NaN where the capacity is not given."""
    given = configurations.reindex(columns=[MARGIN_LIMIT, CAPACITY])
    limit, capacity = given.to_numpy(dtype=np.float64, na_value=np.nan).T
    return np.where(np.isnan(limit), capacity - DEFAULT_MARGIN_MIB, limit), capacity


def load_thresholds(folder: Path) -> tuple[Floats, Floats]:
    """Each query's margin limit and capacity, without reading a label. Raises SuiteError if one is not given."""
    manifest = read_manifest(folder)
    queries, order, _ = open_queries(folder, manifest)
    table = open_table(folder, "configurations.csv", manifest, [KEY], CONFIG_KINDS)
    configurations = typed_frame(table, kinds_in(table))
    raise_problems(table)
    target = Ids(table.cells(KEY)).find(queries.cells(TARGET))[order]
    limit, capacity = thresholds(configurations.reindex(target))
    if np.isnan(capacity).any():
        raise SuiteError(f"configurations.csv does not give every target's {CAPACITY}")
    return limit, capacity
