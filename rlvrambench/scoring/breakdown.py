"""A score taken apart: query by query, and by the values of some columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlvrambench.errors import RlvrambenchError
from rlvrambench.scoring.sample import Subset
from rlvrambench.states import decode
from rlvrambench.suite.columns import CONFIG_KINDS, MEASURED_PEAK, OBSERVED, QUERY_ID, SOURCE
from rlvrambench.suite.suite import setting_ids
from rlvrambench.text import did_you_mean, listing, quote, squash

_MAX_GROUPS = 1000
_PLAIN_NUMBER = re.compile(r"(-?(0|[1-9]\d{0,14})(\.\d+)?(e[+-]?\d+)?|nan)?")


def details_of(subsets: Sequence[Subset], *, name_suites: bool, every_column: bool = False) -> pd.DataFrame:
    """Every query, right or wrong, with its target's configuration and peak and its matched source's outcome.

    With `every_column`, a configuration has its suite's own columns too.
    """
    return pd.concat([_details(subset, name_suites, every_column) for subset in subsets], ignore_index=True)


def _details(subset: Subset, name_suite: bool, every_column: bool) -> pd.DataFrame:
    suite, rows, sample = subset.suite, subset.rows, subset.sample()
    answers = subset.submission.to_frame()  # it has only the rows in scope
    answers.insert(2, OBSERVED, decode(sample.observed))
    answers.insert(3, "correct", sample.observed == sample.predicted)
    answers[MEASURED_PEAK] = sample.measured_peak
    if sample.peak_errors is not None:
        answers["peak_residual_mib"] = sample.peak_errors
    shown_columns = [name for name in CONFIG_KINDS if name in suite.configurations]
    configurations = suite.configurations if every_column else suite.configurations[shown_columns]
    sides = [
        answers,
        suite.queries.drop(columns=[QUERY_ID, SOURCE]).iloc[rows],
        configurations.iloc[suite.target[rows]],
        suite.queries[[SOURCE]].iloc[rows],
        suite.outcomes[[OBSERVED, MEASURED_PEAK]].reindex(suite.matched[rows]).add_prefix("source_"),
    ]
    table = pd.concat([side.reset_index(drop=True) for side in sides], axis=1)
    table = table.loc[:, ~table.columns.duplicated(keep="last")].assign(setting_id=setting_ids(suite)[rows])

    last = {"suite": suite.name} if name_suite else {}
    own: dict[str, Any] = {}
    for name, cells in subset.submission.others.items():
        free_name = name
        while free_name in table or free_name in own or free_name in last:
            free_name = f"submitted_{free_name}"
        own[free_name] = _typed(cells[rows])
    return table.join(pd.DataFrame(own, index=table.index)).assign(**last)


def _typed(cells: NDArray[Any]) -> NDArray[Any]:
    """A column of plain numbers as numbers. Any other stays as typed, as must codes like 007, or 1.1 beside 1.10."""
    if cells.dtype != object:
        return cells
    distinct = set(cells)
    is_numbers = all(_PLAIN_NUMBER.fullmatch(cell) for cell in distinct)
    is_versions = any("." in cell and f"{cell}0" in distinct for cell in distinct)
    return np.asarray(pd.to_numeric(cells, errors="coerce")) if is_numbers and not is_versions else cells


def find_columns(details: pd.DataFrame, typed: str | Sequence[str]) -> list[str]:
    """The names of some of its columns, however they were cased or spaced."""
    by_key = {squash(name): name for name in reversed(details.columns)}
    found = []
    for name in [typed] if isinstance(typed, str) else typed:
        if name not in details and squash(name) not in by_key:
            choices = listing(details.columns, limit=100) + did_you_mean(name, details.columns)
            raise RlvrambenchError(f"unknown column {quote(name)}; choose from {choices}")
        found.append(name if name in details else by_key[squash(name)])
    if not found:
        raise RlvrambenchError("name at least one column to group by")
    return list(dict.fromkeys(found))


def split_by(subsets: Sequence[Subset], columns: pd.DataFrame) -> dict[tuple[Any, ...], list[Subset]]:
    """The queries that share each row of values, in order of value. A blank is None, and comes last."""
    codes, values = [], []
    for name, cells in columns.items():
        is_configuration = any(name in subset.suite.configurations for subset in subsets)
        its_codes, its_values = pd.factorize(_comparable(cells, ignore_case=is_configuration), sort=True)
        codes.append(np.where(its_codes < 0, len(its_values), its_codes))
        values.append([*its_values.tolist(), None])
    combinations, group = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    if len(combinations) > _MAX_GROUPS:
        too_many = f"{len(combinations):,} groups, past the limit of {_MAX_GROUPS:,}"
        raise RlvrambenchError(f"{listing(columns.columns)} would make {too_many}")

    ends = np.cumsum([len(subset.rows) for subset in subsets])
    numbered = list(zip(subsets, np.split(group.ravel(), ends[:-1]), strict=True))
    groups = {}
    for number, combination in enumerate(combinations):
        key = tuple(its_values[code] for its_values, code in zip(values, combination, strict=True))
        chosen = [replace(subset, rows=subset.rows[its == number]) for subset, its in numbered]
        groups[key] = [subset for subset in chosen if len(subset.rows)]
    return groups


def _comparable(cells: pd.Series, ignore_case: bool) -> pd.Series:
    """Numbers, or else text with blanks as missing. In a configuration, text in another case is the same value."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype(object).map(_value_text)
    if ignore_case:
        text = text.groupby(text.str.casefold()).transform("min")
    return text.mask(text == "")


def group_names(keys: Iterable[Any], blank: str = "") -> list[str]:
    """Each group's value as text, or its values with commas between them."""
    names = [", ".join(_value_text(value) or blank for value in (k if isinstance(k, tuple) else [k])) for k in keys]
    for name, count in Counter(names).items():
        if count > 1:
            raise RlvrambenchError(f"two groups would both be called {quote(name)}; group by one column at a time")
    return names


def _value_text(value: Any) -> str:
    """2 and not 2.0, and nothing for a blank."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if pd.isna(value) else str(value)
