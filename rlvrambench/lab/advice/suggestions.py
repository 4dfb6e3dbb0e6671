"""Small changes that make a launch fit, without changing what it trains.

A *change* is values by VERL's key. *Steps* are changes to the same keys, the gentlest first.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice
from typing import Any

from rlvrambench.lab.advice.bounds import CACHE_ROOM
from rlvrambench.lab.advice.judge import APPROVED, Judge, Judgement, worst_of
from rlvrambench.lab.advice.limits import completed_runs, unmeasured_keys
from rlvrambench.lab.advice.setup import Setup
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import length_cap
from rlvrambench.lab.verl.keys import Batching
from rlvrambench.lab.verl.launch import Launch
from rlvrambench.lab.verl.start_rules import cures

Change = dict[str, Any]
Steps = list[Change]
Goal = Callable[[Judgement], bool]

MAX_SUGGESTIONS = 3
HIGHEST_SHARE = 0.9
_LARGEST_MICRO_BATCH = 64
_MOST_ROUNDS = 4
# By unmeasured key, the way back to the measured recipe, where that alters only how a launch is run.
_AS_MEASURED: dict[str, Change] = {
    keys.TENSOR_PARALLEL: {keys.TENSOR_PARALLEL: 1},
    keys.REMOVE_PADDING: {keys.REMOVE_PADDING: True},
    keys.CHECKPOINTING: {keys.CHECKPOINTING: True},
    keys.LOAD_FORMAT: {keys.LAYERED_SUMMON: True, keys.LOAD_FORMAT: "safetensors"},
}


def is_approved(judged: Judgement) -> bool:
    """The goal of a change that can be vouched for."""
    return judged.verdict == APPROVED


def seems_to_fit(judged: Judgement) -> bool:
    """The goal where no change can be vouched for."""
    return judged.fits_at_caps and judged.floor is None


def suggestions(judge: Judge, start: Judgement, goal: Goal) -> list[Change]:
    """Search from one launch, and check each find by reading the whole command again with it."""
    checked = (_checked(judge, change, goal) for change in _search(judge, start, goal))
    return list(islice(filter(None, checked), MAX_SUGGESTIONS))


def _checked(judge: Judge, change: Change, goal: Goal) -> Change | None:
    """A change, with all that it needs for every launch of the command to start and to reach the goal."""
    for _ in range(_MOST_ROUNDS):
        judged = judge.judge(judge.spec.launches(change))
        if needed := _joined(cures(one.setup.launch, one.setup.model) for one in judged):
            change = change | needed
        elif missed := [one for one in judged if not goal(one)]:
            change = change | next(_search(judge, worst_of(missed), goal), {})
        else:
            return change
    return None


def _search(judge: Judge, start: Judgement, goal: Goal) -> Iterator[Change]:
    """The launch as it is may be near a run of the lab's. Failing that, go back to the measured recipe."""
    setup = start.setup
    as_measured = _joined(_AS_MEASURED.get(name, {}) for name in unmeasured_keys(setup))
    as_measured = {name: value for name, value in as_measured.items() if setup.values[name] != value}
    firsts = [as_measured if goal is is_approved else {}]
    for first in [{}, *firsts] if judge.bounds and firsts[0] else firsts:
        first = first | cures(setup.launch.changed(first), setup.model)
        if found := _Search(judge, setup.launch.changed(first), goal).changes():
            yield from (first | change for change in found)
            return


class _Search:
    """A greedy search among the changes to one launch."""

    def __init__(self, judge: Judge, launch: Launch, goal: Goal) -> None:
        self._judge, self._launch, self._goal = judge, launch, goal
        (self._start,) = self._judged([{}])
        self._free, self._costly = _kinds_of_change(self._start.setup, is_measured=goal is is_approved)

    def changes(self) -> list[Change]:
        """Each single kind of change that will do. Failing that, one kind after another, with more GPUs last."""
        if self._goal(self._start):
            return [{}]
        cheapest_first = [*self._free[:1], self._shares(self._start), *self._free[1:]]
        singles = [self._gentlest({}, steps) for steps in cheapest_first]
        return [change for change in singles if change] or self._combined([*self._free, *self._costly])

    def _combined(self, kinds: list[Steps]) -> list[Change]:
        kinds = [steps for steps in kinds if steps]
        strongest = list(accumulate((steps[-1] for steps in kinds), lambda before, step: before | step))
        shares = [self._shares(judged) for judged in self._judged(strongest)]  # how low it can go depends on the rest
        tried = self._judged([change | _joined(steps[-1:]) for change, steps in zip(strongest, shares, strict=True)])
        count = next((place + 1 for place, judged in enumerate(tried) if self._works(judged)), 0)
        if not count:
            return []
        # Let each kind go as far as the goal allows, the costliest first.
        taken = [steps for steps in (shares[count - 1], *kinds[:count]) if steps]
        picks = [steps[-1] for steps in taken]
        for place in reversed(range(len(taken))):
            others = _joined(picks[:place] + picks[place + 1 :])
            picks[place] = self._gentlest(others, [{}, *taken[place]]) or {}
        return [_joined(picks)]

    def _gentlest(self, others: Change, steps: Steps) -> Change | None:
        judged = self._judged([others | step for step in steps])
        return next((step for step, one in zip(steps, judged, strict=True) if self._works(one)), None)

    def _works(self, judged: Judgement) -> bool:
        """A share that is suggested must leave vLLM a cache."""
        keeps_share = judged.setup.values[keys.SHARE] == self._start.setup.values[keys.SHARE]
        return self._goal(judged) and (keeps_share or round(judged.spare_share, 6) >= CACHE_ROOM)

    def _shares(self, judged: Judgement) -> Steps:
        """From the launch's own down to the lowest that leaves vLLM a cache; or that one, if it is higher."""
        own, lowest_measured = (
            self._start.setup.values[keys.SHARE],
            completed_runs()["vllm_gpu_memory_utilization"].min(),
        )
        floor = max(judged.least_share + CACHE_ROOM, min(lowest_measured, own))
        lowest = math.ceil(round(100 * floor, 6))
        highest = min(max(math.ceil(round(100 * own, 6)) - 1, lowest), round(100 * HIGHEST_SHARE))
        return [{keys.SHARE: percent / 100} for percent in range(highest, lowest - 1, -1) if percent / 100 != own]

    def _judged(self, changes: list[Change]) -> list[Judgement]:
        return self._judge.judge([self._launch.changed(change) for change in changes])


