"""One question put to `advise`: its launches on a device, judged together, and the changes that suit them all."""

from dataclasses import replace
from itertools import islice
from typing import Any

from rlvrambench.advice.devices import Device
from rlvrambench.advice.judge import APPROVED, CANNOT_VOUCH, Judge, Judgement
from rlvrambench.advice.levers import Change
from rlvrambench.advice.sources import fit_sources
from rlvrambench.advice.suggestions import Goal, Search, is_approved, pins
from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike
from rlvrambench.states import ABOVE, FAILURE, STATES
from rlvrambench.suite.models import Model, bundled_models, find_model, read_config
from rlvrambench.suite.suite import Suite
from rlvrambench.text import did_you_mean, quote
from rlvrambench.verl import keys
from rlvrambench.verl.launch import Launch, Request
from rlvrambench.verl.unmodelled import near_miss

MAX_SUGGESTIONS = 3

_BEST_TO_WORST = (APPROVED, STATES[ABOVE], CANNOT_VOUCH, STATES[FAILURE])
_MOST_UNKNOWN_KEYS_NAMED = 20


class Question:
    """A request on a device. Without a sweep it has one launch.

    Args:
        request: The config and its overrides.
        device: The GPU.
        model_config: A config.json that stands for the model, whatever its path.
        own: A lab's suite, to learn from too.

    Attributes:
        sources: The fit.
        judged: The judgement of each launch.
        worst: The one that the answer is about: the worst verdict, and among those the highest peak.
    """

    def __init__(self, request: Request, device: Device, model_config: PathLike | None, own: Suite | None) -> None:
        self._request = request
        launches = request.launches()
        names = dict.fromkeys(launch.given.get(keys.MODEL) for launch in launches)
        models = {name: _model_of(name, model_config, own) for name in names}
        self.sources = fit_sources(own)
        self._judges = {name: Judge(self.sources.model, model, device) for name, model in models.items()}
        self._beyond_reach = [*request.unseen, *_unknown_keys(launches, request.keys_added())]
        self.judged = self._judge_all(launches)
        self.worst = _worst_of(self.judged)

    def judge_of(self, launch: Launch) -> Judge:
        """Pick a judge. A sweep may have several models.

        Args:
            launch: One of the request's launches.

        Returns:
            The judge of its model.
        """
        return self._judges[launch.given.get(keys.MODEL)]

    def pins(self, judged: list[Judgement]) -> Change:
        """Find the defaults that some approvals rest on.

        Args:
            judged: Approved launches.

        Returns:
            The values that would keep them all approved in every release.
        """
        each = (pins(self.judge_of(one.launch), one.launch) for one in judged)
        return {name: value for change in each for name, value in change.items()}

    def suggestions(self, goal: Goal) -> list[dict[str, Any]]:
        """Search from the worst launch, and check each find by reading the request again with it.

        Args:
            goal: What every launch must reach.

        Returns:
            Up to MAX_SUGGESTIONS changes, each with its `overrides`, and the `peak_mib` and `verdict` that they give.
        """
        if self._beyond_reach and goal is is_approved:
            return []
        found = Search(self.judge_of(self.worst.launch), self.worst, goal).changes()
        checked = (self._checked(change, goal) for change in islice(found, 2 * MAX_SUGGESTIONS))
        return list(islice(filter(None, checked), MAX_SUGGESTIONS))

    def _checked(self, change: Change, goal: Goal, rounds: int = 3) -> dict[str, Any] | None:
        judged = self._judge_all(self._request.launches(change))
        if missed := [one for one in judged if not goal(one)]:
            # In a sweep, another launch may fall short in another way. Search on from there.
            other = _worst_of(missed)
            further = next(Search(self.judge_of(other.launch), other, goal).changes(), None) if rounds else None
            return self._checked(change | further, goal, rounds - 1) if further else None
        if goal is is_approved:
            change = change | self.pins(judged)
        worst = _worst_of(judged)
        suggestion = {"overrides": as_overrides(change), "peak_mib": worst.peak, "verdict": worst.verdict}
        return suggestion if change else None

    def _judge_all(self, launches: list[Launch]) -> list[Judgement]:
        by_launch: dict[int, Judgement] = {}
        for judge in self._judges.values():
            its_launches = [launch for launch in launches if self.judge_of(launch) is judge]
            by_launch |= {id(one.launch): one for one in judge.judge(its_launches)}
        in_order = [by_launch[id(launch)] for launch in launches]
        return [replace(one, obstacles=[*self._beyond_reach, *one.obstacles]) for one in in_order]


def as_overrides(change: Change) -> list[str]:
    """Spell a change as it is typed.

    Args:
        change: Values by key.

    Returns:
        KEY=VALUE for each.
    """
    return [f"{name}={'null' if value is None else value}" for name, value in change.items()]


def _worst_of(judged: list[Judgement]) -> Judgement:
    return max(judged, key=lambda one: (_BEST_TO_WORST.index(one.verdict), one.peak))


def _unknown_keys(launches: list[Launch], added: set[str]) -> list[str]:
    names = sorted({name for launch in launches for name in launch.unknown})
    sentences = []
    for name in names[:_MOST_UNKNOWN_KEYS_NAMED]:
        alike = None if name in added else near_miss(name)
        resemblance = f", though {alike} is" if alike else ""
        sentences.append(f"{quote(name, 200)} is not in VERL 0.4 to 0.9.1{resemblance}, so its effect is unknown.")
    if len(names) > _MOST_UNKNOWN_KEYS_NAMED:
        sentences.append(f"Nor are {len(names) - _MOST_UNKNOWN_KEYS_NAMED:,} more keys.")
    return sentences


def _model_of(name: str | None, config: PathLike | None, own: Suite | None) -> Model:
    if config is not None:
        return read_config(config, name)
    if not name:
        raise RlvrambenchError(f"name the model: pass {keys.MODEL}=..., or --model-config")
    own_models = own.architectures if own else {}
    if model := find_model(name, own_models):
        return model
    if "$" in name:
        raise RlvrambenchError(f"{keys.MODEL} is {quote(name)}; put in its value, since nothing is expanded here")
    raise RlvrambenchError(
        f"the model {quote(name, 200)} is not in the table, and is no folder with a config.json. "
        f"Pass its config.json with --model-config{did_you_mean(name, [*own_models, *bundled_models()], 0.8)}"
    )
