"""A folder of records as the table that a file of runs would be."""

from collections import Counter
from pathlib import Path

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.files.table import Table
from rlvrambench.lab.importing.columns import (
    FAILING_STAGE,
    MEAN_TOKENS,
    MEASUREMENTS,
    NULL,
    OOM,
    PEAK,
    STEPS,
    Headers,
    keys_worth_keeping,
)
from rlvrambench.lab.importing.configurations import ModelFinder
from rlvrambench.lab.importing.outcomes import NO_OUTCOME
from rlvrambench.lab.recording.record import Record, Status, read_records
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import assumed_values, has_critic, launch_columns, launch_values
from rlvrambench.lab.verl.launch import launch_of
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.problems import Log, announce
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS
from rlvrambench.text import listing, plural, printable

_UNTRUSTED = "whose peak or config cannot be trusted"
_MOST_EXPLAINED = 10


def read_folder(folder: Path, models: ModelFinder) -> tuple[Table, Headers, Counter[str]]:
    """A row for each usable record, what each column holds, and a count of the other records by reason."""
    rows, without_outcome, doubts = {}, Counter[Status](), {}
    for path, record in read_records(folder).items():
        if not record.has_outcome:
            without_outcome[record.status] += 1
        elif record.doubts():
            doubts[path.name] = " ".join(record.doubts())
        else:
            try:
                rows[path.name] = _row(record, models)
            except RlvrambenchError as error:  # its config has a value that cannot be read
                doubts[path.name] = " ".join(str(error).split())
    _announce_left_out(without_outcome, doubts)
    if not rows:
        raise RlvrambenchError(f"no run is left: none of the records in {shown(folder)} can be used")

    # Every measurement gets a column, or a withheld copy's header would tell whether any target failed.
    names = dict.fromkeys([PEAK, *MEASUREMENTS, *(name for row in rows.values() for name in row)])
    columns = {name: [row.get(name, "") for row in rows.values()] for name in names}
    table = Table(Log(shown(folder), names=list(rows)), columns, list(range(1, len(rows) + 1)))
    headers = Headers()
    for name in names:
        is_read = name in (*CONFIG_KINDS, keys.MODEL, OOM, PEAK, *MEASUREMENTS)
        (headers.read if is_read else headers.other_keys)[name] = [name]
    return table, headers, +Counter({NO_OUTCOME: without_outcome.total(), _UNTRUSTED: len(doubts)})


def _row(record: Record, models: ModelFinder) -> dict[str, str]:
    """A record's config is the whole launch, so a key that it lacks had VERL's default."""
    launch = launch_of(record.config or {})
    path = launch.given.get(keys.MODEL)
    model = models.find(path) if path else None
    values = launch_values(launch, model.max_position_embeddings if model else None)
    columns = {name: value for name, value in launch_columns(values).items() if name in CONFIG_KINDS}
    columns.pop("model_id", None)  # given as VERL's key, a path becomes the id of the bundled model that it holds
    for key in assumed_values(launch, values).keys() & {keys.STEPS, *(batching.per_gpu for batching in keys.PASSES)}:
        del columns[keys.KEYS[key].column]  # VERL has no default for these, and a guess is no measurement

    other_keys = launch.tolerated | launch.unusual | launch.unknown | {key: values[key] for key in keys.ADVICE_KEYS}
    kept = keys_worth_keeping(other_keys, has_critic(values))
    cells = {key: NULL if plain_value(value) is None else value for key, value in kept.items()} | columns
    cells |= {
        keys.MODEL: path,
        "gpu_count": record.gpu_count,
        "accelerator": record.accelerator,
        CAPACITY: record.device_capacity_mib,
        OOM: record.status is Status.OUT_OF_MEMORY,
        PEAK: record.peak_mib,
        MEAN_TOKENS: record.mean_tokens,
        STEPS: record.steps,
        FAILING_STAGE: record.failing_stage,
    }
    return {name: str(value) for name, value in cells.items() if value is not None}


def _announce_left_out(without_outcome: Counter[Status], doubts: dict[str, str]) -> None:
    if without_outcome:
        counts = listing(f"{count:,} {status}" for status, count in sorted(without_outcome.items()))
        announce(f"left out {plural(without_outcome.total(), 'run')} {NO_OUTCOME}: {counts}")
    for name, doubt in list(doubts.items())[:_MOST_EXPLAINED]:
        announce(f"left out {printable(name)}: {printable(doubt[:1000])}")
    if len(doubts) > _MOST_EXPLAINED:
        announce(f"left out {plural(len(doubts) - _MOST_EXPLAINED, 'more run')} {_UNTRUSTED}")
