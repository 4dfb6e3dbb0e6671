"""Warnings of what predictors will not know about a lab's runs."""

import pandas as pd

from rlvrambench.lab.flags import Flags
from rlvrambench.lab.hints import how_to_supply
from rlvrambench.lab.runs import Runs, blank_rows
from rlvrambench.problems import announce
from rlvrambench.suite.columns import with_defaults
from rlvrambench.text import listing, plural
from rlvrambench.verl.keys import KEYS
from rlvrambench.verl.unmodelled import is_usual

_NEEDED_BY_MOST = (
    "model_id",
    "gpu_count",
    "vllm_gpu_memory_utilization",
    "actor_micro_batch",
    "max_prompt_length",
    "max_response_length",
)
# Where a column is absent, predictors assume the measured recipe. In these it is far from VERL's defaults.
_MEASURED_RECIPE = {"algorithm": "GRPO", "lora_rank": 64, "rollout_tp_size": 1}


def announce_caveats(runs: Runs, flags: Flags) -> None:
    """Warn of the columns that were left out, that are lacking, or that no built-in predictor reads.

    Args:
        runs: A lab's runs.
        flags: The flags that they were read with.
    """
    if runs.layout.left_out:
        names = listing(header.lower() for header in runs.layout.left_out)
        announce(f"left out these columns, which are not settings: {names}")
    _lacking_columns(runs)
    if flags.hold_out is None or not KEYS.keys().isdisjoint(runs.layout.read):
        _assumed_recipe(runs.configurations)
    _unusual_keys(runs)
    if count := len(runs.failed) - len(blank_rows(runs.configurations, "actor_max_tokens_per_gpu")):
        announce(
            f"{plural(count, 'run')} batched dynamically. A predictor that knows only micro-batches is told "
            "how many sequences of full length fill the budget of tokens"
        )


def _lacking_columns(runs: Runs) -> None:
    told = with_defaults(runs.configurations)
    for name in _NEEDED_BY_MOST:
        if count := len(blank_rows(told, name)):
            lack = f"{count:,} of {plural(len(told), 'run')} lack"
            announce(f"most predictors need {name}, which {lack}: {how_to_supply(name, runs.layout)}")


def _assumed_recipe(configurations: pd.DataFrame) -> None:
    given = {*configurations.columns, *(["lora_rank"] if "adaptation" in configurations else [])}
    if assumed := [f"{name}={value}" for name, value in _MEASURED_RECIPE.items() if name not in given]:
        announce(
            f"predictors will assume {listing(assumed)}, as in the measured runs, though VERL's defaults differ. "
            "The file does not say; if it was otherwise, add --set for each"
        )


def _unusual_keys(runs: Runs) -> None:
    unusual = [
        f"{key.removeprefix('actor_rollout_ref.')}={value}"
        for key, texts in runs.other_keys.items()
        if key not in KEYS
        for value in sorted(set(texts) - {""})
        if not is_usual(key, value)
    ]
    if unusual:
        announce(f"no built-in predictor reads these keys, which may bear on memory: {listing(unusual)}")
