"""From the values of VERL's modelled keys to our configuration columns."""

import math
from collections.abc import Mapping
from typing import Any

from rlvrambench.verl import keys
from rlvrambench.verl.keys import KEYS, Batching


def with_verl_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in what VERL 0.9.1 would.

    Args:
        given: Values of modelled keys, as `parse_value` returns them. None is not given.

    Returns:
        The value of every modelled key; None where it is not given and VERL has no default.
    """
    values: dict[str, Any] = {}
    for name, key in KEYS.items():  # a key comes after the one that it follows
        default = values[key.follows] if key.follows else key.default
        values[name] = default if given.get(name) is None else given[name]
    return values


def columns_of(given: Mapping[str, Any]) -> dict[str, Any]:
    """Work out the configuration columns that some keys determine.

    Args:
        given: Values of modelled keys, as `parse_value` returns them. None is not given.

    Returns:
        The value of each column that a given key enters; pass `with_verl_defaults(given)` to have VERL's defaults too.
        `gpu_count` is the total over all nodes, and `adaptation` is 'lora' or 'full'. A token budget is there only
        if its pass batches dynamically, and a micro-batch in the older spelling only if the GPUs are given.
    """
    given = {name: value for name, value in given.items() if value is not None}
    columns = {KEYS[name].column: given[name] for name in _ONE_TO_ONE if name in given}
    if keys.LORA_RANK in given:
        columns["adaptation"] = "lora" if given[keys.LORA_RANK] else "full"
    if keys.GPUS in given:
        columns["gpu_count"] = given[keys.GPUS] * given.get(keys.NODES, 1)

    # The data's cap and the rollout's are one unless both are set. Then either can bound a tensor.
    for names in ((keys.PROMPT, keys.ROLLOUT_PROMPT), (keys.RESPONSE, keys.ROLLOUT_RESPONSE)):
        if caps := [given[name] for name in names if name in given]:
            columns[KEYS[names[0]].column] = max(caps)

    values = with_verl_defaults(given)
    for batching in keys.PASSES:
        if size := _micro_batch(given, batching, columns.get("gpu_count")):
            columns[KEYS[batching.per_gpu].column] = size
        if values[batching.dynamic]:
            budget = KEYS[batching.tokens].column  # the two log-prob passes share a column, which has the larger
            columns[budget] = max(values[batching.tokens], columns.get(budget, 0))
    return columns


def _micro_batch(given: Mapping[str, Any], batching: Batching, gpu_count: int | None) -> int | None:
    """Releases differ on which spelling wins when both are set, so the larger is taken."""
    sizes = [given[batching.per_gpu]] if batching.per_gpu in given else []
    if batching.overall in given and gpu_count:
        sizes.append(math.ceil(given[batching.overall] / gpu_count))
    return max(sizes, default=None)


_COLUMN_OF_EACH_KEY = [key.column for key in KEYS.values()]
_ONE_TO_ONE = [name for name, key in KEYS.items() if _COLUMN_OF_EACH_KEY.count(key.column) == 1]
