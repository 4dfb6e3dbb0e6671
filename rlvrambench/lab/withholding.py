"""A copy of a suite for a blind test: all that its predictors may see, and nothing of its targets' outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.folders import check_ours
from rlvrambench.files.reading import DATA, read_text
from rlvrambench.files.table import Ids
from rlvrambench.files.writing import spreadsheet_text
from rlvrambench.lab.importing.models import told_apart
from rlvrambench.lab.importing.repeats import are_repeats
from rlvrambench.lab.importing.runs import RELEASE, VARIANT_WORD, as_text, kept_keys, keys_cell
from rlvrambench.lab.importing.tasks import bundled_tables
from rlvrambench.lab.verl.privacy import model_name, shareable
from rlvrambench.lab.verl.releases import RELEASES
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.problems import announce
from rlvrambench.states import Ints
from rlvrambench.suite.columns import CONFIG_KINDS, KEY, MEASURED_PEAK, OUTCOMES, VARIANT, VERL_KEYS, typed_frame
from rlvrambench.suite.folder import ALL, LABELS_WITHHELD, open_folder, read_manifest, write_suite
from rlvrambench.suite.loading import build_manifest
from rlvrambench.suite.models import COLUMNS as SHAPE_COLUMNS
from rlvrambench.suite.models import LONGEST, by_name
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import HINTS, hidden_from_targets
from rlvrambench.text import listing, plural, printable

_OUR_COLUMNS = (KEY, *CONFIG_KINDS, VERL_KEYS, *SHAPE_COLUMNS)
_NOTES = {"provenance": "Written by rlvrambench withhold.", LABELS_WITHHELD: True}
_README = """# A blind test for rlvrambench

The labels of this suite's targets are withheld: `outcomes.csv` has only its sources. From this folder's parent, with
its name in place of FOLDER:

```sh
rlvrambench predict my_model.py:predict --data FOLDER --output predictions.csv
rlvrambench validate predictions.csv --data FOLDER
```

Then send `predictions.csv` to whoever gave you this folder. Only they can score it.
"""
_CREDIT = """
Some or all of the configurations and measurements here are RLVRAMBench's, by Ondřej Kobza and Jan Šedivý, under
this notice:

"""


@dataclass(frozen=True)
class _Selection:
    """The tasks of a track: their queries, and their targets and sources as rows of the suite's configurations."""

    queries: Ints
    tasks: list[str]
    targets: Ints
    sources: Ints

    @property
    def leaked(self) -> Ints:
        """The targets whose outcomes are given to another task."""
        return np.intersect1d(self.targets, self.sources)


def withhold(suite: Suite, track: str, output: Path) -> int:
    """Write the copy of a track, or of ALL, and count the targets that repeat a run whose label is given or public.

    No word of the suite's own manifest or README goes into it.
    """
    suite.require_labels()
    chosen = _select(suite, track)
    _check_no_leak(suite, track, chosen)
    is_copy = output.is_dir() and read_manifest(output).get(LABELS_WITHHELD) is True
    check_ours(output.iterdir() if output.is_dir() else [output], lambda _: is_copy, "withhold")
    tables = _tables(suite, chosen)
    texts = {name: spreadsheet_text(table) for name, table in tables.items()}
    manifest, public = build_manifest(output, _NOTES, texts), pd.merge(*bundled_tables())
    if not (output / "README.md").exists():  # once written, it is the owner's to edit
        has_public_runs = tables["configurations.csv"][KEY].isin(public[KEY]).any()
        texts["README.md"] = _README + (_CREDIT + read_text(DATA / "LICENSE") if has_public_runs else "")
    write_suite(output, manifest, texts)

    runs = suite.configurations.filter([KEY, *CONFIG_KINDS]).join(suite.outcomes[MEASURED_PEAK])
    targets, sources = runs.iloc[chosen.targets], runs.iloc[chosen.sources]
    repeats = targets[KEY][
        targets[KEY].isin(public[KEY]) | are_repeats(targets, public) | are_repeats(targets, sources)
    ]
    if len(repeats):
        announce(
            f"{len(repeats):,} of {plural(len(targets), 'target')} repeat a bundled run or a source "
            f"({listing(repeats, 3)}). Their labels can be copied, so a score on them is not blind"
        )
    if own := [name for name in tables["configurations.csv"].columns if name not in _OUR_COLUMNS]:
        announce(f"check that none of these columns, which the copy keeps, tells how a run ended: {listing(own)}")
    return len(repeats)


