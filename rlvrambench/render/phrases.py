"""Words for a run, shared by the reports."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rlvrambench.files.values import Kind
from rlvrambench.suite.columns import CONFIG_COLUMNS, KEY


def describe_configuration(configuration: Mapping[str, Any]) -> str:
    """A run in a few words, such as 'Qwen2.5-3B, 2 GPUs, vLLM 0.7, batch 8'."""
    known = {name: value for name, value in configuration.items() if pd.notna(value)}
    model = str(known.get("model_id", known[KEY])).rpartition("/")[2]
    name = model.removesuffix("-Instruct").removesuffix("-instruct")
    phrases = []
    for column in CONFIG_COLUMNS:
        value = known.get(column.name)
        is_default_switch = column.kind is Kind.SWITCH and value == column.default
        if column.phrase and value is not None and not is_default_switch:
            place, form = column.phrase
            phrases.append((place, form.format(value)))
    return ", ".join([name, *(words for _, words in sorted(phrases))])
