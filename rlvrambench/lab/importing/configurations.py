"""Each run's configuration columns: from our own columns, then VERL's keys, then --set, then VERL's defaults."""

from dataclasses import replace
from typing import Any

import pandas as pd

from rlvrambench.files.table import Table
from rlvrambench.files.values import is_blank
from rlvrambench.lab.importing.cells import (
    Columns,
    Values,
    log_rows,
    merge_columns,
    read_column,
    typed_column,
    with_constant,
)
from rlvrambench.lab.importing.headers import Flags, Headers, is_ours, kind_of
from rlvrambench.lab.importing.models import ModelFinder
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import columns_of, keys_not_in_columns
from rlvrambench.lab.verl.keys import KEYS
from rlvrambench.lab.verl.privacy import shareable
from rlvrambench.problems import announce
from rlvrambench.suite.columns import CONFIG_KINDS, FULL, LORA
from rlvrambench.suite.models import bundled_models
from rlvrambench.text import listing, plural


def read_configurations(
    table: Table, headers: Headers, flags: Flags, models: ModelFinder
) -> tuple[pd.DataFrame, Columns]:
    """The runs' configuration columns, and the values of modelled keys that those columns do not show."""
    own = {name: _read_own(table, name, headers.read[name], models) for name in CONFIG_KINDS if name in headers.read}
    given = _read_keys(table, headers, flags, models)
    other_paths = _incomparable_models(given, own.get("model_id", {}))
    nodes, gpus = (_own_count(table, name, own.get(name, {}), flags) for name in ("node_count", "gpu_count"))
    from_keys, from_defaults, unshown = _translate_runs(given, nodes, gpus)

    constants = flags.constants
    if "model_id" in constants:
        constants = constants | {"model_id": _model_ids([constants["model_id"]], models, as_typed=True)[0]}
    columns: Columns = {}
    for name in CONFIG_KINDS:
        by_header = own.get(name, {})
        if name in from_keys:
            by_header[listing(key for key in given if KEYS[key].column == name)] = from_keys[name]
        if by_header or name in flags.constants:
            columns[name] = with_constant(table, name, merge_columns(table, name, by_header), constants.get(name))
    if not table.log.counts:  # a bad cell reads as blank, and must not be said to get a default
        _assume_defaults(columns, from_defaults)
    _add_adaptation(columns, flags)
    _check_ranks(table, columns)
    frame = pd.DataFrame(
        {name: typed_column(name, values) for name, values in columns.items()}, range(len(table.lines))
    )
    return frame, other_paths | unshown


def _read_own(table: Table, name: str, headers: list[str], models: ModelFinder) -> Columns:
    """By header, the values of the columns that hold one of our own."""
    by_header = {}
    for header in headers:
        values = read_column(table, header, kind_of(name))
        if name == "model_id":
            values = _model_ids(values, models, as_typed=is_ours(header))
        if name == "model_dtype":
            values = [value and keys.parse_value(keys.MODEL_DTYPE, value) for value in values]
        by_header[header] = values
    return by_header


def _model_ids(paths: Values, models: ModelFinder, *, as_typed: bool = False) -> Values:
    found = [models.find(path) if path else None for path in paths]
    return [id_ or None for id_ in models.ids_of([path or "" for path in paths], found, as_typed=as_typed)]


def _read_keys(table: Table, headers: Headers, flags: Flags, models: ModelFinder) -> Columns:
    """The modelled keys that some run has a value for, with only such text as may be shared."""
    given = {}
    for name, key in KEYS.items():
        filled = [header for header in headers.read.get(name, []) if not all(map(is_blank, set(table.columns[header])))]
        if not filled and name not in flags.constants:
            continue
        source = _without_references(table, filled) if key.follows else table
        values = merge_columns(table, name, {header: read_column(source, header, key.kind) for header in filled})
        values = with_constant(table, name, values, flags.constants.get(name))
        shared = {value: shareable({name: value})[name] for value in set(values)}
        given[name] = _model_ids(values, models) if name == keys.MODEL else [shared[value] for value in values]
    return given


def _without_references(table: Table, headers: list[str]) -> Table:
    """In an unresolved config, a key that follows another holds '${the other}', which is as good as unset."""
    columns = {header: ["" if cell.startswith("${") else cell for cell in table.cells(header)] for header in headers}
    return replace(table, columns=columns)


