"""A lab's runs, whatever they were read from, and how they become labelled configurations."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.values import is_blank
from rlvrambench.lab.verl.keys import KEYS
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, plain_value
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
    VERL_KEYS,
)
from rlvrambench.text import listing, plural, quote

MAX_CONFIGURATIONS = 20_000

PEAK, OOM, COMPLETED, PLACE = "peak_mib", "oom", "completed", "place"
MEAN_TOKENS, MEAN_RESPONSE_TOKENS = "mean_tokens", "mean_response_tokens"
STEPS, ACTOR_UPDATES, FAILING_STAGE = "steps", "actor_updates", "failing_stage"
# What else may have been measured of a run. It goes into outcomes.csv, so no task shows it for a target.
MEASUREMENTS = (MEAN_TOKENS, STEPS, FAILING_STAGE, MEAN_RESPONSE_TOKENS, ACTOR_UPDATES)
RELEASE = "release"  # among a run's other keys, that of VERL

NO_OUTCOME = "that neither finished nor ran out of memory"
VARIANT_WORD = re.compile(r"([\w.]+)=(.*?)(?= [\w.]+=|$)")

_MOST_NAMED = 20


@dataclass(frozen=True)
class LabRuns:
    """The runs that fitted, or were seen not to. Each frame and list has one row for each."""

    configurations: pd.DataFrame  # their configuration columns, and VERL_KEYS
    other_keys: list[dict[str, Any]]  # the keys that may tell them apart, and that no column shows
    results: pd.DataFrame  # OOM, COMPLETED, PEAK (NaN with OOM), some MEASUREMENTS, and their PLACE: a line or a file
    left_out: Counter[str]  # the other runs, counted by words that say why
    unread: pd.DataFrame = field(default_factory=pd.DataFrame)  # the cells of the columns that were left out


def keys_cell(values: Mapping[str, Any]) -> str:
    """Some keys as a cell of VERL_KEYS."""
    whole = {key: int(value) for key, value in values.items() if isinstance(value, float) and value.is_integer()}
    return json.dumps({**values, **whole}, sort_keys=True) if values else ""


def kept_keys(configuration: Mapping[Any, Any]) -> dict[str, Any]:
    """The keys that an import kept of one configuration. One from before 0.3.0 has only those in its VARIANT."""
    variant, cell = configuration.get(VARIANT), configuration.get(VERL_KEYS)
    if not (isinstance(cell, str) and cell):
        words = VARIANT_WORD.findall(variant) if isinstance(variant, str) else []
        may_count = (KeyClass.UNMODELLED, KeyClass.UNKNOWN)
        return {key: plain_value(text) for key, text in words if "." in key and classify(key) in may_count}
    try:
        return dict(json.loads(cell).items())
    except (ValueError, AttributeError, RecursionError):
        raise SuiteError(f"{VERL_KEYS} must be a JSON object of VERL's keys, not {quote(cell)}") from None


def as_text(value: object) -> str:
    """A value in one spelling, in which 'True' is 'true' and '8.0' is '8'. A blank one is empty."""
    plain = None if is_blank(str(value)) else plain_value(value)
    return "" if plain is None else str(plain).lower().removesuffix(".0")


def group_runs(runs: LabRuns, hold_out: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merge runs that were launched alike, labelled by the worst: their configurations, and their outcomes."""
    frame = _with_variants(runs, hold_out)
    group = _group_numbers(frame)
    configurations = frame.filter([*CONFIG_KINDS, VERL_KEYS]).groupby(group).head(1).reset_index(drop=True)
    if (count := len(configurations)) > MAX_CONFIGURATIONS:
        raise RlvrambenchError(f"{count:,} configurations are past the limit of {MAX_CONFIGURATIONS:,}")
    if not configurations[VERL_KEYS].any():
        del configurations[VERL_KEYS]
    prefix = "cfg" if hold_out else "lab"  # beside bundled configurations, no id may be one of theirs
    ids = [make_id(prefix, _stated(cells)) for cells in configurations.filter(IDENTIFYING).to_dict("records")]
    configurations.insert(0, KEY, ids)

    states = np.select([runs.results[OOM], runs.results[PEAK] > frame[MARGIN_LIMIT]], [FAILURE, ABOVE], WITHIN)
    _announce_disputes(runs, group, states)
    results = runs.results.assign(group=group, state=states, lowness=-runs.results[PEAK])
    by_group = results.groupby("group")
    outcomes = {
        KEY: ids,
        OBSERVED: decode(by_group["state"].max().to_numpy()),
        "eligible_processes": by_group.size(),
        "completed_eligible_processes": by_group[COMPLETED].sum(),
        "memory_failure_processes": by_group[OOM].sum(),
        MEASURED_PEAK: by_group[PEAK].max(),
    }
    # The rest is that of the run that set the label. A failure has no peak, so it sorts first.
    measured = [name for name in (*MEASUREMENTS, PLACE) if name in results]
    worst = results.sort_values(["lowness", *measured], na_position="first").drop_duplicates("group")
    with_measurements = pd.DataFrame(outcomes).join(worst.set_index("group")[measured])
    return configurations.sort_values(KEY, ignore_index=True), with_measurements.sort_values(KEY, ignore_index=True)


