"""A folder of records as a lab's runs."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.values import parse
from rlvrambench.lab.importing.cells import typed_column
from rlvrambench.lab.importing.endings import impossible_sizes
from rlvrambench.lab.importing.models import ModelFinder
from rlvrambench.lab.importing.runs import (
    ACTOR_UPDATES,
    COMPLETED,
    FAILING_STAGE,
    MEAN_RESPONSE_TOKENS,
    MEAN_TOKENS,
    NO_OUTCOME,
    OOM,
    PEAK,
    PLACE,
    RELEASE,
    STEPS,
    LabRuns,
    keys_cell,
)
from rlvrambench.lab.recording.record import Record, Status, read_record, record_paths
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import assumed_values, keys_of, launch_columns, launch_values, unused_keys
from rlvrambench.lab.verl.config import leaves
from rlvrambench.lab.verl.launch import Launch, launch_of
from rlvrambench.lab.verl.privacy import shareable
from rlvrambench.lab.verl.releases import NEWEST, release_named, release_of
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.problems import announce
from rlvrambench.states import margin_limit
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, MARGIN_LIMIT, VERL_KEYS
from rlvrambench.suite.models import Model
from rlvrambench.text import listing, plural, printable

_UNTRUSTED = "whose peak or config cannot be trusted"
_MOST_EXPLAINED = 10
# VERL has no default for these, and a guess is no measurement.
_NEVER_ASSUMED = {keys.STEPS, *(batching.per_gpu for batching in keys.PASSES)}


def read_records(folder: Path, models: ModelFinder, constants: Mapping[str, str]) -> tuple[LabRuns, set[str]]:
    """The usable runs of a folder, which may be none, and the releases of VERL that any of its records shows.

    `constants` are values, as typed, for the configuration columns and the keys that a record lacks.
    """
    rows, found, releases = [], [], set()
    without_outcome, doubts = Counter[Status](), {}
    for path in record_paths(folder):
        record = read_record(path)
        config = dict(leaves(record.config or {}))
        release = release_of(config)
        releases |= {release} if release else set()
        if not record.has_outcome:
            without_outcome[record.status] += 1
            continue
        try:
            if problems := record.doubts():
                raise RlvrambenchError(" ".join(problems))
            model_path = str(config.get(keys.MODEL) or "")
            model = models.find(model_path, record.known_model(model_path)) if model_path else None
            launch = _launch(
                {name: plain_value(text) for name, text in constants.items() if "." in name} | config, release
            )
        except RlvrambenchError as error:
            doubts[path.name] = " ".join(str(error).split())
            continue
        rows.append(_row(record, launch, model, release) | {PLACE: printable(path.name), keys.MODEL: model_path})
        found.append(model)
    _announce_left_out(without_outcome, doubts)

    ids = models.ids_of([row[keys.MODEL] for row in rows], found)
    given = {name: _constant(name, text) for name, text in constants.items() if name in CONFIG_KINDS}
    rows = [given | row | ({"model_id": id_} if id_ else {}) for row, id_ in zip(rows, ids, strict=True)]
    left_out = +Counter({NO_OUTCOME: without_outcome.total(), _UNTRUSTED: len(doubts)})
    return _lab_runs(rows, left_out, folder), releases


def _constant(name: str, text: str) -> Any:
    kind = CONFIG_KINDS[name]
    return text if kind is None else parse(text, kind)


def _launch(config: dict[str, Any], release: str | None) -> Launch:
    """A record's config is the whole launch. Most of its keys have their defaults, and need no reading."""
    defaults = release_named(release or NEWEST).defaults
    changed = {
        name: value for name, value in config.items() if name in keys.TYPED_KEYS or defaults.get(name, ...) != value
    }
    return launch_of(shareable(changed), release or NEWEST)  # records from before 0.4.0 hold more text


def _row(record: Record, launch: Launch, model: Model | None, release: str | None) -> dict[str, Any]:
    values = launch_values(launch, model.max_position_embeddings if model else None)
    columns = {name: value for name, value in launch_columns(values).items() if name in CONFIG_KINDS}
    columns.pop("model_id", None)
    for key in assumed_values(launch, values).keys() & _NEVER_ASSUMED:
        del columns[keys.KEYS[key].column]

    # With its columns, these give back all of the launch that can bear on memory.
    shown_by_columns = launch_values(Launch(keys_of(columns), launch.release))
    not_needed = {keys.MODEL, keys.STEPS, *unused_keys(values)}
    other_keys = {name: value for name, value in launch.departures.items() if name not in keys.KEYS or value is None}
    other_keys |= {
        name: values[name] for name in keys.KEYS.keys() - not_needed if values[name] != shown_by_columns[name]
    }
    other_keys |= {name: values[name] for name in keys.ALWAYS_KEPT if values[name] is not None}
    other_keys |= {RELEASE: release} if release else {}
    return columns | {
        "gpu_count": (record.gpu_count or 0) * values[keys.NODES],
        "accelerator": record.accelerator,
        CAPACITY: record.device_capacity_mib,
        VERL_KEYS: other_keys,
        OOM: record.status is Status.OUT_OF_MEMORY,
        COMPLETED: record.status is Status.COMPLETED,
        PEAK: None if record.status is Status.OUT_OF_MEMORY else record.peak_mib,
        MEAN_TOKENS: record.mean_tokens,
        STEPS: record.steps,
        FAILING_STAGE: record.failing_stage or "",
        MEAN_RESPONSE_TOKENS: record.mean_response_tokens,
        ACTOR_UPDATES: record.actor_updates,
    }


def _lab_runs(rows: list[dict[str, Any]], left_out: Counter[str], folder: Path) -> LabRuns:
    names = [name for name in CONFIG_KINDS if name == CAPACITY or any(name in row for row in rows)]
    configurations = pd.DataFrame({name: typed_column(name, [row.get(name) for row in rows]) for name in names})
    limits = configurations.get(MARGIN_LIMIT, margin_limit(configurations[CAPACITY].to_numpy()))
    other_keys = [row[VERL_KEYS] for row in rows]
    configurations = configurations.assign(**{MARGIN_LIMIT: limits, VERL_KEYS: list(map(keys_cell, other_keys))})

    # Every measurement gets a column, or a withheld copy's header would tell whether any target failed.
    amounts = [PEAK, MEAN_TOKENS, MEAN_RESPONSE_TOKENS]
    results = pd.DataFrame(rows, columns=[OOM, COMPLETED, PLACE, STEPS, FAILING_STAGE, ACTOR_UPDATES, *amounts])
    results = results.astype(dict.fromkeys(amounts, np.float64))
    for row, why in impossible_sizes(configurations, results[PEAK].to_numpy()).items():
        raise RlvrambenchError(f"{shown(folder)}: {results[PLACE][row]}: {why}")
    return LabRuns(configurations, other_keys, results, left_out)


def _announce_left_out(without_outcome: Counter[Status], doubts: dict[str, str]) -> None:
    if without_outcome:
        counts = listing(f"{count:,} {status}" for status, count in sorted(without_outcome.items()))
        announce(f"left out {plural(without_outcome.total(), 'run')} {NO_OUTCOME}: {counts}")
    for name, doubt in list(doubts.items())[:_MOST_EXPLAINED]:
        announce(f"left out {printable(name)}: {printable(doubt[:1000])}")
    if len(doubts) > _MOST_EXPLAINED:
        announce(f"left out {plural(len(doubts) - _MOST_EXPLAINED, 'more run')} {_UNTRUSTED}")
