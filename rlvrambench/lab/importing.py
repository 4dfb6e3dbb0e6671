"""Turn a lab's flat file of runs into a suite folder."""

import hashlib
import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.formats import spreadsheet_text
from rlvrambench.files.reading import PathLike, read_bytes, shown
from rlvrambench.files.table import Table
from rlvrambench.files.tables import read_table
from rlvrambench.files.values import BLANKS, Kind, is_blank, require_filled
from rlvrambench.files.writing import check_outputs, write_files
from rlvrambench.problems import Log
from rlvrambench.states import ABOVE, DEFAULT_MARGIN_MIB, FAILURE, WITHIN, Bools, Ints, decode
from rlvrambench.submission.reading import LIMIT_MIB, name_of
from rlvrambench.suite import manifest
from rlvrambench.suite.architectures import measured_models as known_models
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, KEY, LIKENESS, MARGIN_LIMIT, MEASURED_PEAK, SOURCE, TARGET
from rlvrambench.suite.frames import typed_frame
from rlvrambench.suite.write_manifest import build_manifest
from rlvrambench.text import listing, nearest, plural, quote, squash, unknown

MAX_CONFIGURATIONS = 20_000
MAX_TASKS = 100
PROVENANCE = "Made from a flat file of runs by rlvrambench import-runs."

_COLUMNS = {**CONFIG_KINDS, "peak_mib": Kind.MEASURED_MIB, "oom": Kind.SWITCH}


@dataclass(frozen=True)
class Imported:
    runs: int
    configurations: int
    single_runs: int
    tasks: int
    labels: dict[str, int]
    warnings: list[str]


def import_runs(path: PathLike, hold_out: str, output: Path) -> Imported:
    held = {squash(name): name for name in CONFIG_KINDS}.get(squash(hold_out))
    if held is None:
        raise RlvrambenchError(unknown("setting to hold out", hold_out, CONFIG_KINDS))
    runs, ignored = _read_runs(path, held)
    configurations, outcomes = _group(runs)
    queries, sources = _make_tasks(configurations, held)
    tables = {"configurations": configurations, "outcomes": outcomes, "queries": queries, "sources": sources}
    texts = {f"{name}.csv": spreadsheet_text(table) for name, table in tables.items()}
    single_runs = int((outcomes["eligible_processes"] == 1).sum())
    notes = {
        "scope": f"A lab's own runs, with each {held} held out in turn.",
        "provenance": PROVENANCE,
        "omitted_fields": ignored,
        "runs": len(runs),
        "single_run_configurations": single_runs,
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_files({Path(scratch, name): text for name, text in texts.items()})
        texts[manifest.NAME] = build_manifest(Path(scratch), notes)
    check_outputs([output / name for name in texts], [path])
    taken = [name for name in texts if (output / name).exists()]
    if taken and manifest.read_manifest(output).get("provenance") != PROVENANCE:
        raise RlvrambenchError(f"{shown(output)} has its own {listing(taken)}; choose another folder")
    write_files({output / name: text for name, text in texts.items()}, make_folders=True)

    warnings = [f"left out these columns, which are not settings: {listing(ignored)}"] if ignored else []
    strangers = sorted(set(configurations.get("model_id", [])) - {*known_models(), ""})
    if strangers and not (output / "architectures.csv").exists():
        needed = shown(output / "architectures.csv")
        warnings.append(f"most predictors need the shapes of {listing(strangers)}: give them in {needed}")
    return Imported(
        runs=len(runs),
        configurations=len(configurations),
        single_runs=single_runs,
        tasks=queries["task_id"].nunique(),
        labels={str(state): int(n) for state, n in outcomes["observed_state"].value_counts().items()},
        warnings=warnings,
    )


def _read_runs(path: PathLike, held: str) -> tuple[pd.DataFrame, list[str]]:
    """The runs, typed and checked, and the columns that were left out."""
    log = Log(name_of(path))
    required = list(dict.fromkeys([held, CAPACITY, "peak_mib", "oom"]))
    table = read_table(read_bytes(path, LIMIT_MIB), log, required, _COLUMNS, extra=True)
    log.warnings.clear()
    if table is None:
        raise RlvrambenchError(str(log))
    ignored = [name for name in table.columns if name not in _COLUMNS]
    for name in ignored:
        # Dropping a misspelt setting would merge runs that differ in it.
        if near := nearest(name, [other for other in CONFIG_KINDS if other not in table.columns], cutoff=0.85):
            log.add("unknown_column", None, f"{quote(name)} is not a setting. Did you mean {near}?")
        del table.columns[name]
    for name in dict.fromkeys([held, CAPACITY, "oom"]):
        require_filled(table, name)
    runs = typed_frame(table, _COLUMNS)
    default_limit = runs[CAPACITY] - DEFAULT_MARGIN_MIB
    runs[MARGIN_LIMIT] = runs[MARGIN_LIMIT].fillna(default_limit) if MARGIN_LIMIT in runs else default_limit
    _check_sizes(table, runs)
    if not table.lines and not log.counts:
        log.add("empty_file", None, "there are no runs under the header")
    if log.counts:
        raise RlvrambenchError(str(log))
    for name in (name for name in runs.columns if _COLUMNS[name] is None):
        commonest_last = reversed(Counter(sorted(runs[name])).most_common())
        spellings = {text.casefold(): text for text, _ in commonest_last} | dict.fromkeys(BLANKS, "")
        if name == "model_id":
            spellings |= {model.casefold(): model for model in known_models()}
        runs[name] = [spellings[text.casefold()] for text in runs[name]]
    return runs, ignored


def _check_sizes(table: Table, runs: pd.DataFrame) -> None:
    peak, capacity, limit = (runs[name].to_numpy(dtype=float) for name in ("peak_mib", CAPACITY, MARGIN_LIMIT))
    completed = runs["oom"].to_numpy(dtype=float, na_value=np.nan) == 0
    blank = np.array([is_blank(cell) for cell in table.columns["peak_mib"]], dtype=bool)

    def report(code: str, column: str, faulty: Bools, why: str) -> None:
        cells, rows = table.columns.get(column, []), np.flatnonzero(faulty).tolist()
        table.log.add_rows(code, rows, cells, table.lines, lambda row: f"{column} {quote(cells[row])} {why}")

    tiny = capacity <= DEFAULT_MARGIN_MIB
    report("empty_cell", "peak_mib", completed & blank, "has no value, but the run completed")
    report("bad_number", CAPACITY, tiny, "is too small for a GPU; give MiB, not GiB")
    report(
        "bad_number",
        "peak_mib",
        completed & (peak < capacity / 200),
        "is too small for a run; give MiB, not GiB",
    )
    report(
        "bad_number",
        "peak_mib",
        completed & ~tiny & (peak > capacity),
        "is above the capacity, but oom is false",
    )
    report("bad_number", MARGIN_LIMIT, ~tiny & (limit > capacity), "is above the capacity")
    if MARGIN_LIMIT in table.columns:
        given = np.array([not is_blank(cell) for cell in table.columns[MARGIN_LIMIT]], dtype=bool)
        report("bad_number", MARGIN_LIMIT, given & (limit < capacity / 4), "should be the highest usable peak, in MiB")


def _id(kind: str, *content: Any) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}"


