"""A copy of a suite for a blind test: all that its predictors may see, and nothing of its targets' outcomes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import DATA, read_text, shown
from rlvrambench.files.table import Ids
from rlvrambench.files.writing import csv_text, write_files
from rlvrambench.problems import announce
from rlvrambench.states import Ints
from rlvrambench.suite.columns import CONFIG_KINDS, KEY, OUTCOMES, VERL_KEYS, typed_frame
from rlvrambench.suite.folder import ALL, BUNDLED, LABELS_WITHHELD, MANIFEST, open_table, read_manifest
from rlvrambench.suite.loading import manifest_of, resolve
from rlvrambench.suite.models import COLUMNS as SHAPE_COLUMNS
from rlvrambench.suite.models import LONGEST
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


def withhold(suite: Suite, track: str, output: Path) -> None:
    """Write the copy of a track, or of ALL. No word of the suite's own manifest or README goes into it."""
    suite.require_labels()
    chosen = _select(suite, track)
    _check_no_leak(suite, track, chosen)
    _check_output(output)
    tables = _tables(suite, chosen)
    texts = {name: csv_text(table) for name, table in tables.items()}
    texts[MANIFEST] = manifest_of(texts, _NOTES)
    public = {id_ for name in BUNDLED for id_ in resolve(name).configurations[KEY]}
    if not (output / "README.md").exists():  # once written, it is the owner's to edit
        has_public_runs = not public.isdisjoint(tables["configurations.csv"][KEY])
        texts["README.md"] = _README + (_CREDIT + read_text(DATA / "LICENSE") if has_public_runs else "")
    write_files({output / name: text for name, text in texts.items()}, make_folders=True)

    if known := public.intersection(suite.configurations[KEY].iloc[chosen.targets]):
        announce(f"{plural(len(known), 'target is', 'targets are')} in the bundled suites, whose labels are public")
    if own := [name for name in tables["configurations.csv"].columns if name not in _OUR_COLUMNS]:
        announce(f"check that none of these columns, which the copy keeps, tells how a run ended: {listing(own)}")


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


def _check_output(output: Path) -> None:
    is_free = not output.exists() or (output.is_dir() and not any(output.iterdir()))
    if not is_free and not (output.is_dir() and read_manifest(output).get(LABELS_WITHHELD) is True):
        raise RlvrambenchError(f"{shown(output)} exists, and is no earlier withheld copy; choose a new folder")


def _tables(suite: Suite, chosen: _Selection) -> dict[str, pd.DataFrame]:
    """Every table is written, if only as a header, so that none of an earlier copy is left."""
    ids = suite.configurations[KEY].to_numpy()
    hidden = hidden_from_targets(suite.configurations.columns, suite.outcomes.columns)
    used = np.union1d(chosen.targets, chosen.sources)
    extra_sources = [(task, ids[row]) for task in chosen.tasks for row in suite.extra_sources.get(task, ())]
    shapes = [{"model_id": model, **shape} for model, shape in sorted(suite.architectures.items())]
    return {
        "queries.csv": suite.queries.iloc[chosen.queries],
        "configurations.csv": suite.configurations.iloc[used].drop(columns=hidden),
        "outcomes.csv": _outcomes_of(suite, ids[chosen.sources].tolist()),
        "sources.csv": pd.DataFrame(extra_sources, columns=["task_id", KEY]),
        "architectures.csv": pd.DataFrame(shapes, columns=["model_id", *SHAPE_COLUMNS, LONGEST]),
    }


def _outcomes_of(suite: Suite, sources: list[str]) -> pd.DataFrame:
    """They are typed anew from their own cells. Else a target's blank cell would show, in a column of 3.0 for 3."""
    table = open_table(suite.folder, "outcomes.csv", read_manifest(suite.folder), [KEY], OUTCOMES)
    rows = Ids(table.cells(KEY)).find(sources).tolist()
    return typed_frame(table.select(rows), OUTCOMES).drop(columns=list(HINTS), errors="ignore")
