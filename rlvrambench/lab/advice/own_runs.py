"""What a lab's own runs show about a launch, and no more.

A completed run *teaches* the launches that have every key of its variant: it enters their fit, and vouches for those
keys. A failure enters no fit, where it would bend the terms until something explained it. It counts against the
launches of its own recipe instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pandas as pd

from rlvrambench.lab.advice.limits import DUMMY_WEIGHTS, ESTIMATED, MAX_RATIO, MAX_SIZE_RATIO, Limits, Variant, beyond
from rlvrambench.lab.advice.sources import ACTIVE_VALUES, RUN_VARIANT, fit
from rlvrambench.lab.verl import keys
from rlvrambench.predictors.builtin.stage_model_2 import STAGES
from rlvrambench.predictors.builtin.staged.model import SAME_DEVICE, Estimate
from rlvrambench.predictors.builtin.staged.runs import KNOWN_MEAN, LIKE_DEVICE, SENDS_BASE_MODEL, Runs
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import FAILURE, WITHIN, Bools, Floats, encode
from rlvrambench.suite.columns import KEY, MEASURED_PEAK, OBSERVED
from rlvrambench.text import printable

CACHE_ROOM = 0.05  # of the capacity: a share barely above the least leaves vLLM next to no cache
SHORTFALL_FACTOR = 2  # a failure shows only the least by which the estimate fell short

_SHARE = "vllm_gpu_memory_utilization"
_TRAINER_STAGES = ("log_probs", "actor_update")


def relevant_runs(runs: pd.DataFrame, variant: Variant) -> tuple[tuple[bool, ...], tuple[bool, ...]]:
    """For each of a lab's runs: whether it teaches the launches of a variant, and whether it has their recipe."""
    completed = encode(runs[OBSERVED].tolist()) != FAILURE
    teaches = (bool(done) and its_own <= variant for done, its_own in zip(completed, runs[RUN_VARIANT], strict=True))
    return tuple(teaches), tuple(_recipe(its_own) == _recipe(variant) for its_own in runs[RUN_VARIANT])


def _recipe(variant: Variant) -> Variant:
    """A variant without the keys that the estimate follows, which only make a run lighter or heavier."""
    return frozenset(item for item in variant if item[0] not in ESTIMATED and item != DUMMY_WEIGHTS)


def unmodelled(variant: Variant) -> Variant:
    """The part of a variant whose cost the estimate does not know. Without a critic, an algorithm costs nothing."""
    return frozenset(item for item in _recipe(variant) if item[0] != keys.ALGORITHM)


@dataclass(frozen=True)
class Objection:
    """What a lab's runs have against one launch: the best label that they leave it, or an unexplained failure."""

    best_state: int = WITHIN
    reason: str = ""
    is_unexplained: bool = False