def _incomparable_models(given: Columns, own_ids: Columns) -> Columns:
    """Take out VERL's model paths where they cannot be compared with the file's own model_id."""
    if not (paths := given.get(keys.MODEL)):
        return {}
    taken_out: Values = [None] * len(paths)
    for names in own_ids.values():
        for row, (name, path) in enumerate(zip(names, paths, strict=True)):
            if name and path and not (name in bundled_models() and path in bundled_models()):
                taken_out[row], paths[row] = path, None
    return {keys.MODEL: taken_out} if any(taken_out) else {}


def _own_count(table: Table, name: str, by_header: Columns, flags: Flags) -> Values:
    """The nodes or GPUs as our own column or --set gives them."""
    counts = with_constant(table, name, [None] * len(table.lines), flags.constants.get(name))
    for values in by_header.values():
        counts = [value or count for value, count in zip(values, counts, strict=True)]
    return counts


def _translate_runs(given: Columns, nodes: Values, gpus: Values) -> tuple[Columns, Columns, Columns]:
    """The columns that the keys give, the same with VERL's default for each blank key, and the keys not shown."""
    runs = list(zip(nodes, gpus, *given.values(), strict=True))
    from_keys, from_defaults, unshown = {}, {}, {}
    for run in dict.fromkeys(runs):  # most runs repeat another, and translating is slow
        node_count, gpu_count, *cells = run
        values = {
            key: keys.parse_value(key, cell) if isinstance(cell, str) else cell
            for key, cell in zip(given, cells, strict=True)
            if cell is not None
        }
        defaults = {key: KEYS[key].default for key in given}
        from_keys[run] = columns_of(values, node_count=node_count, gpu_count=gpu_count)
        from_defaults[run] = columns_of(defaults | values, node_count=node_count, gpu_count=gpu_count)
        unshown[run] = keys_not_in_columns(values, from_keys[run])

    def as_columns(by_run: dict[Any, dict[str, Any]]) -> Columns:
        names = dict.fromkeys(name for values in by_run.values() for name in values)
        rows = [by_run[run] for run in runs]
        return {name: [row.get(name) for row in rows] for name in names}

    return as_columns(from_keys), as_columns(from_defaults), as_columns(unshown)


def _assume_defaults(columns: Columns, from_defaults: Columns) -> None:
    filled = []
    for name, defaults in from_defaults.items():
        pairs = list(zip(columns.get(name, [None] * len(defaults)), defaults, strict=True))
        if gains := [default for value, default in pairs if value is None and default is not None]:
            columns[name] = [default if value is None else value for value, default in pairs]
            filled.append(f"{name}={str(gains[0]).removesuffix('.0')} in {plural(len(gains), 'run')}")
    if filled:
        announce(f"keys that were left blank got VERL's defaults: {listing(filled, len(filled))}")


def _add_adaptation(columns: Columns, flags: Flags) -> None:
    """Spell out what the ranks imply. A file of LoRA runs alone is left as it is, and so keeps its ids."""
    ranks = columns.get("lora_rank", [])
    if 0 in ranks or (ranks and flags.hold_out == "adaptation"):
        stated = columns.get("adaptation", [None] * len(ranks))
        implied = [None if rank is None else LORA if rank else FULL for rank in ranks]
        columns["adaptation"] = [word or other for word, other in zip(stated, implied, strict=True)]


def _check_ranks(table: Table, columns: Columns) -> None:
    """Rank 0 is full training, and any other is LoRA."""
    if "lora_rank" not in columns or "adaptation" not in columns:
        return
    ranks = columns["lora_rank"]
    words = [(word or "").casefold() for word in columns["adaptation"]]
    if len(set(ranks)) == 1 and ranks[0] and {FULL, LORA.casefold()} <= set(words):
        announce(f"every run has lora_rank {ranks[0]:g}; it was taken to be 0 where adaptation is {FULL}")
        columns["lora_rank"] = [0 if word == FULL else ranks[0] for word in words]
        return
    clashes = {
        row: f"adaptation is {word}, but lora_rank is {rank:g}; rank 0 is full training"
        for row, (word, rank) in enumerate(zip(words, ranks, strict=True))
        if (word == FULL and rank) or (word == LORA.casefold() and rank == 0)
    }
    log_rows(table, "two_values", clashes)