def _select(suite: Suite, track: str) -> _Selection:
    queries = suite.query_set.rows(track)
    tasks = sorted(set(suite.queries["task_id"].iloc[queries]))
    sources = np.concatenate([suite.sources_of(task) for task in tasks])
    return _Selection(queries, tasks, np.unique(suite.target[queries]), np.unique(sources))


def _check_no_leak(suite: Suite, track: str, chosen: _Selection) -> None:
    if not len(chosen.leaked):
        return
    safe = [name for name in suite.query_set.by_track if not len(_select(suite, name).leaked)]
    way_out = f"These tracks can be withheld, one at a time, with --track: {listing(safe)}"
    if not safe:
        way_out = "No track of it can be withheld. Runs that are imported without --hold-out can be"
    what = printable(suite.name if track == ALL else f"{suite.name}/{track}")
    raise RlvrambenchError(
        f"a copy of {what} would give its labels away: {len(chosen.leaked):,} of its "
        f"{plural(len(chosen.targets), 'target')} are sources of other tasks. {way_out}"
    )


def _tables(suite: Suite, chosen: _Selection) -> dict[str, pd.DataFrame]:
    """Every table is written, if only as a header, so that none of an earlier copy is left."""
    ids = suite.configurations[KEY].to_numpy()
    hidden = hidden_from_targets(suite.configurations.columns, suite.outcomes.columns)
    used = np.union1d(chosen.targets, chosen.sources)
    configurations, shapes = _shared(suite.configurations.iloc[used].drop(columns=hidden), suite)
    return {
        "queries.csv": suite.queries.iloc[chosen.queries],
        "configurations.csv": configurations,
        "outcomes.csv": _outcomes_of(suite, ids[chosen.sources].tolist()),
        "sources.csv": suite.sources[suite.sources["task_id"].isin(chosen.tasks)].sort_values(["task_id", KEY]),
        "architectures.csv": pd.DataFrame(shapes, columns=["model_id", *SHAPE_COLUMNS, LONGEST]),
    }


def _shared(configurations: pd.DataFrame, suite: Suite) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """The configurations and their own models' shapes, with only such text as may leave a lab.

    A suite that was written by hand, or imported before 0.4.0, may hold paths and secrets.
    """
    paths = sorted(set(configurations.get("model_id", [])) - {""})
    models = [by_name(path, suite.architectures) for path in paths]
    names = dict(zip(paths, told_apart(list(map(model_name, paths)), models), strict=True))
    filters: dict[str, Callable[[str], str]] = {
        "model_id": lambda path: names.get(path, path),
        "model_family": lambda family: names.get(family, family),
        VARIANT: _shared_variant,
        VERL_KEYS: _shared_keys,
    }
    shared = {name: configurations[name].map(filter_) for name, filter_ in filters.items() if name in configurations}
    shapes = {
        names[path]: {"model_id": names[path], **suite.architectures[model.id]}
        for path, model in zip(paths, models, strict=True)
        if model and model.id in suite.architectures
    }
    return configurations.assign(**shared), list(shapes.values())


def _shared_variant(variant: str) -> str:
    """A lab's own words come first, and stay. From the first of VERL's keys on, all is an import's."""
    start = next((word.start() for word in VARIANT_WORD.finditer(variant) if "." in word[1]), len(variant))
    values = {key: plain_value(text) for key, text in VARIANT_WORD.findall(variant[start:]) if "." in key}
    words = [f"{key}={as_text(value)}" for key, value in shareable(values).items()]
    return " ".join([variant[:start].strip(), *words]).strip()


def _shared_keys(cell: object) -> str:
    values = kept_keys({VERL_KEYS: cell})
    return keys_cell(shareable(values) | ({RELEASE: values[RELEASE]} if values.get(RELEASE) in RELEASES else {}))


def _outcomes_of(suite: Suite, sources: list[str]) -> pd.DataFrame:
    """They are typed anew from their own cells. Else a target's blank cell would show, in a column of 3.0 for 3."""
    table = open_folder(suite.folder).table("outcomes.csv", [KEY], OUTCOMES)
    rows = Ids(table.cells(KEY)).find(sources).tolist()
    return typed_frame(table.select(rows), OUTCOMES).drop(columns=list(HINTS), errors="ignore")
