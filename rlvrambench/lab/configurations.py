"""Each run's configuration columns: from our own columns, then VERL's keys, then --set, then VERL's defaults."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from rlvrambench.files.table import Table
from rlvrambench.lab.claims import Claim, Values, agreed, log_rows, read_claim, with_constant
from rlvrambench.lab.flags import Flags, kind_of
from rlvrambench.lab.headers import Role, meaning_of
from rlvrambench.lab.layout import Layout, is_empty
from rlvrambench.lab.models import Models
from rlvrambench.lab.verl_keys import translate
from rlvrambench.problems import announce
from rlvrambench.suite.columns import CONFIG_KINDS, FULL, LORA, narrow
from rlvrambench.suite.models import bundled_models
from rlvrambench.text import listing, plural
from rlvrambench.verl import keys
from rlvrambench.verl.keys import KEYS

Columns = dict[str, Values]

_SPELLINGS = {"algorithm": ("GRPO", "PPO"), "adaptation": (LORA, FULL)}  # those of the bundled suites


def read_configurations(table: Table, layout: Layout, flags: Flags, models: Models) -> tuple[pd.DataFrame, Columns]:
    """Read what each run was launched with.

    Args:
        table: The runs. Bad cells and contradictions are logged.
        layout: Its columns.
        flags: --set, and --hold-out.
        models: Finds the models that are given as paths.

    Returns:
        The configuration columns that the file or the flags give, typed as in a suite. And, by modelled key, the
        values that bear on memory and that those columns do not show.
    """
    own = {name: _own_claims(table, name, layout, models) for name in CONFIG_KINDS if name in layout.read}
    given = _read_keys(table, layout, flags)
    unexpressed = _settle_model_paths(given, own, models)
    counts = {name: _own_count(table, name, own, flags) for name in ("node_count", "gpu_count")}
    from_keys = translate(given, counts, len(table.lines))

    columns: Columns = {}
    for name, kind in CONFIG_KINDS.items():
        claims = own.get(name, [])
        if name in from_keys.stated:
            origin = listing(key for key in given if KEYS[key].column == name)
            claims = [*claims, Claim(origin, from_keys.stated[name])]
        if claims or name in flags.constants:
            columns[name] = agreed(table, name, claims)
        if name in flags.constants:
            columns[name] = with_constant(table, name, columns[name], flags.constants[name], kind)
    if not table.log.counts:  # a bad cell reads as blank, and must not be said to get a default
        _assume_defaults(columns, from_keys.assumed)
    _add_adaptation(columns, flags)
    _check_ranks(table, columns)
    frame = pd.DataFrame({name: _typed(name, values) for name, values in columns.items()}, range(len(table.lines)))
    return frame, unexpressed | from_keys.unexpressed


def _own_claims(table: Table, name: str, layout: Layout, models: Models) -> list[Claim]:
    claims = []
    for header in layout.read[name]:
        values = read_claim(table, header, kind_of(name)).values
        if name == "model_id" and meaning_of(header).role is not Role.OURS:  # only a model_id is kept as it is typed
            values = models.ids_of(values)
        if name == "model_dtype":
            values = [value and keys.parse_value(keys.MODEL_DTYPE, value) for value in values]
        claims.append(Claim(header, values))
    return claims


def _own_count(table: Table, name: str, own: dict[str, list[Claim]], flags: Flags) -> Values:
    """The nodes or GPUs as our own column or --set gives them, which some keys are counted by."""
    values: Values = [None] * len(table.lines)
    if name in flags.constants:
        values = with_constant(table, name, values, flags.constants[name], kind_of(name))
    for claim in own.get(name, []):
        values = [claimed or value for claimed, value in zip(claim.values, values, strict=True)]
    return values


def _read_keys(table: Table, layout: Layout, flags: Flags) -> Columns:
    """The modelled keys that some run has a value for."""
    given = {}
    for name, key in KEYS.items():
        headers = [header for header in layout.read.get(name, []) if not is_empty(table, header)]
        if not headers and name not in flags.constants:
            continue
        source = _without_references(table, headers) if key.follows else table
        given[name] = agreed(table, name, [read_claim(source, header, key.kind) for header in headers])
        if name in flags.constants:
            given[name] = with_constant(table, name, given[name], flags.constants[name], key.kind)
    return given


def _without_references(table: Table, headers: list[str]) -> Table:
    """In an unresolved config, a key that follows another holds '${the other}', which is as good as unset."""
    return replace(table, columns={h: ["" if c.startswith("${") else c for c in table.cells(h)] for h in headers})


def _settle_model_paths(given: Columns, own: dict[str, list[Claim]], models: Models) -> Columns:
    """Turn VERL's model paths into ids, and return those that cannot be compared with the file's own model_id."""
    if keys.MODEL not in given:
        return {}
    paths = given[keys.MODEL] = models.ids_of(given[keys.MODEL])
    set_aside: Values = [None] * len(paths)
    for claim in own.get("model_id", []):
        for row, (name, path) in enumerate(zip(claim.values, paths, strict=True)):
            if name and path and not (name in bundled_models() and path in bundled_models()):
                set_aside[row], paths[row] = path, None
    return {keys.MODEL: set_aside} if any(set_aside) else {}


def _assume_defaults(columns: Columns, assumed: Columns) -> None:
    filled = []
    for name, defaults in assumed.items():
        pairs = list(zip(columns.get(name, [None] * len(defaults)), defaults, strict=True))
        if gains := [default for value, default in pairs if value is None and default is not None]:
            columns[name] = [default if value is None else value for value, default in pairs]
            filled.append(f"{name}={gains[0]} in {plural(len(gains), 'run')}")
    if filled:
        announce(f"keys that were left blank got VERL's defaults: {listing(filled, len(filled))}")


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


def _add_adaptation(columns: Columns, flags: Flags) -> None:
    """Spell out what the ranks imply. A file of LoRA runs alone is left as it is, and so keeps its ids."""
    ranks = columns.get("lora_rank", [])
    if 0 in ranks or (ranks and flags.hold_out == "adaptation"):
        stated = columns.get("adaptation", [None] * len(ranks))
        implied = [None if rank is None else LORA if rank else FULL for rank in ranks]
        columns["adaptation"] = [word or other for word, other in zip(stated, implied, strict=True)]


def _typed(name: str, values: Values) -> pd.Series:
    if kind := CONFIG_KINDS[name]:
        return pd.Series(narrow(np.array(values, dtype=np.float64), kind))
    texts = [value or "" for value in values]
    commonest_last = [text for text, _ in reversed(Counter(sorted(texts)).most_common())]
    known = bundled_models() if name == "model_id" else _SPELLINGS.get(name, ())
    spelling = {text.casefold(): text for text in (*commonest_last, *known)}
    return pd.Series([spelling[text.casefold()] for text in texts], dtype=object)
