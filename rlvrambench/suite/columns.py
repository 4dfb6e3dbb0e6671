"""The columns of a suite's tables and of a submission: their names, types and defaults.

A *configuration column* is one knob of a run, such as its GPU count. A *setting* is something else: the group of
targets that agree on the columns marked `separates_settings`, which is the unit taken to be independent.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.files.table import Table, plain_name
from rlvrambench.files.values import Kind, parse, parse_column
from rlvrambench.states import STATES, Floats, margin_limit

Schema = Mapping[str, Kind | None]  # None is text

KEY = "configuration_id"
QUERY_ID = "query_id"
SOURCE, TARGET = "source_configuration_id", "target_configuration_id"
CAPACITY, MARGIN_LIMIT = "device_capacity_mib", "margin_limit_mib"
OBSERVED, MEASURED_PEAK = "observed_state", "max_completed_run_peak_mib"
VARIANT = "recipe_variant"
VERL_KEYS = "verl_keys"  # in an import, as JSON: the keys that bear on memory and that no other column shows
PREDICTED, PREDICTED_PEAK = "predicted_state", "predicted_peak_mib"
LIMITING_STAGE = "limiting_stage"
PROBABILITIES = tuple(f"p_{state}" for state in STATES)

LORA, FULL = "LoRA", "full"  # the values of `adaptation`


@dataclass(frozen=True)
class ConfigColumn:
    """One column of configurations.csv."""

    name: str
    kind: Kind | None  # None is text
    default: float | bool | None = None  # what a blank or absent cell means, if anything can be assumed
    separates_settings: bool = False  # whether targets that differ in it are different settings


# These, in this order, are part of every fingerprint, so none can be added.
_IDENTIFYING = (
    ConfigColumn("model_family", None, separates_settings=True),
    ConfigColumn("model_id", None, separates_settings=True),
    ConfigColumn("workload_id", None),
    ConfigColumn("algorithm", None, separates_settings=True),
    ConfigColumn("adaptation", None, separates_settings=True),
    ConfigColumn("gpu_count", Kind.SIZE, separates_settings=True),
    ConfigColumn("rollout_tp_size", Kind.SIZE, default=1),
    ConfigColumn("actor_micro_batch", Kind.SIZE, separates_settings=True),
    ConfigColumn("rollout_logprob_micro_batch", Kind.SIZE),
    ConfigColumn("ref_logprob_micro_batch", Kind.SIZE),
    ConfigColumn("vllm_gpu_memory_utilization", Kind.SHARE, separates_settings=True),
    ConfigColumn("parameter_offload", Kind.SWITCH, False, separates_settings=True),
    ConfigColumn("optimizer_offload", Kind.SWITCH, False, separates_settings=True),
    ConfigColumn("free_cache_engine", Kind.SWITCH, True, separates_settings=True),
    ConfigColumn("max_prompt_length", Kind.SIZE),
    ConfigColumn("max_response_length", Kind.SIZE),
    ConfigColumn("max_model_len", Kind.SIZE),
    ConfigColumn("max_num_seqs", Kind.SIZE, default=256),
    ConfigColumn("rollout_n", Kind.SIZE, default=1),
    ConfigColumn("train_batch_size", Kind.SIZE),
    ConfigColumn("total_training_steps", Kind.SIZE, default=1),
    ConfigColumn("accelerator", None, separates_settings=True),
    ConfigColumn(CAPACITY, Kind.CAPACITY_MIB),
    ConfigColumn(MARGIN_LIMIT, Kind.CAPACITY_MIB),
    ConfigColumn(VARIANT, None, separates_settings=True),  # what else tells runs apart, as 'name=value name=value'
)

# A new column goes here. A stored suite may have a column of its own by the same name, and must keep its ids,
# settings and fingerprint. So these count towards none of the three, except through VARIANT.
_FURTHER = (
    ConfigColumn("lora_rank", Kind.COUNT, default=64),  # 0 is full training
    ConfigColumn("node_count", Kind.SIZE, default=1),  # gpu_count is the total over all nodes
    ConfigColumn("model_dtype", None),
    ConfigColumn("layered_summon", Kind.SWITCH, default=True),
    ConfigColumn("actor_max_tokens_per_gpu", Kind.SIZE),  # blank without dynamic batching
    ConfigColumn("logprob_max_tokens_per_gpu", Kind.SIZE),  # likewise
)

CONFIG_COLUMNS = (*_IDENTIFYING, *_FURTHER)
IDENTIFYING = tuple(column.name for column in _IDENTIFYING)
FURTHER = tuple(column.name for column in _FURTHER)
CONFIG_KINDS: Schema = {column.name: column.kind for column in CONFIG_COLUMNS}
DEFAULTS = {column.name: column.default for column in CONFIG_COLUMNS if column.default is not None}

NEEDED_BY_MOST = (  # of the predictors
    "model_id",
    "gpu_count",
    "vllm_gpu_memory_utilization",
    "actor_micro_batch",
    "max_prompt_length",
    "max_response_length",
)

OUTCOMES: Schema = {
    OBSERVED: None,
    MEASURED_PEAK: Kind.MEASURED_MIB,
    "mean_completed_run_peak_mib": Kind.MEASURED_MIB,
    "eligible_processes": Kind.COUNT,
    "completed_eligible_processes": Kind.COUNT,
    "memory_failure_processes": Kind.COUNT,
    "recorded_attempts": Kind.COUNT,
}


def setting_columns(present: Collection[str]) -> list[str]:
    """Those of a table's columns that tell its settings apart. A model's id makes its family redundant."""
    names = [column.name for column in CONFIG_COLUMNS if column.separates_settings and column.name in present]
    return [name for name in names if name != "model_family" or "model_id" not in names]


def kinds_in(table: Table) -> Schema:
    """CONFIG_KINDS, in which a FURTHER column is text if this suite uses its name for something else."""
    return {
        name: None if name in FURTHER and not _holds(table, name, kind) else kind for name, kind in CONFIG_KINDS.items()
    }


def _holds(table: Table, name: str, kind: Kind | None) -> bool:
    if kind is None:
        return True
    try:
        for cell in set(table.columns.get(name, ())):
            parse(cell, kind, table.separator)
    except ValueError:
        return False
    return True


def typed_frame(table: Table, schema: Schema) -> pd.DataFrame:
    """The table with the schema's types, logging bad cells. Other columns get the type that fits."""
    columns: dict[str, Any] = {}
    for name in table.columns:
        if kind := schema.get(name):
            columns[name] = narrow(parse_column(table, name, kind), kind)
        elif name in CONFIG_KINDS:
            plain = {cell: plain_name(cell) for cell in set(table.columns[name])}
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
    """Configuration columns with their text in one case, for telling which rows are the same."""
    text = [name for name in frame.columns if CONFIG_KINDS[name] is None]
    return frame.assign(**{name: frame[name].map(str.casefold) for name in text})


