"""The tables of an imported suite: runs become labelled configurations, and those become tasks."""

import functools
import hashlib
import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.lab.importing.columns import MEASUREMENTS, keys_worth_keeping, looks_measured, shared_values
from rlvrambench.lab.importing.runs import NEEDED_BY_MOST, LabRuns, as_text
from rlvrambench.lab.verl import keys
from rlvrambench.problems import announce
from rlvrambench.states import ABOVE, FAILURE, WITHIN, Floats, Ints, decode
from rlvrambench.suite.columns import (
    CAPACITY,
    CONFIG_KINDS,
    DEFAULTS,
    FURTHER,
    IDENTIFYING,
    KEY,
    LIKENESS,
    LORA,
    MARGIN_LIMIT,
    MEASURED_PEAK,
    OBSERVED,
    OUTCOMES,
    QUERY_ID,
    SOURCE,
    TARGET,
    VARIANT,
    VERL_KEYS,
    with_defaults,
)
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.models import Shape, by_name, measured_models
from rlvrambench.text import listing, plural

_MAX_CONFIGURATIONS = 20_000
_MAX_TASKS = 100
_FROM_BUNDLED = "bundled_to_lab"  # the track without a held-out column

_MOST_NAMED = 20
_SIZE = "parameters"
# Two tables of the same runs may differ in these.
_FREELY_NAMED = (KEY, "model_family", "workload_id", "accelerator", MARGIN_LIMIT, VARIANT, VERL_KEYS)
# A lab's run can differ from the bundled ones in what matters most, so that comes first.
_LIKENESS_TO_BUNDLED = ("adaptation", "algorithm", CAPACITY, _SIZE, *LIKENESS, "max_model_len", "total_training_steps")


