"""Each stage's memory on one GPU, as a sum of named allocations. Sizes are MiB, with one value for each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlvrambench.predictors.builtin.quantities import column
from rlvrambench.states import Floats

VISIBLE = 0.99  # of the capacity, which is what vLLM takes its share of


@dataclass(frozen=True)
class Allocation:
    """One use of memory within a stage. Those of one stage that share a name are reported as one part."""

    name: str
    size: Floats | float  # its MiB, or the amount that `term` multiplies
    term: str | None = None  # the fitted term that scales it
    follows_lengths: bool = False  # whether it depends on real sequence lengths, which no configuration gives


class Budget:
    """The allocations of every stage of some runs. A stage's total is linear in the terms.

    Wherever a method takes `terms`, they are shaped (runs, terms), in the order of `term_names`.
    """

    def __init__(self, stages: Mapping[str, Sequence[Allocation]], term_names: Sequence[str], runs: int) -> None:
        self._stages, self._term_names = stages, list(term_names)
        self.fixed = np.zeros((runs, len(stages)))  # the memory that no term scales
        self.slopes = np.zeros((runs, len(stages), len(term_names)))  # the memory that one unit of each adds
        for stage, parts in enumerate(stages.values()):
            for part in parts:
                if part.term is None:
                    self.fixed[:, stage] += part.size
                else:
                    self.slopes[:, stage, self._term_names.index(part.term)] += part.size

    def totals(self, terms: Floats) -> Floats:
        """(runs, stages): each stage's peak."""
        return np.asarray(self.fixed + np.einsum("rst,rt->rs", self.slopes, terms))

    def following_lengths(self, terms: Floats) -> Floats:
        """(runs, stages): the memory that depends on real sequence lengths."""
        sums = np.zeros_like(self.fixed)
        for stage, parts in enumerate(self._stages.values()):
            for part in parts:
                if part.follows_lengths:
                    sums[:, stage] += self._size(part, terms)
        return sums

    def itemised(self, terms: Floats) -> dict[str, dict[str, Floats]]:
        """By stage and then by name, each run's MiB. A stage's parts add up to its total."""
        items: dict[str, dict[str, Floats]] = {stage: {} for stage in self._stages}
        for stage, parts in self._stages.items():
            for part in parts:
                items[stage][part.name] = items[stage].get(part.name, 0) + self._size(part, terms)
        return items

    def _size(self, part: Allocation, terms: Floats) -> Floats:
        scale = np.ones(len(terms)) if part.term is None else terms[:, self._term_names.index(part.term)]
        return scale * part.size


def typical_tokens(cap: Floats) -> Floats:
    """A sixth of the cap, but at least 512: padding is removed, and most measured sequences ended early."""
    return np.maximum(cap / 6, np.minimum(cap, 512))


def log10_steps(runs: pd.DataFrame) -> Floats:
    """0 for a run of one step, 1 for ten, 2 for a hundred."""
    return np.log10(column(runs, "total_training_steps"))
