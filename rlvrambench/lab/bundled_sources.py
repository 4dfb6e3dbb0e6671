"""The bundled runs, in one table with a lab's."""

import pandas as pd

from rlvrambench.suite.columns import CONFIG_KINDS, KEY, LORA, OUTCOMES
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import resolve

CREDIT = "The sources were measured by Ondřej Kobza and Jan Šedivý, and published as RLVRAMBench under the MIT licence."


def add_bundled_runs(configurations: pd.DataFrame, outcomes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put every bundled configuration, once, under a lab's.

    Args:
        configurations: The lab's.
        outcomes: Their outcomes.

    Returns:
        Both tables, with the lab's rows first. A column that only one side has is blank on the other.
    """
    suites = [resolve(name) for name in BUNDLED]
    bundled = _stack([suite.configurations for suite in suites], list(CONFIG_KINDS))
    return (
        _stack([_with_names(configurations, bundled), bundled], list(CONFIG_KINDS)),
        _stack([outcomes, *(suite.outcomes for suite in suites)], [name for name in OUTCOMES if name in outcomes]),
    )


def _stack(frames: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """The rows of several tables, each id once, in those of `columns` that any of them has."""
    rows = [row for frame in frames for row in frame.filter([KEY, *columns]).to_dict("records")]
    table = pd.DataFrame(rows).drop_duplicates(KEY, ignore_index=True).filter([KEY, *columns])
    return table.convert_dtypes().pipe(_blank_text)


def _blank_text(table: pd.DataFrame) -> pd.DataFrame:
    text = [name for name in table if name in CONFIG_KINDS and CONFIG_KINDS[str(name)] is None]
    return table.assign(**{str(name): table[name].fillna("") for name in text})


def _with_names(lab: pd.DataFrame, bundled: pd.DataFrame) -> pd.DataFrame:
    """Beside the bundled runs' names, a blank one would mean another recipe or another family of models."""
    names = {"algorithm": "GRPO", "adaptation": LORA}
    lab = lab.assign(**{name: lab[name].replace("", usual) if name in lab else usual for name, usual in names.items()})
    if "model_family" in lab or "model_id" not in lab:
        return lab
    families = dict(zip(bundled["model_id"], bundled["model_family"], strict=True))
    return lab.assign(model_family=[families.get(model, model) for model in lab["model_id"]])
