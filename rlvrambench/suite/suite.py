"""A suite: queries, configurations and outcomes, checked against each other and joined once."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.errors import SuiteError
from rlvrambench.files.reading import DATA, PathLike
from rlvrambench.problems import announce
from rlvrambench.states import STATES, Floats, Ints, encode
from rlvrambench.suite.columns import (
    CONFIG_KINDS,
    IDENTIFYING,
    KEY,
    MEASURED_PEAK,
    OBSERVED,
    QUERY_ID,
    SOURCE,
    TARGET,
    folded,
    setting_columns,
)
from rlvrambench.suite.folder import ALL, BUNDLED
from rlvrambench.suite.models import by_name
from rlvrambench.suite.queries import Queries, group_rows
from rlvrambench.suite.tasks import Task, hidden_from_targets, join_outcomes, known_beforehand
from rlvrambench.text import listing, printable


@dataclass(frozen=True, eq=False, repr=False)
class Suite:
    """A suite, from frames that agree with each other. `load_suite` makes one from a folder."""

    name: str  # its folder's
    folder: Path
    queries: pd.DataFrame  # sorted by id: each one's task, track, matched source and target
    configurations: pd.DataFrame  # those that a task uses, sorted by id
    outcomes: pd.DataFrame  # what was measured of them, under the same index. A withheld copy has only its sources'
    sources: pd.DataFrame  # as sources.csv: the further sources of each task
    architectures: dict[str, dict[str, Any]]  # the suite's own, by model id
    withheld: bool = False  # whether it is a copy without its targets' outcomes

    @cached_property
    def query_set(self) -> Queries:
        """The queries' ids and tracks, which is all that validation may see."""
        return Queries(self.name, self.queries[QUERY_ID].tolist(), self.queries["track"].tolist(), self.folder)

    @cached_property
    def target(self) -> Ints:
        """By query: a row of `configurations`."""
        return self._rows_of(self.queries[TARGET])

    @cached_property
    def matched(self) -> Ints:
        """Likewise for the matched source; -1 for a query without one."""
        return self._rows_of(self.queries[SOURCE])

    @cached_property
    def _further_sources(self) -> dict[str, Ints]:
        rows = self._rows_of(self.sources[KEY])
        return {task: np.unique(rows[its]) for task, its in group_rows(self.sources["task_id"].tolist()).items()}

    def _rows_of(self, ids: "pd.Series[str]") -> Ints:
        return np.asarray(pd.Index(self.configurations[KEY]).get_indexer(pd.Index(ids)), dtype=np.int64)

    def __repr__(self) -> str:
        return f"<Suite {self.name!r}: {len(self.queries)} queries, fingerprint {self.fingerprint}>"

    def tasks(self, track: str | None = None) -> Iterator[Task]:
        """The suite's tasks, exactly as a predictor is handed them.

        Args:
            track: Only this track's tasks. By default, all.

        Returns:
            An iterator of `Task`, in the order of their ids. Each has frames of its own, which the caller may change.

        Raises:
            RlvrambenchError: The suite has no such track.
        """
        return self._tasks(self.query_set.track(track))

    def _tasks(self, track: str) -> Iterator[Task]:
        configurations = known_beforehand(self.configurations, self.architectures)
        measured = join_outcomes(configurations, self.outcomes)
        hidden = hidden_from_targets(configurations.columns, self.outcomes.columns)
        self._warn_of_unseen_columns(hidden)
        asked = configurations.drop(columns=hidden)
        for task, rows in self.by_task.items():
            queries = self.queries.iloc[rows].reset_index(drop=True)
            if track in (ALL, queries["track"][0]):
                targets = asked.iloc[self.target[rows]].reset_index(drop=True)
                yield Task(
                    task_id=task,
                    track=queries["track"][0],
                    sources=measured.loc[self.sources_of(task)].reset_index(drop=True),
                    targets=pd.concat([queries[[QUERY_ID, SOURCE]], targets], axis=1),
                )

    def _warn_of_unseen_columns(self, hidden: list[str]) -> None:
        suite = printable(self.name)
        misplaced = [name for name in self.outcomes.columns if name in CONFIG_KINDS and name not in self.configurations]
        if hidden:
            announce(
                f"{suite}: targets do not show {listing(hidden)}, which outcomes.csv has too and so may be measured"
            )
        if misplaced:
            announce(
                f"{suite}: predictors do not see {listing(misplaced)} of outcomes.csv; move it to configurations.csv"
            )

    def measured_runs(self) -> pd.DataFrame:
        """Every configuration that has an outcome, with the columns of a task's sources."""
        return join_outcomes(known_beforehand(self.configurations, self.architectures), self.outcomes)

    @property
    def bundled(self) -> bool:
        """Whether the suite comes with the package."""
        return self.folder.resolve().parent == DATA.resolve() and self.name in BUNDLED

    def require_labels(self) -> None:
        """Refuse to go on with a copy that has no outcomes for its targets."""
        if self.withheld:
            raise SuiteError(
                f"the labels of {printable(self.name)} are withheld, so only its owner can score it, with the private "
                "folder that this copy was made from. Check your predictions with `validate`, and send them there"
            )

    @cached_property
    def states(self) -> Ints:
        """By configuration; -1 for one whose label is withheld."""
        return encode(self.outcomes[OBSERVED].reindex(self.configurations.index, fill_value="").tolist())

    @cached_property
    def observed(self) -> Ints:
        """By query."""
        self.require_labels()
        return self.states[self.target]

    @cached_property
    def peaks(self) -> Floats:
        """By query: the target's highest measured peak, or NaN if none of its runs completed."""
        self.require_labels()
        return self.outcomes[MEASURED_PEAK].to_numpy(dtype=np.float64)[self.target]

    @cached_property
    def source_labels(self) -> Ints | None:
        """By query: the matched source's state. None unless every query has a matched source."""
        return self.states[self.matched] if (self.matched >= 0).all() else None

    @cached_property
    def setting(self) -> Ints:
        """By query: the number of its target's setting."""
        key = setting_columns(self.configurations.columns)
        if not key:
            return self.target
        groups = folded(self.configurations[key]).groupby(key, dropna=False, sort=False)
        return np.asarray(groups.ngroup(), dtype=np.int64)[self.target]

    @cached_property
    def by_task(self) -> dict[str, Ints]:
        """Each task's queries."""
        return group_rows(self.queries["task_id"].tolist())

    def sources_of(self, task: str) -> Ints:
        """A task's sources, as sorted rows of `configurations`."""
        matched = self.matched[self.by_task[task]]
        return np.union1d(matched[matched >= 0], self._further_sources.get(task, matched[:0]))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the queries, labels, peaks, configurations and own model shapes, however they were saved."""
        digest = hashlib.sha256()
        known = [KEY, *(name for name in IDENTIFYING if name in self.configurations)]
        for frame in (self.queries, self.outcomes[[OBSERVED, MEASURED_PEAK]], self.configurations[known]):
            for name, column in frame.items():
                digest.update(f"\0{name}\0".encode())
                if pd.api.types.is_numeric_dtype(column):
                    digest.update(column.astype("float64").fillna(-1).to_numpy(dtype="<f8").tobytes())
                else:
                    digest.update("\0".join(column.tolist()).casefold().encode())
        for task, rows in sorted(self._further_sources.items()):
            digest.update(f"\0{task}\0".encode() + rows.astype("<i8").tobytes())
        if shapes := self._own_shapes():
            digest.update(json.dumps(shapes, sort_keys=True).encode())
        return digest.hexdigest()[:12]

    def _own_shapes(self) -> dict[str, dict[str, Any]]:
        """By model in use: its shapes, where architectures.csv gives others than it would have without that file."""
        if not self.architectures or "model_id" not in self.configurations:
            return {}
        shapes = {}
        for name in set(self.configurations["model_id"]):
            used, bundled = by_name(name, self.architectures), by_name(name)
            if used and (bundled is None or bundled.shape != used.shape):
                shapes[name.casefold()] = used.shape
        return shapes

    def counts(self) -> dict[str, dict[str, int]]:
        """Queries by track and observed label, or only by track where the labels are withheld."""
        if self.withheld:
            return {track: {"withheld": len(rows)} for track, rows in self.query_set.by_track.items()}
        return {
            track: dict(zip(STATES, np.bincount(self.observed[rows], minlength=3).tolist(), strict=True))
            for track, rows in self.query_set.by_track.items()
        }


SuiteLike = Suite | PathLike


def setting_ids(suite: Suite) -> NDArray[Any]:
    """By query: an id such as 'setting-1f0c2a9e4b7d', made from the values that its setting's targets share."""
    columns = setting_columns(suite.configurations.columns) or [KEY]
    _, first_query, place = np.unique(suite.setting, return_index=True, return_inverse=True)
    examples = suite.configurations[columns].iloc[suite.target[first_query]]
    return np.array([_setting_id(example) for example in examples.to_dict("records")], dtype=object)[place]


def _setting_id(configuration: dict[Any, Any]) -> str:
    plain = {
        name: value.casefold() if isinstance(value, str) else float(value)
        for name, value in configuration.items()
        if pd.notna(value)
    }
    return "setting-" + hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:12]