def _plain(value: Any) -> str | float | None:
    return None if pd.isna(value) else value.casefold() if isinstance(value, str) else float(value)


def _group(runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One row per configuration, labelled by its worst run."""
    names = [name for name in CONFIG_KINDS if name in runs]
    groups = runs.assign(completed_peak=runs["peak_mib"].mask(runs["oom"])).groupby(names, dropna=False)
    if groups.ngroups > MAX_CONFIGURATIONS:
        raise RlvrambenchError(f"{groups.ngroups:,} configurations are past the limit of {MAX_CONFIGURATIONS:,}")
    table = groups.agg(runs=("oom", "size"), failures=("oom", "sum"), peak=("completed_peak", "max")).reset_index()
    table[KEY] = [
        _id("cfg", {name: _plain(value) for name, value in row.items() if _plain(value) not in (None, "")})
        for row in table[names].to_dict("records")
    ]
    table = table.sort_values(KEY, ignore_index=True)
    states = np.select([table["failures"] > 0, table["peak"] > table[MARGIN_LIMIT]], [FAILURE, ABOVE], WITHIN)
    outcomes = {
        KEY: table[KEY],
        "observed_state": decode(states),
        "eligible_processes": table["runs"],
        "completed_eligible_processes": table["runs"] - table["failures"],
        "memory_failure_processes": table["failures"],
        MEASURED_PEAK: table["peak"],
    }
    return table[[KEY, *names]], pd.DataFrame(outcomes)


def _make_tasks(configurations: pd.DataFrame, held: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One task per held-out value; its sources are all the other configurations."""
    codes, values = pd.factorize(configurations[held])
    if not 2 <= len(values) <= MAX_TASKS:
        raise RlvrambenchError(f"{held} has {plural(len(values), 'value')}; holding out takes 2 to {MAX_TASKS}")
    ids, likeness = configurations[KEY].tolist(), _likeness(configurations)
    queries, sources = [], []
    for code, value in enumerate(values):
        task, others = _id("task", held, _plain(value)), np.flatnonzero(codes != code)
        sources += [(task, ids[row]) for row in others]
        for row in np.flatnonzero(codes == code).tolist():
            source = ids[_most_like(row, others, likeness)]
            queries.append((_id("query", task, ids[row]), task, f"{held}_transfer", source, ids[row]))
    return (
        pd.DataFrame(sorted(queries), columns=["query_id", "task_id", "track", SOURCE, TARGET]),
        pd.DataFrame(sorted(sources), columns=["task_id", KEY]),
    )


def _likeness(configurations: pd.DataFrame) -> list[Any]:
    if "model_id" in configurations:
        sizes = {name: shape["parameters"] for name, shape in known_models().items()}
        configurations = configurations.assign(parameters=configurations["model_id"].map(sizes))
    return [
        pd.factorize(configurations[name])[0]
        if name == "workload_id"
        else configurations[name].to_numpy(dtype=float, na_value=-1)
        for name in (*LIKENESS, "parameters")
        if name in configurations
    ]


def _most_like(row: int, candidates: Ints, likeness: list[Any]) -> int:
    for values in likeness:
        gaps = np.abs(values[candidates] - values[row]).round(9)
        gaps = gaps > 0 if values.dtype.kind == "i" else gaps  # names are only equal or not
        candidates = candidates[gaps == gaps.min()]
    return int(candidates[0])
