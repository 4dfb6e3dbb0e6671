"""Configuration columns from the runs' VERL keys."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rlvrambench.lab.claims import Values
from rlvrambench.verl import keys
from rlvrambench.verl.keys import KEYS
from rlvrambench.verl.settings import columns_of, with_verl_defaults

Run = dict[str, Any]


@dataclass(frozen=True)
class FromKeys:
    """What the keys say, with a value for each run. A name that no run has a value for is absent.

    Attributes:
        stated: By configuration column.
        assumed: The same, with VERL's default for each key that other runs have and this one leaves blank.
        unexpressed: By key, the values that bear on memory and that no column shows.
    """

    stated: dict[str, Values]
    assumed: dict[str, Values]
    unexpressed: dict[str, Values]


def translate(given: dict[str, Values], own: dict[str, Values], count: int) -> FromKeys:
    """Work out the columns that some keys enter.

    Args:
        given: Values by modelled key.
        own: Values by configuration column, where the file has those too.
        count: The number of runs.

    Returns:
        The columns, and what they leave out.
    """
    blank = [None] * count
    rows = list(zip(own.get("node_count", blank), own.get("gpu_count", blank), *given.values(), strict=True))
    rows_of = defaultdict(list)
    for row, values in enumerate(rows):
        rows_of[values].append(row)

    found = FromKeys({}, {}, {})
    for (node_count, gpu_count, *key_values), same_rows in rows_of.items():
        typed = dict(zip(given, key_values, strict=True))
        run = {key: _parsed(key, value) for key, value in typed.items() if value is not None}
        defaults = {key: KEYS[key].default for key in given if key not in run}
        stated = _columns(run, node_count, gpu_count)
        _spread(stated, same_rows, found.stated, count)
        _spread(_columns(defaults | run, node_count, gpu_count), same_rows, found.assumed, count)
        _spread(_unexpressed(run, stated), same_rows, found.unexpressed, count)
    return found


def _parsed(key: str, value: Any) -> Any:
    return keys.parse_value(key, value) if isinstance(value, str) else value


def _spread(values: Run, rows: list[int], columns: dict[str, Values], count: int) -> None:
    for name, value in values.items():
        if name not in columns:
            columns[name] = [None] * count
        for row in rows:
            columns[name][row] = value


def _columns(run: Run, node_count: float | None, gpu_count: float | None) -> Run:
    """One run's columns. The file's own counts of nodes and GPUs stand in for keys that it lacks."""
    nodes = run.get(keys.NODES) or node_count
    per_node = run.get(keys.GPUS) or (gpu_count and gpu_count / (nodes or 1))
    columns = columns_of(run | {keys.NODES: nodes, keys.GPUS: per_node})
    if not run.get(keys.GPUS):
        columns.pop("gpu_count", None)
    columns.pop("adaptation", None)  # it follows from lora_rank, however that is given
    if columns.get("algorithm") == "gae":
        columns["algorithm"] = "PPO"
    values = with_verl_defaults(run)
    for batching in keys.PASSES:
        if values[batching.dynamic]:  # VERL then ignores the micro-batch
            columns.pop(KEYS[batching.per_gpu].column, None)
    return columns


def _unexpressed(run: Run, columns: Run) -> Run:
    """The keys of one run that count, but lost to another key of their column or could not be turned into it."""
    values = with_verl_defaults(run)
    counting = [keys.PROMPT, keys.ROLLOUT_PROMPT, keys.RESPONSE, keys.ROLLOUT_RESPONSE]
    lost: Run = {}
    for batching in keys.PASSES:
        if values[batching.dynamic]:
            counting.append(batching.tokens)
            continue
        counting.append(batching.per_gpu)
        if KEYS[batching.tokens].column in columns:  # the other log-prob pass is dynamic, and this one is not
            lost[batching.dynamic] = False
        if KEYS[batching.per_gpu].column not in columns or batching.per_gpu in run:
            lost[batching.overall] = run.get(batching.overall)
        if batching.dynamic not in run and keys.UPDATE.dynamic not in run:  # the export may just lack the switch
            lost[batching.tokens] = run.get(batching.tokens)
    lost |= {key: run.get(key) for key in counting if run.get(key) != columns.get(KEYS[key].column)}
    return {key: value for key, value in lost.items() if value is not None}