class OwnRuns:
    """The runs of a lab's that bear on some launches, of which there may be none, and the fit with them.

    Each method takes those launches, and its matrices are shaped (launches, runs).
    """

    def __init__(
        self, runs: pd.DataFrame, teaches: tuple[bool, ...], same_recipe: tuple[bool, ...], like_device_mib: float
    ) -> None:
        masks = np.array([teaches, same_recipe], dtype=bool)
        is_relevant = masks.any(axis=0)
        self.frame, self.left_out = runs[is_relevant].assign(**{LIKE_DEVICE: like_device_mib}), runs[~is_relevant]
        self._teaches, self._same_recipe = masks[:, is_relevant]
        self.fitted = fit(self.frame[self._teaches])
        self.limits = Limits(self.fitted.sources)

        self._runs, self._states = Runs(self.frame), encode(self.frame[OBSERVED].tolist())

    @cached_property
    def _estimate(self) -> Estimate:
        return self.fitted.estimate(self.frame)

    @cached_property
    def _spare_share(self) -> Floats:
        return self._runs[_SHARE] - self._estimate.least_share

    def estimate(self, launches: pd.DataFrame) -> Estimate:
        """The fit's estimate, corrected where it is known to miss."""
        return self.fitted.estimate(launches, partial(self._corrected, Runs(launches)) if self._teaches.any() else None)

    def _corrected(self, launches: Runs, stages: Floats) -> Floats:
        """A few runs hardly move a fit to hundreds, so what they measured is applied to each stage's peak directly."""
        measured = column(self.frame, MEASURED_PEAK, np.nan)
        excess = np.where(self._teaches & self._on_same_device(launches), measured - self._estimate.peak, 0)
        raised = stages + np.fmax(excess, 0).max(axis=1, keepdims=True)

        # A launch needs no more than a run that covers it, but for what longer sequences and more steps add.
        growth = np.maximum(stages[:, None] - self._lightest_stages, 0)
        bounds = np.where(self._covering(launches)[:, :, None], measured[:, None] + growth, np.inf)
        return np.asarray(np.fmin(raised, np.fmin.reduce(bounds, axis=1)))

    @cached_property
    def _lightest_stages(self) -> Floats:
        """(runs, stages). A run whose lengths were not recorded may have had very short sequences."""
        return self.fitted.estimate(self.frame.assign(**{KNOWN_MEAN: column(self.frame, KNOWN_MEAN, 1)})).stage_peaks

    def vouched_keys(self, launches: Runs) -> list[Variant]:
        """For each launch, the keys that a completed run had.

        The estimate does not say how the cost of an unmodelled key grows. So a run vouches for one only on its own
        kind of GPU, for a launch that is not much larger, and with the same critic, reward model and the like.
        """
        if not self._teaches.any():
            return [frozenset()] * len(launches.frame)
        reach = _sizes(self._runs) * [MAX_SIZE_RATIO, MAX_RATIO, MAX_RATIO, 1]
        is_in_reach = self._on_same_device(launches) & (_sizes(launches)[:, None] <= reach).all(axis=2)
        is_in_reach &= self._by_active_values(launches, _stands_for)
        variants = self.frame[RUN_VARIANT].tolist()
        taught: Variant = frozenset().union(*compress(variants, self._teaches))
        lacking = (unmodelled(taught).difference(*compress(variants, runs)) for runs in self._teaches & is_in_reach)
        return [taught - its_own for its_own in lacking]

    def objections(self, launches: Runs, estimate: Estimate) -> list[Objection]:
        """For each launch: the worst run that was no heavier, or else an unexplained failure that it is too near."""
        if self.frame.empty:
            return [Objection()] * len(launches.frame)
        had_shorter_sequences = column(self.frame, KNOWN_MEAN, 0) <= launches[KNOWN_MEAN][:, None]
        no_heavier = (_loads(self._runs) <= _loads(launches)[:, None]).all(axis=2) & had_shorter_sequences
        no_heavier &= self._runs.step_sequences <= launches.step_sequences[:, None]
        no_heavier &= self._by_active_values(launches, _may_be_no_heavier)
        had_no_smaller_gpu = launches.C[:, None] <= (1 + SAME_DEVICE) * self._runs.C
        counts = self._same_recipe & ~self._lacked_share & no_heavier & had_no_smaller_gpu
        states = np.where(counts, self._states, WITHIN)
        is_too_near = self._too_near(launches, estimate) & ~self._covering(launches).any(axis=1, keepdims=True)

        found = []
        for its_states, too_near in zip(states, is_too_near, strict=True):
            if its_states.max(initial=WITHIN) != WITHIN:
                found.append(Objection(int(its_states.max()), self._on_lighter_run(int(its_states.argmax()))))
            elif too_near.any():
                found.append(Objection(reason=self._on_near_failure(int(too_near.argmax())), is_unexplained=True))
            else:
                found.append(Objection())
        return found

    @cached_property
    def unexplained(self) -> Bools:
        """The failures that the estimate would not have foreseen."""
        share_too_small = self._lacked_share & (self._spare_share < 0)
        return np.asarray((self._states == FAILURE) & (self._foreseen.max(axis=1) <= self._runs.C) & ~share_too_small)

    @cached_property
    def _foreseen(self) -> Floats:
        """(runs, stages): each failure's peaks, as they would be estimated for a launch; 0 for the other runs."""
        failed, peaks = self._states == FAILURE, np.zeros_like(self._estimate.stage_peaks)
        if failed.any():
            peaks[failed] = self.estimate(self.frame[failed]).stage_peaks
        return peaks

    @cached_property
    def _lacked_share(self) -> Bools:
        """The failures that a higher share would cure, so that a heavier launch need not fail too."""
        at_start = self._failed_in("vllm_start") & (self._spare_share < CACHE_ROOM)
        at_unknown_stage = self._failed_in("") & (self._spare_share < 0)
        return np.asarray((self._states == FAILURE) & (at_start | at_unknown_stage))

    def _failed_in(self, *stages: str) -> Bools:
        return self._runs.text_is("failing_stage", lambda stage: stage in stages)

    def _too_near(self, launches: Runs, estimate: Estimate) -> Bools:
        """Whether a launch lacks room for what an unexplained failure of a model of about its size may have needed."""
        # A lower share does nothing for a failure in the trainer's passes, so only those stages are compared then.
        in_trainer = self._failed_in(*_TRAINER_STAGES)
        compared = ~in_trainer[:, None] | np.isin(STAGES, _TRAINER_STAGES)
        shortfall = self._runs.C - (self._foreseen * compared).max(axis=1)
        peaks = (estimate.stage_peaks[:, None] * compared).max(axis=2)
        lacks_memory = peaks + SHORTFALL_FACTOR * shortfall > launches.M[:, None]
        lacks_share = (launches[_SHARE] - estimate.least_share)[:, None] < self._spare_share + CACHE_ROOM
        is_not_much_smaller = MAX_SIZE_RATIO * launches.P[:, None] >= self._runs.P
        lacks_room = np.where(self._lacked_share, lacks_share, lacks_memory)
        return np.asarray(self.unexplained & is_not_much_smaller & lacks_room)

    def _covering(self, launches: Runs) -> Bools:
        """Whether a usable run of the same recipe, on the same kind of GPU, was no lighter than a launch."""
        is_usable = self._teaches & self._same_recipe & (self._states == WITHIN)
        no_lighter = (_loads(self._runs) >= _loads(launches)[:, None]).all(axis=2)
        no_lighter &= self._by_active_values(launches, _stands_for)
        return np.asarray(is_usable & self._on_same_device(launches) & no_lighter)

    def _by_active_values(self, launches: Runs, holds: Callable[[Variant, Variant], bool]) -> Bools:
        """Whether something holds of a run's active values and a launch's. Each distinct pair is tried once."""
        rows, of_launches = pd.factorize(launches.frame[ACTIVE_VALUES])
        columns, of_runs = pd.factorize(self.frame[ACTIVE_VALUES])
        table = np.array([[holds(run, launch) for run in of_runs] for launch in of_launches], dtype=bool)
        return table[np.ix_(rows, columns)]

    def _on_same_device(self, launches: Runs) -> Bools:
        return np.asarray(np.abs(self._runs.C / launches.C[:, None] - 1) < SAME_DEVICE)

    def _on_lighter_run(self, run: int) -> str:
        outcome = "ran out of memory" if self._states[run] == FAILURE else "went above the margin"
        sentence = f"{self._named(run)} {outcome}, with the same recipe, and it was no heavier than this launch."
        return f"{sentence} {self._on_its_estimate(run)}" if self.unexplained[run] else sentence

    def _on_near_failure(self, run: int) -> str:
        cure = "A small step from it is not known to be a cure."
        return f"{self._named(run)} ran out of memory. {self._on_its_estimate(run)} {cure}"

    def _on_its_estimate(self, run: int) -> str:
        return f"That failure is unexplained: its estimate is {self._foreseen[run].max():,.0f} MiB."

    def _named(self, run: int) -> str:
        row = self.frame.iloc[run]
        return f"Your run {printable(row[KEY])} (share {row[_SHARE]:g}, micro-batch {row['actor_micro_batch']:g})"


