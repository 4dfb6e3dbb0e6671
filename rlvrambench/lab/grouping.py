"""Runs that were launched alike become one configuration, labelled by the worst of them."""

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.lab.headers import looks_measured
from rlvrambench.lab.ids import configuration_id
from rlvrambench.lab.runs import Runs, as_text
from rlvrambench.problems import announce
from rlvrambench.states import ABOVE, FAILURE, WITHIN, Ints, decode
from rlvrambench.suite.columns import (
    CONFIG_KINDS,
    FURTHER,
    IDENTIFYING,
    KEY,
    MARGIN_LIMIT,
    MEASURED_PEAK,
    OBSERVED,
    VARIANT,
)
from rlvrambench.text import listing, plural

MAX_CONFIGURATIONS = 20_000

_MOST_NAMED = 20


def group_runs(runs: Runs, hold_out: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merge repeats of one configuration.

    Args:
        runs: A lab's runs.
        hold_out: The column to be held out, if any. Without one, the ids start with 'lab', as no bundled id does.

    Returns:
        The tables configurations.csv and outcomes.csv, in the order of their ids.

    Raises:
        RlvrambenchError: There are too many configurations.
    """
    frame = _with_variants(runs, hold_out)
    group = _group_numbers(frame)
    first_runs = np.unique(group, return_index=True)[1]
    if len(first_runs) > MAX_CONFIGURATIONS:
        raise RlvrambenchError(f"{len(first_runs):,} configurations are past the limit of {MAX_CONFIGURATIONS:,}")
    states = np.select([runs.failed, runs.peaks > frame[MARGIN_LIMIT].to_numpy()], [FAILURE, ABOVE], WITHIN)
    _name_differences(runs, group, states)

    configurations = frame.iloc[first_runs][[name for name in CONFIG_KINDS if name in frame]].reset_index(drop=True)
    identifying = configurations[[name for name in IDENTIFYING if name in frame]].to_dict("records")
    ids = [configuration_id("cfg" if hold_out else "lab", cells) for cells in identifying]
    configurations.insert(0, KEY, ids)

    by_group = pd.DataFrame({"state": states, "failed": runs.failed, "peak": runs.peaks}).groupby(group)
    counts, failures = by_group.size(), by_group["failed"].sum()
    outcomes = {
        KEY: ids,
        OBSERVED: decode(by_group["state"].max().to_numpy()),
        "eligible_processes": counts,
        "completed_eligible_processes": counts - failures,
        "memory_failure_processes": failures,
        MEASURED_PEAK: by_group["peak"].max(),
    }
    return _in_order_of_id(configurations), _in_order_of_id(pd.DataFrame(outcomes))


def _in_order_of_id(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values(KEY, ignore_index=True)


def _group_numbers(frame: pd.DataFrame) -> Ints:
    names = [name for name in IDENTIFYING if name in frame]
    return np.asarray(frame.groupby(names, dropna=False, sort=False).ngroup(), dtype=np.int64)


def _differs_within(group: Ints, texts: list[str]) -> bool:
    """Whether two runs of one group have different texts."""
    return len(set(zip(group.tolist(), texts, strict=True))) > len(set(group.tolist()))


def _with_variants(runs: Runs, hold_out: str | None) -> pd.DataFrame:
    """The runs' columns, with a VARIANT that spells out whatever else is needed to tell any two of them apart."""
    frame = runs.configurations
    further = {name: [as_text(value) for value in frame[name].tolist()] for name in FURTHER if name in frame}
    group = _group_numbers(frame)
    telling = {
        name: texts
        for name, texts in (further | runs.other_keys).items()
        if name == hold_out or _differs_within(group, texts)
    }
    if not telling:
        return frame
    if other_keys := [name for name in telling if name not in FURTHER]:
        announce(
            f"runs that differ only in {listing(other_keys)} were kept apart, under {VARIANT}. "
            "Built-in predictors cannot tell them apart"
        )
    words = [[text and f"{name}={text}" for text in texts] for name, texts in telling.items()]
    own = frame[VARIANT].tolist() if VARIANT in frame else [""] * len(frame)
    return frame.assign(**{VARIANT: [" ".join(filter(None, parts)) for parts in zip(own, *words, strict=True)]})


def _name_differences(runs: Runs, group: Ints, states: Ints) -> None:
    """Where merged runs ended differently, a column that was left out may be why."""
    rows = np.flatnonzero(pd.Series(states).groupby(group).transform("nunique") > 1)
    if not len(rows):
        return
    disputed = runs.table.select(rows.tolist())
    differing = [header for header in runs.layout.left_out if _differs_within(group[rows], disputed.cells(header))]

    def unlikelihood(header: str) -> tuple[bool, int]:
        """A knob has few values. A run's name or a metric has a new one each time."""
        return looks_measured(header), len(set(runs.table.columns[header]))

    count = plural(len(set(group[rows].tolist())), "configuration")
    text = f"{count} had runs that ended differently (lines {listing(map(str, disputed.lines))}); the worst counts"
    if differing:
        names = listing(sorted(differing, key=unlikelihood), _MOST_NAMED)
        text += f". They also differ in {names}. If one of those bears on memory, add --column {VARIANT}=NAME"
    announce(text)
