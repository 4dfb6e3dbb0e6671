"""What a lab's runs prove about a launch: a run that fitted is a ceiling, and one that did not is a floor.

Each method compares one launch with all the runs at once, so the work is launches times runs.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlvrambench.lab.advice.estimate import AS_LOGGED, AT_CAPS, MEAN_LENGTH, SENDS_BASE_MODEL, Estimator, Launches
from rlvrambench.lab.advice.limits import as_typed, unmeasured_keys
from rlvrambench.lab.advice.own_runs import OwnRuns
from rlvrambench.lab.advice.setup import IGNORE_EOS, SIZES, Setup
from rlvrambench.lab.importing.runs import ACTOR_UPDATES, FAILING_STAGE, MEAN_RESPONSE_TOKENS, MEAN_TOKENS
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import length_cap
from rlvrambench.lab.verl.privacy import WITHHELD
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.predictors.builtin.quantities import column
from rlvrambench.predictors.builtin.stage_model_2 import GRADIENTS, OPTIMIZER
from rlvrambench.predictors.builtin.staged.model import SAME_DEVICE
from rlvrambench.states import FAILURE, WITHIN, Bools, Floats, Ints, encode
from rlvrambench.suite.columns import MEASURED_PEAK, OBSERVED
from rlvrambench.text import listing, printable

FULL_RESPONSE = 0.95  # of the longest that a launch allows
CACHE_ROOM = 0.05  # of the capacity: a share barely above the least leaves vLLM next to no cache

_SHARE = "vllm_gpu_memory_utilization"
# The keys that `loads_of` has, so that a launch may differ from a run in them and still be heavier.
_FOLLOWED = {*keys.KEYS, keys.LOAD_FORMAT, *(name for name in keys.ADVICE_KEYS if name.endswith("_offload"))}
_FOLLOWED -= {keys.ALGORITHM}
_IGNORING_FORCED_LENGTHS = ("0.7.0", "0.7.1", "0.8.0")


@dataclass(frozen=True)
class Floor:
    """A run that did not fit, and was no heavier than a launch in all that the estimate follows."""

    run: int
    state: int
    is_alike: bool  # whether it has the launch's other keys, so that its label is the launch's


@dataclass(frozen=True)
class Ceiling:
    """A run that fitted, with full responses, and was no lighter than a launch."""

    run: int
    peak: float
    stages_as_logged: Floats  # the estimate of the run's own stages

    def bound(self, stages: Floats) -> float:
        """Its peak, plus the most that the estimate adds in any stage between it and these stages of the launch."""
        return self.peak + max(float((stages - self.stages_as_logged).max()), 0)


def loads_of(rows: pd.DataFrame) -> Floats:
    """(rows, loads): what the estimate follows, at the caps. Each makes a run heavier as it rises."""
    runs = Launches(rows.assign(**{MEAN_LENGTH: AT_CAPS}))
    model = [runs.P, np.where(runs.full_training, runs.P, runs.adapters), runs.weight_bytes, runs.has_critic]
    batches = [runs.training_tokens, runs.scoring_tokens, runs.longest_allowed]
    spread = [-runs.G, -runs.tensor_parallel]
    vllm = [runs[_SHARE], runs["max_num_seqs"], ~runs.free_cache_engine, runs.gathers_whole_model]
    on_gpu = [~runs.parameter_offload, ~runs.optimizer_offload, runs.is_on(SENDS_BASE_MODEL)]
    on_gpu += [runs.has_critic & ~runs.is_on(f"critic_{what}_offload") for what in ("parameter", "optimizer")]
    return np.column_stack([*model, *batches, *spread, *vllm, *on_gpu])


class _Groups:
    """A value for each run, and the runs that have a given one."""

    def __init__(self, values: Iterable[Hashable]) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of_runs = np.array([self._numbers.setdefault(value, len(self._numbers)) for value in values])

    def having(self, value: Hashable) -> Bools:
        return np.asarray(self._of_runs == self._numbers.get(value, -1))


def _all_but_sizes(setup: Setup) -> Hashable:
    return setup.shapes, setup.launch.release, setup.launch.has_critic, setup.other_keys


def _unfollowed_keys(setup: Setup) -> Hashable:
    return setup.launch.release, frozenset(item for item in setup.other_keys if item[0] not in _FOLLOWED)


def _unusual_keys(setup: Setup) -> Hashable:
    """All that can be compared with a run that was not recorded, since a table has only some of its keys."""
    unusual = unmeasured_keys(setup).items()
    return frozenset((name, plain_value(value)) for name, value in unusual if name not in (*_FOLLOWED, IGNORE_EOS))


class Bounds:
    """The floors and the ceilings that some runs set. There must be at least one run."""

    def __init__(self, own: OwnRuns, estimator: Estimator) -> None:
        self._own, frame = own, own.frame
        self._states, self._peaks = encode(frame[OBSERVED].tolist()), column(frame, MEASURED_PEAK, np.nan)
        self._runs, self._loads = Launches(frame), loads_of(frame)
        self._sizes = np.array([setup.sizes for setup in own.setups], dtype=np.float64)
        self._all_but_sizes = _Groups(map(_all_but_sizes, own.setups))
        self._unfollowed_keys = _Groups(map(_unfollowed_keys, own.setups))
        self._unusual_keys = _Groups(map(_unusual_keys, own.setups))
        self._vendors = _Groups(setup.device.vendor for setup in own.setups)
        self._is_unlisted = np.array([setup.device.is_unlisted for setup in own.setups])
        self._accumulates = np.array([setup.accumulates(length_cap(setup.row)) for setup in own.setups])

        self._was_recorded = frame[ACTOR_UPDATES].notna().to_numpy()
        self._fitted = own.has_completed() & (self._states == WITHIN)
        self._mean_response = column(frame, MEAN_RESPONSE_TOKENS, 0)
        self._mean_prompt = column(frame, MEAN_TOKENS, 0) - self._mean_response
        self._as_logged = estimator.estimate(frame.assign(**{AS_LOGGED: True}))
        self._spare_share = self._runs[_SHARE] - self._as_logged.least_share
        stage = frame[FAILING_STAGE].to_numpy()
        at_start = (stage == "vllm_start") | ((stage == "") & (self._spare_share < 0))
        self._failed_at_start = (self._states == FAILURE) & at_start
        self._underestimates = np.where(own.sources(), self._peaks - estimator.estimate(frame).peak, 0)

    def _on_same_gpu(self, setup: Setup) -> Bools:
        device = setup.device
        same_vendor = self._vendors.having(device.vendor) | self._vendors.having(None) | (device.vendor is None)
        same_size = np.abs(self._runs.C / device.capacity_mib - 1) < SAME_DEVICE
        return np.asarray(same_size & same_vendor & (self._is_unlisted | (not device.is_unlisted)))

    def correction(self, setup: Setup, loads: Floats) -> float:
        """MiB by which the estimate fell short of a lighter run. A few runs hardly move a fit to hundreds."""
        is_lighter = self._on_same_gpu(setup) & (self._loads <= loads).all(axis=1)
        return float(self._underestimates[is_lighter].max(initial=0))

    def floor(self, setup: Setup, loads: Floats, spare_share: float) -> Floor | None:
        """The run that says most against a launch. `spare_share` is what its share has above vLLM's least."""
        # A share too small for vLLM's start is the one thing that more cures, and smaller batches do not.
        lacked_share = self._failed_at_start & (self._spare_share < CACHE_ROOM)
        lacks_share = (spare_share < self._spare_share + CACHE_ROOM) & (setup.row["parameters"] >= self._runs.P)
        is_heavier = np.where(lacked_share, lacks_share, (self._loads <= loads).all(axis=1))
        has_no_larger_gpu = setup.device.capacity_mib <= (1 + SAME_DEVICE) * self._runs.C
        floors = np.flatnonzero((self._states != WITHIN) & is_heavier & has_no_larger_gpu)
        if not len(floors):
            return None
        like_record = self._unfollowed_keys.having(_unfollowed_keys(setup))
        like_record &= lacked_share | (self._sizes <= setup.sizes).all(axis=1)
        is_alike = np.where(self._was_recorded, like_record, self._unusual_keys.having(_unusual_keys(setup)))
        is_alike &= ~(self._failed_at_start & (spare_share > self._spare_share + 1e-9))
        worst = int(max(floors, key=lambda run: (is_alike[run], self._states[run])))
        return Floor(worst, int(self._states[worst]), bool(is_alike[worst]))

    def _no_lighter(self, setup: Setup, spare_share: float) -> Bools:
        """The runs than which a launch is no heavier."""
        same = self._all_but_sizes.having(_all_but_sizes(setup)) & self._on_same_gpu(setup)
        if not same.any() or withheld_keys(setup):
            return np.zeros_like(same)
        accumulates_alike = (self._accumulates >= setup.accumulates(length_cap(setup.row))).all(axis=1)
        can_start = spare_share >= np.minimum(self._spare_share, CACHE_ROOM) - 1e-9
        return np.asarray(same & (self._sizes >= setup.sizes).all(axis=1) & accumulates_alike & can_start)

    def has_run(self, setup: Setup, spare_share: float) -> bool:
        """Whether a run that was no lighter has completed, with responses of any length."""
        return bool(
            (self._no_lighter(setup, spare_share) & self._own.has_completed() & (self._states != FAILURE)).any()
        )

    def _longest_response(self, setup: Setup) -> Floats:
        """For each run, the longest response that a launch allows after that run's mean prompt."""
        room = setup.row["max_model_len"] - self._mean_prompt
        return np.asarray(np.clip(room, 1, setup.row["max_response_length"]))

    def ceiling(self, setup: Setup, spare_share: float, stages_at_caps: Floats) -> Ceiling | None:
        """The run that gives a launch its lowest bound."""
        had_full_responses = self._mean_response >= FULL_RESPONSE * self._longest_response(setup)
        runs = np.flatnonzero(self._fitted & had_full_responses & self._no_lighter(setup, spare_share))
        if not len(runs):
            return None
        stages = self._as_logged.stage_peaks[runs] - self._never_held(setup, runs)
        bounds = self._peaks[runs] + np.maximum((stages_at_caps - stages).max(axis=1), 0)
        best = int(bounds.argmin())
        return Ceiling(int(runs[best]), float(self._peaks[runs[best]]), stages[best])

    def _never_held(self, setup: Setup, runs: Ints) -> Floats:
        """(runs, stages): what the estimate counts for every run, but these did not hold and the launch will."""
        parts = self._as_logged.parts
        # Adam has no state until the first update has ended.
        updated_once = (self._own.frame[ACTOR_UPDATES].to_numpy()[runs] < 2) & (setup.values[keys.STEPS] > 1)
        adam = np.column_stack([stage.get(OPTIMIZER, np.zeros(len(self._peaks)))[runs] for stage in parts.values()])
        never_held = adam * updated_once[:, None]
        # Short sequences may all have fitted one budget of tokens, so that no gradient waited for a second batch.
        had_one_batch = (self._runs.training_tokens >= self._runs.update_sequences * self._runs.lengths[0])[runs]
        accumulates, _ = setup.accumulates(length_cap(setup.row))
        never_held[:, -1] += parts["actor_update"][GRADIENTS][runs] * had_one_batch * accumulates
        return np.asarray(never_held)

    def why_no_ceiling(self, setup: Setup, spare_share: float) -> list[str]:
        """A sentence on what keeps the nearest run that fitted from settling a launch."""
        runs = np.flatnonzero(self._states == WITHIN)
        if not len(runs):
            return []
        nearness = [self._fitted, self._on_same_gpu(setup), self._all_but_sizes.having(_all_but_sizes(setup))]
        larger_sizes = (self._sizes < setup.sizes).sum(axis=1)
        order = np.lexsort([-self._mean_response, larger_sizes, ~nearness[0], ~nearness[1], ~nearness[2]])
        nearest = [int(run) for run in order if self._states[run] == WITHIN][:100]  # the rest are further off
        run, in_the_way = min(
            ((run, list(self._differences(setup, spare_share, run))) for run in nearest), key=lambda pair: len(pair[1])
        )
        return [f"Your run {self._own.name(run)} does not settle it: {'; '.join(in_the_way)}."] if in_the_way else []

    def _differences(self, setup: Setup, spare_share: float, run: int) -> Iterator[str]:
        its = self._own.setups[run]
        if its.shapes != setup.shapes:
            yield f"its model was {printable(its.model.id)}"
        if not self._on_same_gpu(setup)[run]:
            yield f"its GPU was {printable(its.device.name or 'one')} of {its.device.capacity_mib:,.0f} MiB"
        if its.launch.release != setup.launch.release:
            yield f"it ran under VERL {its.launch.release}"
        names = sorted({name for name, _ in its.other_keys ^ setup.other_keys})
        had = [as_typed(name, its.launch[name]) for name in names]
        had += [
            as_typed(name, size)
            for name, size, own in zip(SIZES, its.sizes, setup.sizes, strict=True)
            if 0 < size < own
        ]
        if had:
            yield from (f"it had {text}" for text in had[:4])
            yield from [f"it differs in {len(had) - 4:,} more keys"] * (len(had) > 4)
        if (self._accumulates[run] < setup.accumulates(length_cap(setup.row))).any():
            yield "it had one micro-batch in each mini-batch, where this launch accumulates gradients"
        if spare_share < min(self._spare_share[run], CACHE_ROOM) - 1e-9:
            yield f"vLLM may not start in a share as far below its {its.values[keys.SHARE]:g}"
        longest = self._longest_response(setup)[run]
        if not self._mean_response[run]:
            yield "the length of its responses was not recorded"
        elif self._mean_response[run] < FULL_RESPONSE * longest:
            yield f"its responses averaged {self._mean_response[run]:,.0f} of the {longest:,.0f} tokens allowed"


def withheld_keys(setup: Setup) -> list[str]:
    """The keys whose text no record holds, so that no run can be compared with the launch."""
    return sorted(name for name, value in setup.other_keys if WITHHELD in str(value))


def why_no_trial_can_approve(setup: Setup, has_unseen_keys: bool) -> Iterator[str]:
    """This is better known before one is queued."""
    reasons = ["some of its settings are out of sight"] if has_unseen_keys else []
    if names := withheld_keys(setup):
        reasons.append(f"a record withholds the text of {listing(names, 3)}")
    if setup.values[keys.NODES] > 1:
        reasons.append("a record sees only one of several nodes")
    if "sglang" in str(setup.launch[keys.ENGINE]).lower():
        reasons.append("SGLang ignores ignore_eos, so responses will not fill their cap")
    elif setup.launch.release in _IGNORING_FORCED_LENGTHS:
        reasons.append(f"VERL {setup.launch.release} ignores ignore_eos, so responses will not fill their cap")
    if reasons:
        yield f"No trial can approve it: {'; '.join(reasons)}. Go by the peak that one prints."