def _sizes(r: Runs) -> Floats:
    """(runs, 4): the model's parameters, the most tokens in a batch that is trained on or scored, and full training."""
    trained = column(r.frame, "actor_max_tokens_per_gpu", r.b * r.S)
    scored = column(r.frame, "logprob_max_tokens_per_gpu", r.c * r.S)
    return np.column_stack([r.P, trained, scored, r.full_training])


def _loads(r: Runs) -> Floats:
    """(runs, loads): what makes a run heavier as it rises, but for its mean length and the size of a step."""
    scores_dynamically = column(r.frame, "logprob_max_tokens_per_gpu", 0) > 0
    batches = [np.where(r.dynamic_batching, 0, r.b), np.where(scores_dynamically, 0, r.c), r.S]
    weights = [np.where(r.full_training, r.P, r.adapters), r.weight_bytes, -r.G, -r.tensor_parallel]
    vllm = [r[_SHARE], r["max_num_seqs"], ~r.free_cache_engine, r.gathers_whole_model, r.is_on(SENDS_BASE_MODEL)]
    offloads = [r.parameter_offload, r.optimizer_offload]
    offloads += [r.is_on(f"critic_{what}_offload") | ~r.has_critic for what in ("parameter", "optimizer")]
    return np.column_stack([_sizes(r), *batches, *weights, *vllm, *(~is_on for is_on in offloads)])


def _stands_for(run: Variant, launch: Variant) -> bool:
    return not beyond(launch, run)


def _may_be_no_heavier(run: Variant, launch: Variant) -> bool:
    """A key that the launch leaves unset does not show it to be the lighter."""
    return dict(beyond(run, launch)).keys().isdisjoint(dict(launch))
