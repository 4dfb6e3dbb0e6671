"""Every column name of a suite's tables and of a submission, declared once.

A *configuration column* is one knob of a run, such as its GPU count. A *setting* is something else: the group of
targets that agree on the columns marked `separates_settings`, which is the unit taken to be independent.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rlvrambench.files.table import Table
from rlvrambench.files.values import Kind, parse
from rlvrambench.states import STATES

Schema = Mapping[str, Kind | None]  # None is text

KEY = "configuration_id"
QUERY_ID = "query_id"
SOURCE, TARGET = "source_configuration_id", "target_configuration_id"
CAPACITY, MARGIN_LIMIT = "device_capacity_mib", "margin_limit_mib"
OBSERVED, MEASURED_PEAK = "observed_state", "max_completed_run_peak_mib"
VARIANT = "recipe_variant"
PREDICTED, PREDICTED_PEAK = "predicted_state", "predicted_peak_mib"
LIMITING_STAGE = "limiting_stage"
PROBABILITIES = tuple(f"p_{state}" for state in STATES)

LORA, FULL = "LoRA", "full"  # the values of `adaptation`


@dataclass(frozen=True)
class ConfigColumn:
    """One column of configurations.csv.

    Attributes:
        name: The column's name.
        kind: What it holds; None is text.
        default: What a blank or absent cell means: a value, or None if nothing can be assumed.
        separates_settings: Whether targets that differ in it are different settings.
        likeness: Its place in the choice of a target's most similar source, from 1; 0 takes no part.
        phrase: Its place in a report's description of a run, and its words, with {} for the value.
            A switch is worded only when it is not its default.
    """

    name: str
    kind: Kind | None
    default: float | bool | None = None
    separates_settings: bool = False
    likeness: int = 0
    phrase: tuple[int, str] | None = None


# These, in this order, are part of every fingerprint, so none can be added.
_IDENTIFYING = (
    ConfigColumn("model_family", None, separates_settings=True),
    ConfigColumn("model_id", None, separates_settings=True),
    ConfigColumn("workload_id", None, likeness=1),
    ConfigColumn("algorithm", None, separates_settings=True),
    ConfigColumn("adaptation", None, separates_settings=True),
    ConfigColumn("gpu_count", Kind.SIZE, separates_settings=True, likeness=5, phrase=(1, "{:g} GPUs")),
    ConfigColumn("rollout_tp_size", Kind.SIZE, default=1),
    ConfigColumn("actor_micro_batch", Kind.SIZE, separates_settings=True, likeness=6, phrase=(3, "batch {:g}")),
    ConfigColumn("rollout_logprob_micro_batch", Kind.SIZE),
    ConfigColumn("ref_logprob_micro_batch", Kind.SIZE),
    ConfigColumn(
        "vllm_gpu_memory_utilization", Kind.SHARE, separates_settings=True, likeness=4, phrase=(2, "vLLM {:g}")
    ),
    ConfigColumn("parameter_offload", Kind.SWITCH, False, separates_settings=True, likeness=2, phrase=(4, "offload")),
    ConfigColumn("optimizer_offload", Kind.SWITCH, False, separates_settings=True),
    ConfigColumn("free_cache_engine", Kind.SWITCH, True, separates_settings=True, likeness=3, phrase=(5, "cache kept")),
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
LIKENESS = tuple(column.name for column in sorted(CONFIG_COLUMNS, key=lambda c: c.likeness) if column.likeness)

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
    """The kinds under which to read a suite's configurations.csv.

    Args:
        table: Its cells.

    Returns:
        CONFIG_KINDS, in which a FURTHER column is text if the suite uses its name for something else.
    """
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
