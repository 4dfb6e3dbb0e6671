"""A name for each setting, which is the same in every suite that has it."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.suite.columns import KEY, setting_columns
from rlvrambench.suite.suite import Suite


def setting_ids(suite: Suite) -> NDArray[Any]:
    """By query: an id such as 'setting-1f0c2a9e4b7d', made from the values that its setting's targets share."""
    columns = setting_columns(suite.configurations.columns) or [KEY]
    _, first_query, place = np.unique(suite.setting, return_index=True, return_inverse=True)
    examples = suite.configurations[columns].iloc[suite.target[first_query]]
    return np.array([_name(example) for example in examples.to_dict("records")], dtype=object)[place]


def _name(configuration: dict[Any, Any]) -> str:
    plain = {
        name: value.casefold() if isinstance(value, str) else float(value)
        for name, value in configuration.items()
        if pd.notna(value)
    }
    return "setting-" + hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:12]