def _joined(changes: Iterable[Change]) -> Change:
    return {name: value for change in changes for name, value in change.items()}


def _kinds_of_change(setup: Setup, *, is_measured: bool) -> tuple[list[Steps], list[Steps]]:
    """All but the share, the cheapest first; and those that need more GPUs. No bundled run has used some of them."""
    values, length = setup.values, length_cap(setup.row)
    gpus, is_lora, sequences = values[keys.GPUS], values[keys.LORA_RANK], keys.KEYS[keys.SEQUENCES].default

    def unless_set(change: Change) -> Steps:
        needed = {name: value for name, value in change.items() if values[name] != value}
        return [needed] if needed else []

    can_shorten = values[keys.MODEL_LENGTH] > length or keys.MODEL_LENGTH not in setup.launch.given
    loading = {keys.LOAD_FORMAT: "safetensors"} if setup.has_dummy_weights else {}  # only adapters are then sent
    free = [
        [{keys.MODEL_LENGTH: length}] if can_shorten else [],
        unless_set({keys.LAYERED_SUMMON: True} | loading) if is_lora else [],
        unless_set({keys.SEQUENCES: min(values[keys.SEQUENCES], sequences)}),
        unless_set({keys.OFFLOAD: True}),
        unless_set({keys.FREE_CACHE: True}),
        _smaller_batches(setup),
    ]
    costly = [[{keys.GPUS: count} for count in (2, 4, 8) if count > gpus]]
    if is_measured:
        return free, costly
    critic = keys.CRITIC_FSDP if setup.launch.release >= "0.8.0" else keys.OLDER_CRITIC_FSDP
    critic_offload = {f"{critic}.param_offload": True, f"{critic}.optimizer_offload": True}
    splits = [size for size in (2, 4, 8) if gpus % size == setup.row["attention_heads"] % size == 0]
    free += [
        [] if is_lora else unless_set({keys.OPTIMIZER_OFFLOAD: True}),
        unless_set(critic_offload) if setup.launch.has_critic else [],
        [{keys.TENSOR_PARALLEL: size} for size in splits if size > values[keys.TENSOR_PARALLEL]],
    ]
    return free, [*costly, [{keys.NODES: values[keys.NODES] * factor} for factor in (2, 4, 8)]]


def _smaller_batches(setup: Setup) -> Steps:
    """Halve a cap on the batches of every pass, again and again, so that the largest shrinks first."""
    values, length = setup.values, length_cap(setup.row)
    passes = keys.PASSES[:2] if values[keys.LORA_RANK] else keys.PASSES  # with LoRA there is no reference's
    tokens = {one: values[one.tokens] if values[one.dynamic] else values[one.per_gpu] * length for one in passes}
    cap = max(tokens.values())
    steps: Steps = []
    while cap > length:
        cap = max(cap // 2, length)
        change = _joined(_batch_within(setup, batching, cap, length) for batching in passes if tokens[batching] > cap)
        if change and change not in steps:
            steps.append(change)
    return steps


def _batch_within(setup: Setup, batching: Batching, cap: int, length: int) -> Change:
    """The change that brings one pass under a cap. A log-prob pass that follows the actor's size needs none."""
    values, given = setup.values, setup.launch.given
    is_update = batching is keys.UPDATE
    if values[batching.dynamic]:
        follows_update = not is_update and batching.tokens not in given and values[keys.UPDATE.dynamic]
        return {} if follows_update else {batching.tokens: cap}

    # A divisor of the old size still divides the mini-batch, as VERL requires.
    largest = min(cap // length, _LARGEST_MICRO_BATCH)
    size = next(size for size in range(largest, 0, -1) if values[batching.per_gpu] % size == 0)
    if batching.overall in given:  # VERL refuses the two spellings together
        return {batching.overall: None, batching.per_gpu: size}
    follows_update = not is_update and batching.per_gpu not in given and not values[keys.UPDATE.dynamic]
    return {} if follows_update else {batching.per_gpu: size}
