"""Search for the smallest changes that make a launch fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

from rlvrambench.advice import levers
from rlvrambench.advice.judge import APPROVED, Judge, Judgement
from rlvrambench.advice.levers import Change, Lever
from rlvrambench.verl import keys
from rlvrambench.verl.launch import Launch

Goal = Callable[[Judgement], bool]
Way = list[Lever]  # levers that are pulled together

_MOST_LEVERS_COMBINED = 3  # beside the share; past that, all are pulled, and then each is let go that is not needed


def is_approved(judged: Judgement) -> bool:
    """The goal of a change that can be vouched for.

    Args:
        judged: The changed launch.

    Returns:
        Whether its verdict is within_margin.
    """
    return judged.verdict == APPROVED


def seems_to_fit(judged: Judgement) -> bool:
    """The goal where no change can be vouched for.

    Args:
        judged: The changed launch.

    Returns:
        Whether its estimate alone would approve it.
    """
    return judged.label == APPROVED


def changed(launch: Launch, change: Change) -> Launch:
    """Apply a change quickly, without resolving the config again.

    Args:
        launch: The launch.
        change: Values of typed keys; None unsets one.

    Returns:
        The changed launch.
    """
    return replace(launch, given={name: value for name, value in (launch.given | change).items() if value is not None})


class Search:
    """A search among the changes to one launch. It relies on each lever's last change being its strongest.

    Args:
        judge: The judge of its model and device.
        judged: The launch.
        goal: `is_approved` or `seems_to_fit`.
    """

    def __init__(self, judge: Judge, judged: Judgement, goal: Goal) -> None:
        self._judge, self._goal = judge, goal
        self._lowest_share = float(judge.limits.runs["vllm_gpu_memory_utilization"].min())
        self._repairs = levers.repairs(judged) if goal is is_approved else {}
        self._launch = changed(judged.launch, self._repairs)
        self._start = self._judged([{}])[0]
        self._levers = levers.measured_levers(self._start)
        if goal is seems_to_fit:
            self._levers += levers.unmeasured_levers(self._start)

    def changes(self) -> Iterator[Change]:
        """Find the changes that reach the goal.

        Yields:
            For each way that pulls the fewest levers, its gentlest change. Cheaper ways come first, and more GPUs
            are asked for only if nothing else will do.
        """
        if self._goal(self._start):
            yield self._repairs
            return
        free = [lever for lever in self._levers if not {keys.GPUS, keys.NODES} & lever[0].keys()]
        for way in self._shortest_ways(free) or self._shortest_ways(self._levers):
            yield self._repairs | self._gentlest(way)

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
            if shares := levers.share_lever(self._start, judged.least_share, self._lowest_share):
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
        has_room = round(share - judged.least_share, 6) >= levers.CACHE_ROOM
        return self._goal(judged) and (has_room or share == self._start.values[keys.SHARE])

    def _judged(self, changes: list[Change]) -> list[Judgement]:
        return self._judge.judge([changed(self._launch, change) for change in changes])


def _strongest(way: Way) -> Change:
    return _joined([lever[-1] for lever in way])


def _joined(changes: list[Change]) -> Change:
    return {name: value for change in changes for name, value in change.items()}


def pins(judge: Judge, launch: Launch) -> Change:
    """Find the defaults that an approval rests on.

    Args:
        judge: The judge of the launch's model and device.
        launch: A launch that is approved with VERL 0.9.1's defaults.

    Returns:
        That default of each key that it leaves unset, if an earlier release's default would not be approved.
    """
    earlier = {name: value for name, (_, value) in keys.EARLIER_DEFAULTS.items() if name not in launch.given}
    if not earlier:
        return {}
    tried = judge.judge([changed(launch, {name: value}) for name, value in earlier.items()])
    lost = [name for name, judged in zip(earlier, tried, strict=True) if not is_approved(judged)]
    return {name: keys.TYPED_KEYS[name].default for name in lost}