def _group_numbers(frame: pd.DataFrame) -> Ints:
    """In the order in which the groups first occur."""
    names = [name for name in IDENTIFYING if name in frame]
    return np.asarray(frame.groupby(names, dropna=False, sort=False).ngroup(), dtype=np.int64)


def _differing_within(group: Ints, texts: pd.DataFrame) -> list[str]:
    """The columns in which two runs of one group differ."""
    return [str(name) for name, most in texts.groupby(group).nunique().max().items() if most > 1]


def _with_variants(runs: LabRuns, hold_out: str | None) -> pd.DataFrame:
    """The runs' columns, with a VARIANT that spells out whatever else is needed to tell any two of them apart."""
    frame = runs.configurations
    texts = {name: [as_text(value) for value in frame[name].tolist()] for name in FURTHER if name in frame}
    for name in sorted({name for values in runs.other_keys for name in values}):
        texts[name] = [(as_text(values[name]) or "<null>") if name in values else "" for values in runs.other_keys]
    differing = _differing_within(_group_numbers(frame), pd.DataFrame(texts, frame.index))
    if unread := [name for name in differing if name not in (*FURTHER, *KEYS)]:
        announce(
            f"runs that differ only in {listing(unread)} were kept apart, under {VARIANT}. "
            "Built-in predictors cannot tell them apart"
        )
    words = [[text and f"{name}={text}" for text in texts[name]] for name in texts if name in (*differing, hold_out)]
    if not words:
        return frame
    own = frame[VARIANT].tolist() if VARIANT in frame else [""] * len(frame)
    return frame.assign(**{VARIANT: [" ".join(filter(None, parts)) for parts in zip(own, *words, strict=True)]})


def _announce_disputes(runs: LabRuns, group: Ints, states: Ints) -> None:
    """Where merged runs ended differently, a column that was left out may be why."""
    disputed = (pd.Series(states).groupby(group).transform("nunique") > 1).to_numpy()
    if not disputed.any():
        return
    count = plural(len(set(group[disputed].tolist())), "configuration")
    text = f"{count} had runs that ended differently ({listing(runs.results[PLACE][disputed])}); the worst counts"
    if not runs.unread.empty and (differing := _differing_within(group[disputed], runs.unread[disputed])):
        # A choice has few values, where a run's name or a metric has a new one each time.
        names = listing(sorted(differing, key=lambda name: runs.unread[name].nunique()), _MOST_NAMED)
        text += f". They also differ in {names}. If one of those bears on memory, add --column {VARIANT}=NAME"
    announce(text)


def make_id(kind: str, *content: Any) -> str:
    """An id such as 'task-0a1b...': a hash of what it stands for, so that the order of the runs changes none."""
    return f"{kind}-{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}"


def plain_cell(value: Any) -> str | float | None:
    """A cell as ids and comparisons take it: text in one case, a float, or None if it is missing."""
    if pd.isna(value):
        return None
    return value.casefold() if isinstance(value, str) else float(value)


def _stated(cells: Mapping[Any, Any]) -> dict[Any, Any]:
    """A row's plain values. A blank cell counts as an absent column."""
    return {name: value for name, cell in cells.items() if (value := plain_cell(cell)) not in (None, "")}