def with_defaults(configurations: pd.DataFrame) -> pd.DataFrame:
    """A copy of the configurations in which blank or absent columns hold the defaults that docs/suites.md lists."""
    frame = configurations.copy()
    _fill_names(frame)
    if "lora_rank" in frame:
        _fill(frame, "lora_rank", np.where(frame["adaptation"].map(str.casefold) == FULL, 0, np.nan))
    for name, default in DEFAULTS.items():
        if name in frame or name not in FURTHER:
            _fill(frame, name, default)
    if "gpu_count" in frame:
        _fill(frame, "gpu_count", 1)
    _fill(frame, MARGIN_LIMIT, margin_limit(_numbers(frame, CAPACITY)))
    _fill_lengths(frame)
    _fill_batches(frame)
    return frame


def _fill_names(frame: pd.DataFrame) -> None:
    """Text columns that are absent. A blank cell among filled ones stays blank, as it may mean 'another'."""
    names = {
        "model_family": frame.get("model_id", ""),
        "workload_id": "",
        "algorithm": "GRPO",
        "adaptation": np.where(_numbers(frame, "lora_rank") == 0, FULL, LORA).astype(object),
        "accelerator": "",
    }
    for name, value in names.items():
        if name not in frame:
            frame[name] = value
    if "model_dtype" in frame:
        frame["model_dtype"] = frame["model_dtype"].replace("", "fp32")


def _fill_lengths(frame: pd.DataFrame) -> None:
    """The two caps add up to max_model_len. Where both are blank, each is half of it."""
    longest = _numbers(frame, "max_model_len")
    response = _numbers(frame, "max_response_length")
    prompt = np.where(np.isnan(response), np.ceil(longest / 2), longest - response)
    _fill(frame, "max_prompt_length", np.where(prompt > 0, prompt, np.nan))
    rest = longest - _numbers(frame, "max_prompt_length")
    _fill(frame, "max_response_length", np.where(rest > 0, rest, np.nan))
    _fill(frame, "max_model_len", _sequence_cap(frame))


def _fill_batches(frame: pd.DataFrame) -> None:
    def sequences_within(budget: str) -> Floats:
        """Dynamic batching has no micro-batch. The nearest thing is how many full sequences fill its budget."""
        return np.asarray(np.ceil(_numbers(frame, budget) / _sequence_cap(frame)))

    _fill(frame, "actor_micro_batch", sequences_within("actor_max_tokens_per_gpu"))
    largest = actor = _numbers(frame, "actor_micro_batch")
    for name in ("rollout_logprob_micro_batch", "ref_logprob_micro_batch"):
        _fill(frame, name, sequences_within("logprob_max_tokens_per_gpu"))
        _fill(frame, name, actor)
        largest = np.maximum(largest, _numbers(frame, name))
    # The baselines assume that a step has enough prompts to fill every micro-batch.
    _fill(frame, "train_batch_size", largest * _numbers(frame, "gpu_count"))


def _sequence_cap(frame: pd.DataFrame) -> Floats:
    return _numbers(frame, "max_prompt_length") + _numbers(frame, "max_response_length")


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column as floats: NaN where it is blank or absent, or is a suite's own text under that name."""
    if name in frame and pd.api.types.is_numeric_dtype(frame[name]):
        return frame[name].to_numpy(np.float64, na_value=np.nan)
    return np.full(len(frame), np.nan)


def _fill(frame: pd.DataFrame, name: str, fallback: Floats | float) -> None:
    """Put the fallback in a numeric column's blank cells. An absent column is added only if it gains a value."""
    kind = CONFIG_KINDS[name]
    if kind is None or (name in frame and not pd.api.types.is_numeric_dtype(frame[name])):
        return
    values = _numbers(frame, name)
    gains = np.isnan(values) & ~np.isnan(fallback)
    if gains.any():
        frame[name] = narrow(np.where(gains, fallback, values), kind)
