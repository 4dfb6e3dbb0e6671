"""The columns of a suite's tables, and their types."""

from collections.abc import Mapping
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.files.tables import Table, trim
from rlvrambench.files.values import Kind, parse_column
from rlvrambench.states import Floats

Schema = Mapping[str, Kind | None]  # None is text

PEAK = "max_completed_run_peak_mib"

SETTINGS: Schema = {
    "model_family": None,
    "model_id": None,
    "workload_id": None,
    "algorithm": None,
    "adaptation": None,
    "gpu_count": Kind.SIZE,
    "rollout_tp_size": Kind.SIZE,
    "actor_micro_batch": Kind.SIZE,
    "rollout_logprob_micro_batch": Kind.SIZE,
    "ref_logprob_micro_batch": Kind.SIZE,
    "vllm_gpu_memory_utilization": Kind.SHARE,
    "parameter_offload": Kind.SWITCH,
    "optimizer_offload": Kind.SWITCH,
    "free_cache_engine": Kind.SWITCH,
    "max_prompt_length": Kind.SIZE,
    "max_response_length": Kind.SIZE,
    "max_model_len": Kind.SIZE,
    "max_num_seqs": Kind.SIZE,
    "rollout_n": Kind.SIZE,
    "train_batch_size": Kind.SIZE,
    "total_training_steps": Kind.SIZE,
    "accelerator": None,
    "device_capacity_mib": Kind.MIB,
    "margin_limit_mib": Kind.MIB,
}

OUTCOMES: Schema = {
    "observed_state": None,
    PEAK: Kind.MIB,
    "mean_completed_run_peak_mib": Kind.MIB,
    "eligible_processes": Kind.COUNT,
    "completed_eligible_processes": Kind.COUNT,
    "memory_failure_processes": Kind.COUNT,
    "recorded_attempts": Kind.COUNT,
}

# Targets that agree on these are one *setting*: the unit that is taken to be independent.
SETTING_KEY = (
    "model_id",
    "model_family",
    "accelerator",
    "algorithm",
    "adaptation",
    "gpu_count",
    "actor_micro_batch",
    "vllm_gpu_memory_utilization",
    "parameter_offload",
    "optimizer_offload",
    "free_cache_engine",
)


def typed_frame(table: Table, schema: Schema) -> pd.DataFrame:
    """The table with the schema's types, logging bad cells. Other columns get the type that fits."""
    columns: dict[str, Any] = {}
    for name in table.columns:
        if kind := schema.get(name):
            columns[name] = narrow(parse_column(table, name, kind), kind)
        elif name in SETTINGS:
            # Names that look alike must be alike, or one setting would count as two.
            plain = {cell: " ".join(normalize("NFKC", trim(cell)).split()) for cell in set(table.columns[name])}
            columns[name] = np.array([plain[cell] for cell in table.columns[name]], dtype=object)
        elif name in schema or name.endswith("_id"):
            columns[name] = np.array(table.cells(name), dtype=object)
        else:
            columns[name] = _infer(table.cells(name))
    return pd.DataFrame(columns, copy=False)


def narrow(values: Floats, kind: Kind) -> Any:
    """Whole numbers as integers and switches as booleans, where no blank prevents it."""
    complete = not np.isnan(values).any()
    if kind is Kind.SWITCH:
        return values.astype(bool) if complete else pd.array(values.tolist(), dtype="boolean")
    return values.astype(np.int64) if complete and kind in (Kind.SIZE, Kind.COUNT) else values


def _infer(cells: list[str]) -> Any:
    text: NDArray[Any] = np.array(cells, dtype=object)
    codes, distinct = pd.factorize(text)
    words = [cell.casefold() for cell in distinct]
    if set(words) <= {"true", "false", ""}:
        return narrow(np.array([word == "true" if word else np.nan for word in words])[codes], Kind.SWITCH)
    try:
        return pd.to_numeric(distinct)[codes]
    except (ValueError, OverflowError):
        return text


def folded(frame: pd.DataFrame) -> pd.DataFrame:
    """Settings with their text in one case, for telling which rows are the same."""
    text = [name for name in frame.columns if SETTINGS[name] is None]
    return frame.assign(**{name: frame[name].map(str.casefold) for name in text})
