"""Search for the smallest changes that make a launch fit, without changing what it trains.

A *change* is values by VERL's key. A *lever* is a list of changes to the same keys, gentlest first.
"""

import math
from collections.abc import Callable, Iterator
from itertools import combinations, islice
from typing import Any

from rlvrambench.lab.advice.judge import APPROVED, Judge, Judgement, worst_of
from rlvrambench.lab.advice.own_runs import CACHE_ROOM
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import has_critic, length_cap
from rlvrambench.lab.verl.keys import Batching
from rlvrambench.lab.verl.launch import Launch, as_overrides
from rlvrambench.lab.verl.start_rules import cures
from rlvrambench.states import WITHIN

Change = dict[str, Any]
Lever = list[Change]
Way = list[Lever]  # levers that are pulled together
Goal = Callable[[Judgement], bool]

MAX_SUGGESTIONS = 3
HIGHEST_SHARE = 0.9
_LARGEST_MICRO_BATCH = 64
_MOST_ROUNDS = 4
_MOST_LEVERS_COMBINED = 3  # beside the share; past that, all are pulled, and then each is let go that is not needed
_REPAIRS: dict[str, Change] = {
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
    return judged.state == WITHIN


def suggestions(judge: Judge, launch: Launch, goal: Goal) -> list[dict[str, Any]]:
    """Search from one launch, and check each find by reading the whole command again with it."""
    if judge.spec.unseen and goal is is_approved:
        return []
    found = islice(_Search(judge, launch, goal).changes(), 2 * MAX_SUGGESTIONS)
    checked = (_checked(judge, change, goal) for change in found)
    return list(islice(filter(None, checked), MAX_SUGGESTIONS))


def _checked(judge: Judge, change: Change, goal: Goal, rounds: int = _MOST_ROUNDS) -> dict[str, Any] | None:
    if (cured := with_cures(judge, change)) is None:
        return None
    change = cured
    launches = judge.spec.launches(change)
    if missed := [one for one in judge.judge(launches) if not goal(one)]:
        # A cure, or another launch of a sweep, may fall short in another way. Search on from there.
        further = next(_Search(judge, worst_of(missed).launch, goal).changes(), None) if rounds else None
        return _checked(judge, change | further, goal, rounds - 1) if further else None
    if goal is is_approved:
        change = change | pins(judge, launches)
    worst = worst_of(judge.answers(launches))
    return {"overrides": as_overrides(change), "peak_mib": worst.peak, "verdict": worst.verdict} if change else None


def with_cures(judge: Judge, change: Change) -> Change | None:
    """A change, and all that VERL needs beside it to start; None if no cures suit every launch of a sweep."""
    for _ in range(_MOST_ROUNDS):
        launches = judge.spec.launches(change)
        needed = _joined([_cures(judge, launch) for launch in launches])
        if not needed:
            return change
        change = change | needed
    return None


def _cures(judge: Judge, launch: Launch) -> Change:
    return cures(launch, judge.model_of(launch).max_position_embeddings)


def pins(judge: Judge, approved: list[Launch]) -> Change:
    """VERL 0.9.1's default of each unset key, if with an earlier release's a launch would not be approved."""
    lost = {}
    for name, (_, earlier) in keys.EARLIER_DEFAULTS.items():
        as_before = [launch.changed({name: earlier}) for launch in approved if name not in launch.given]
        if as_before and not all(map(is_approved, judge.judge(as_before))):
            lost[name] = keys.TYPED_KEYS[name].default
    return lost


class _Search:
    """A search among the changes to one launch. It relies on each lever's last change being its strongest."""

    def __init__(self, judge: Judge, launch: Launch, goal: Goal) -> None:
        self._judge, self._goal = judge, goal
        judged = judge.judge([launch])[0]
        self._lowest_share = float(judged.own.limits.runs["vllm_gpu_memory_utilization"].min())
        self._repairs = _repairs(judged) if goal is is_approved else {}
        self._cures = _cures(judge, launch.changed(self._repairs))
        self._launch = launch.changed(self._repairs | self._cures)
        self._start = self._judged([{}])[0] if self._repairs or self._cures else judged
        self._levers = _measured_levers(self._start)
        if goal is seems_to_fit:
            self._levers += _unmeasured_levers(self._start)

    def changes(self) -> Iterator[Change]:
        """The gentlest change of each way that pulls the fewest levers. More GPUs come only if nothing else will do."""
        if self._goal(self._start):
            yield self._completed({})
            return
        free = [lever for lever in self._levers if not {keys.GPUS, keys.NODES} & lever[0].keys()]
        for way in self._shortest_ways(free) or self._shortest_ways(self._levers):
            yield self._completed(self._gentlest(way))

    def _completed(self, change: Change) -> Change:
        """With the repairs before it, and after it the cures that it does not replace."""
        change = self._repairs | change
        return change | {name: value for name, value in self._cures.items() if name not in change}

    def _shortest_ways(self, choices: list[Lever]) -> list[Way]:
        ways = self._ways(choices)
        if not ways:
            return []
        pulled = self._judged([_strongest(way) for way in ways])
        working = [way for way, judged in zip(ways, pulled, strict=True) if self._goal(judged)]
        fewest = min(map(len, working), default=0)
        return sorted((way for way in working if len(way) == fewest), key=self._cost)

    def _ways(self, choices: list[Lever]) -> list[Way]:
        """Each choice of levers, with the share and without. How low the share can go depends on the others."""
        counts = sorted({*range(_MOST_LEVERS_COMBINED + 1), len(choices)})
        without_share = [list(way) for count in counts for way in combinations(choices, count)]
        with_share = []
        for way, judged in zip(without_share, self._judged([_strongest(way) for way in without_share]), strict=True):
            if shares := _share_lever(self._start, judged.least_share, self._lowest_share):
                with_share.append([shares, *way])
        return [way for way in (*with_share, *without_share) if way]

    def _cost(self, way: Way) -> int:
        """That of a way's costliest lever. A shorter max_model_len costs nothing, and the share comes next."""
        costs = []
        for lever in way:
            if keys.MODEL_LENGTH in lever[0]:
                costs.append(0)
            elif keys.SHARE in lever[0]:
                costs.append(1)
            else:
                costs.append(2 + self._levers.index(lever))
        return max(costs)

    def _gentlest(self, way: Way) -> Change:
        """Let each lever go as far as the goal allows, the costliest first."""
        picks = [lever[-1] for lever in way]
        for place in reversed(range(len(way))):
            options: Lever = [{}, *way[place]]
            tried = self._judged([_joined([*picks[:place], option, *picks[place + 1 :]]) for option in options])
            working = (option for option, judged in zip(options, tried, strict=True) if self._works(judged))
            picks[place] = next(working, picks[place])
        return _joined(picks)

    def _works(self, judged: Judgement) -> bool:
        """Letting a lever go can raise vLLM's least share, and a share that is suggested must still leave a cache."""
        share = judged.values[keys.SHARE]
        has_room = round(share - judged.least_share, 6) >= CACHE_ROOM
        return self._goal(judged) and (has_room or share == self._start.values[keys.SHARE])

    def _judged(self, changes: list[Change]) -> list[Judgement]:
        return self._judge.judge([self._launch.changed(change) for change in changes])


def _strongest(way: Way) -> Change:
    return _joined([lever[-1] for lever in way])


def _joined(changes: list[Change]) -> Change:
    return {name: value for change in changes for name, value in change.items()}


def _repairs(judged: Judgement) -> Change:
    """Undo the departures that no run vouches for, where that alters only how a launch is run."""
    measured = _joined([_REPAIRS.get(name, {}) for name in sorted(name for name, _ in judged.unvouched)])
    return {name: value for name, value in measured.items() if judged.values[name] != value}


def _measured_levers(judged: Judgement) -> list[Lever]:
    """The levers left to pull that can lead to an approval, but for the share; cheapest first."""
    values, length = judged.values, length_cap(judged.row)
    sequences = keys.KEYS[keys.SEQUENCES].default
    can_shorten = values[keys.MODEL_LENGTH] > length or keys.MODEL_LENGTH not in judged.launch.given
    levers = [
        [{keys.MODEL_LENGTH: length}] if can_shorten else [],
        _layered_summon(judged) if values[keys.LORA_RANK] else [],
        [{keys.SEQUENCES: sequences}] if values[keys.SEQUENCES] > sequences else [],
        _switching_on(judged, keys.OFFLOAD),
        _switching_on(judged, keys.FREE_CACHE),
        _smaller_batches(judged),
        [{keys.GPUS: count} for count in (2, 4, 8) if count > values[keys.GPUS]],
    ]
    return [lever for lever in levers if lever]


def _unmeasured_levers(judged: Judgement) -> list[Lever]:
    """The levers left to pull that lower the estimate, but that no bundled run has used; cheapest first."""
    values = judged.values
    trains_in_full, gpus = values[keys.LORA_RANK] == 0, values[keys.GPUS]
    heads = judged.row["attention_heads"]
    sizes = [size for size in (2, 4, 8) if size > values[keys.TENSOR_PARALLEL] and gpus % size == heads % size == 0]
    levers = [
        _switching_on(judged, keys.OPTIMIZER_OFFLOAD) if trains_in_full else [],
        _offloading_critic(judged) if has_critic(values) else [],
        [{keys.TENSOR_PARALLEL: size} for size in sizes],
        [{keys.NODES: values[keys.NODES] * factor} for factor in (2, 4, 8)],
    ]
    return [lever for lever in levers if lever]


def _share_lever(judged: Judgement, least_share: float, lowest_measured: float) -> Lever:
    """The shares that leave vLLM a cache, from the launch's own down to the lowest; or that one, if it is higher."""
    own = judged.values[keys.SHARE]
    floor = max(least_share + CACHE_ROOM, min(lowest_measured, own) if own < least_share else lowest_measured)
    lowest = math.ceil(round(100 * floor, 6))
    highest = min(max(math.ceil(round(100 * own, 6)) - 1, lowest), round(100 * HIGHEST_SHARE))
    return [{keys.SHARE: percent / 100} for percent in range(highest, lowest - 1, -1) if percent / 100 != own]


def _switching_on(judged: Judgement, name: str) -> Lever:
    return [] if judged.values[name] else [{name: True}]


def _layered_summon(judged: Judgement) -> Lever:
    """It sends only the adapters, so vLLM must load the rest itself."""
    loading = {keys.LOAD_FORMAT: "safetensors"} if "dummy" in judged.values[keys.LOAD_FORMAT] else {}
    return [change | loading for change in _switching_on(judged, keys.LAYERED_SUMMON)]


def _offloading_critic(judged: Judgement) -> Lever:
    """The critic's keys moved in VERL 0.8, so the change goes in the section that the launch already uses."""
    given = [*judged.launch.given, *judged.launch.tolerated]
    uses_older_section = any(name.startswith(keys.OLDER_CRITIC_FSDP) for name in given)
    section = keys.OLDER_CRITIC_FSDP if uses_older_section else keys.CRITIC_FSDP
    switches = (f"{section}.param_offload", f"{section}.optimizer_offload")
    change = {name: True for name in switches if not judged.values[name]}
    return [change] if change else []


def _smaller_batches(judged: Judgement) -> Lever:
    """Halve a cap on the batches of every pass, again and again, so that the largest shrinks first."""
    length = length_cap(judged.row)
    tokens = {batching: _batch_tokens(judged, batching) for batching in keys.PASSES}
    cap = max(tokens.values())
    lever: Lever = []
    while cap > length:
        cap = max(cap // 2, length)
        too_large = [batching for batching in keys.PASSES if tokens[batching] > cap]
        change = _joined([_batch_within(judged, batching, cap, length) for batching in too_large])
        if change and change not in lever:
            lever.append(change)
    return lever


def _batch_tokens(judged: Judgement, batching: Batching) -> int:
    if judged.values[batching.dynamic]:
        return int(judged.values[batching.tokens])
    return int(judged.values[batching.per_gpu] * length_cap(judged.row))


def _batch_within(judged: Judgement, batching: Batching, cap: int, length: int) -> Change:
    """The change that brings one pass under a cap. A log-prob pass that follows the actor's size needs none."""
    values, given = judged.values, judged.launch.given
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