def group_runs(runs: LabRuns, hold_out: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merge runs that were launched alike, labelled by the worst: configurations.csv and outcomes.csv."""
    frame = _with_variants(runs, hold_out)
    group = _group_numbers(frame)
    first_runs = np.unique(group, return_index=True)[1]
    if len(first_runs) > _MAX_CONFIGURATIONS:
        raise RlvrambenchError(f"{len(first_runs):,} configurations are past the limit of {_MAX_CONFIGURATIONS:,}")
    states = np.select([runs.failed, runs.peaks > frame[MARGIN_LIMIT].to_numpy()], [FAILURE, ABOVE], WITHIN)
    _name_differences(runs, group, states)

    configurations = frame.iloc[first_runs][[name for name in CONFIG_KINDS if name in frame]].reset_index(drop=True)
    identifying = configurations[[name for name in IDENTIFYING if name in frame]].to_dict("records")
    prefix = "cfg" if hold_out else "lab"  # beside bundled configurations, no id may be one of theirs
    ids = [_make_id(prefix, _stated(cells)) for cells in identifying]
    configurations.insert(0, KEY, ids)
    if any(kept := _kept_keys_cells(runs, first_runs)):
        configurations[VERL_KEYS] = kept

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
    return _in_order_of_id(configurations), _in_order_of_id(pd.DataFrame(outcomes).join(_measurements(runs, group)))


def _kept_keys_cells(runs: LabRuns, rows: Ints) -> list[str]:
    """The cells of VERL_KEYS for some of the runs."""

    @functools.cache  # most runs share all their other keys
    def cell(algorithm: str, *texts: str) -> str:
        values = shared_values(dict(zip(runs.other_keys, texts, strict=True)))
        kept = keys_worth_keeping(values, has_critic=bool(values.get(keys.CRITIC, algorithm == "PPO")))
        whole = {key: int(value) for key, value in kept.items() if isinstance(value, float) and value.is_integer()}
        return json.dumps(kept | whole) if kept else ""

    algorithms = list(runs.configurations.get("algorithm", [""] * len(runs.failed)))
    return [cell(algorithms[row], *(texts[row] for texts in runs.other_keys.values())) for row in rows.tolist()]


def _measurements(runs: LabRuns, group: Ints) -> pd.DataFrame:
    """By group, those of the run that set the label: the failure with the shortest sequences, or the highest peak."""
    table = runs.measurements.assign(group=group, descending_peak=-runs.peaks)
    # A failed run has no peak, so it sorts first. The other columns settle ties, whatever the order of the runs.
    worst_first = table.sort_values(["descending_peak", *runs.measurements.columns], na_position="first")
    return worst_first.drop_duplicates("group").set_index("group")[runs.measurements.columns]


def _in_order_of_id(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values(KEY, ignore_index=True)


def _group_numbers(frame: pd.DataFrame) -> Ints:
    names = [name for name in IDENTIFYING if name in frame]
    return np.asarray(frame.groupby(names, dropna=False, sort=False).ngroup(), dtype=np.int64)


def _differs_within(group: Ints, texts: list[str]) -> bool:
    """Whether two runs of one group have different texts."""
    return len(set(zip(group.tolist(), texts, strict=True))) > len(set(group.tolist()))


def _with_variants(runs: LabRuns, hold_out: str | None) -> pd.DataFrame:
    """The runs' columns, with a VARIANT that spells out whatever else is needed to tell any two of them apart."""
    frame = runs.configurations
    further = {name: [as_text(value) for value in frame[name].tolist()] for name in FURTHER if name in frame}
    group = _group_numbers(frame)
    distinguishing = {
        name: texts
        for name, texts in (further | runs.other_keys).items()
        if name == hold_out or _differs_within(group, texts)
    }
    if not distinguishing:
        return frame
    words = [[text and f"{name}={text}" for text in texts] for name, texts in distinguishing.items()]
    own = frame[VARIANT].tolist() if VARIANT in frame else [""] * len(frame)
    return frame.assign(**{VARIANT: [" ".join(filter(None, parts)) for parts in zip(own, *words, strict=True)]})


def _name_differences(runs: LabRuns, group: Ints, states: Ints) -> None:
    """Where merged runs ended differently, a column that was left out may be why."""
    rows = np.flatnonzero(pd.Series(states).groupby(group).transform("nunique") > 1)
    if not len(rows):
        return
    disputed = runs.table.select(rows.tolist())
    differing = [header for header in runs.headers.left_out if _differs_within(group[rows], disputed.cells(header))]

    def least_like_a_choice(header: str) -> tuple[bool, int]:
        """A choice has few values. A run's name or a metric has a new one each time."""
        return looks_measured(header), len(set(runs.table.columns[header]))

    count = plural(len(set(group[rows].tolist())), "configuration")
    places = listing(map(disputed.log.place, disputed.lines))
    text = f"{count} had runs that ended differently ({places}); the worst counts"
    if differing:
        names = listing(sorted(differing, key=least_like_a_choice), _MOST_NAMED)
        text += f". They also differ in {names}. If one of those bears on memory, add --column {VARIANT}=NAME"
    announce(text)


def _make_id(kind: str, *content: Any) -> str:
    """An id such as 'task-0a1b...': a hash of what it stands for, so that the order of the runs changes none."""
    return f"{kind}-{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}"


def _plain(value: Any) -> str | float | None:
    """A cell as an id takes it: text in one case, a float, or None if it is missing."""
    if pd.isna(value):
        return None
    return value.casefold() if isinstance(value, str) else float(value)


def _stated(cells: Mapping[Any, Any]) -> dict[Hashable, Any]:
    """A row's plain values. A blank cell counts as an absent column."""
    return {name: value for name, cell in cells.items() if (value := _plain(cell)) not in (None, "")}


def add_bundled_runs(configurations: pd.DataFrame, outcomes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put every bundled configuration, once, under a lab's."""
    bundled, bundled_outcomes = _bundled_runs()
    return (
        _stack([_with_names(configurations, bundled), bundled], [*CONFIG_KINDS, VERL_KEYS]),
        _stack([outcomes, bundled_outcomes], [name for name in (*OUTCOMES, *MEASUREMENTS) if name in outcomes]),
    )


@functools.cache
def _bundled_runs() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The configurations of all the bundled suites, and their outcomes in the same order."""
    suites = [resolve(name) for name in BUNDLED]
    return (
        _stack([suite.configurations for suite in suites], list(CONFIG_KINDS)),
        _stack([suite.outcomes for suite in suites], list(OUTCOMES)),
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


class _Matcher:
    """Finds a target's most similar source, by comparing the given columns in their order."""

    def __init__(self, configurations: pd.DataFrame, columns: Sequence[str]) -> None:
        self._columns: list[tuple[Floats, bool]] = []
        for name in (name for name in columns if name in configurations):
            column = configurations[name]
            is_text = not pd.api.types.is_numeric_dtype(column)
            values = pd.factorize(column)[0] if is_text else column.to_numpy(dtype=float, na_value=-1)
            self._columns.append((np.asarray(values, dtype=np.float64), is_text))

    def most_similar(self, row: int, candidates: Ints) -> int:
        """Keep the candidates that are nearest to `row` in each column in turn, and return the first that is left."""
        for values, is_text in self._columns:
            gaps = np.abs(values[candidates] - values[row]).round(9)
            if is_text:  # names are only equal or not
                gaps = np.sign(gaps)
            candidates = candidates[gaps == gaps.min()]
        return int(candidates[0])


def announce_variants(runs: LabRuns) -> None:
    """Warn of the keys that alone keep some runs apart."""
    group = _group_numbers(runs.configurations)
    if names := [name for name, texts in runs.other_keys.items() if _differs_within(group, texts)]:
        announce(
            f"runs that differ only in {listing(names)} were kept apart, under {VARIANT}. "
            "Built-in predictors cannot tell them apart"
        )


def announce_repeats(configurations: pd.DataFrame, outcomes: pd.DataFrame) -> None:
    """Warn of a lab's configurations that are bundled too, since their labels are public."""
    rows = zip(configurations.to_dict("records"), outcomes[MEASURED_PEAK], strict=True)
    if repeats := [cells[KEY] for cells, peak in rows if _is_repeat(_stated(cells), peak)]:
        announce(
            f"the bundled suites already hold {len(repeats):,} of your {plural(len(outcomes), 'configuration')} "
            f"({listing(repeats, 3)}). Their labels are public, so a score on such repeats is not blind"
        )


def _is_repeat(stated: dict[Hashable, Any], peak: float) -> bool:
    """A repeat has a bundled run's values; and its peak too, if they are few or name another workload."""
    if model := by_name(stated.get("model_id", "")):
        stated["model_id"] = model.id.casefold()
    values = {name: value for name, value in stated.items() if name not in _FREELY_NAMED}.items()
    has_main_columns = stated.keys() >= set(NEEDED_BY_MOST)
    for bundled, bundled_peak in _bundled_values():
        if values <= bundled.items():
            same_workload = stated.get("workload_id") in (None, bundled.get("workload_id"))
            if (has_main_columns and same_workload) or abs(peak - bundled_peak) < 1:
                return True
    return False


@functools.cache
def _bundled_values() -> list[tuple[dict[Hashable, Any], float]]:
    """Each bundled configuration's values, with those that its table leaves to the defaults, and its peak."""
    configurations, outcomes = _bundled_runs()
    defaults = _stated({**DEFAULTS, "model_dtype": "fp32"})
    rows = zip(with_defaults(configurations).to_dict("records"), outcomes[MEASURED_PEAK].astype(float), strict=True)
    return [(defaults | _stated(cells), peak) for cells, peak in rows]


def hold_out_tasks(configurations: pd.DataFrame, held: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make one task for each value of a column. Its sources are all the other configurations."""
    codes, values = pd.factorize(configurations[held])
    if not 2 <= len(values) <= _MAX_TASKS:
        raise RlvrambenchError(
            f"{held} has {plural(len(values), 'value')}; holding out takes 2 to {_MAX_TASKS}. "
            "Without --hold-out, the bundled runs are the sources"
        )
    # Matched sources are part of the fingerprint, so they must not move when a model joins the bundled table.
    matcher = _Matcher(_with_sizes(configurations, measured_models()), (*LIKENESS, _SIZE))
    is_target = {_make_id("task", held, _plain(value)): codes == code for code, value in enumerate(values)}
    targets = {task: np.flatnonzero(marks) for task, marks in is_target.items()}
    return _queries_and_sources(configurations[KEY].tolist(), targets, f"{held}_transfer", matcher)


def task_from_bundled(
    configurations: pd.DataFrame, lab_count: int, shapes: Mapping[str, Shape]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make one task, whose targets are a lab's configurations and whose sources are the bundled ones."""
    matcher = _Matcher(
        _with_sizes(with_defaults(configurations), {**measured_models(), **shapes}), _LIKENESS_TO_BUNDLED
    )
    targets = {_make_id("task", _FROM_BUNDLED): np.arange(lab_count)}
    return _queries_and_sources(configurations[KEY].tolist(), targets, _FROM_BUNDLED, matcher)


def _with_sizes(configurations: pd.DataFrame, shapes: Mapping[str, Shape]) -> pd.DataFrame:
    if "model_id" not in configurations:
        return configurations
    sizes = [shapes[model][_SIZE] if model in shapes else np.nan for model in configurations["model_id"]]
    return configurations.assign(**{_SIZE: sizes})


def _queries_and_sources(
    ids: list[str], targets: Mapping[str, Ints], track: str, matcher: _Matcher
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From each task's targets, as rows of the configurations. Every other row is a source of that task."""
    queries, sources = [], []
    for task, rows in targets.items():
        others = np.setdiff1d(np.arange(len(ids)), rows)
        sources += [(task, ids[row]) for row in others.tolist()]
        for row in rows.tolist():
            matched = ids[matcher.most_similar(row, others)]
            queries.append((_make_id("query", task, ids[row]), task, track, matched, ids[row]))
    return (
        pd.DataFrame(sorted(queries), columns=[QUERY_ID, "task_id", "track", SOURCE, TARGET]),
        pd.DataFrame(sorted(sources), columns=["task_id", KEY]),
    )
