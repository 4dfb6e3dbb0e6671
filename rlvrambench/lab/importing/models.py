"""The models of a lab's runs: their shapes, and the ids that they get in a suite."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rlvrambench.errors import RlvrambenchError
from rlvrambench.lab.verl.privacy import model_name
from rlvrambench.problems import announce
from rlvrambench.suite.models import Model, by_name, cached_model, local_model
from rlvrambench.text import printable, quote


class ModelFinder:
    """Finds each model once, and says how, unless it was by its id."""

    def __init__(self, *, use_hub_cache: bool) -> None:
        self.by_id: dict[str, Model] = {}  # those that `ids_of` has named
        self._use_hub_cache = use_hub_cache
        self._found: dict[tuple[str, str], Model | None] = {}

    def find(self, path: str, stored: Model | None = None) -> Model | None:
        """The model of an id or a path, or None if its shapes are unknown. `stored` is what a record says of it."""
        key = (path, repr(stored))
        if key not in self._found:
            self._found[key] = model = self._look_up(path, stored)
            if model and model.found_by != "id":
                announce(" ".join([model.source, *model.caveats]))
        return self._found[key]

    def _look_up(self, path: str, stored: Model | None) -> Model | None:
        name = model_name(path)
        listed = by_name(name)
        try:
            own = stored or local_model(path) or (cached_model(name) if self._use_hub_cache and not listed else None)
        except RlvrambenchError as error:  # its runs can still be scored, by a predictor that needs no shapes
            announce(str(error))
            return None
        if own and listed and own.shape == listed.shape:
            return replace(listed, source=f"{quote(name, 200)} is {printable(listed.id)}, by its name and its shapes.")
        return own or listed

    def ids_of(self, paths: Sequence[str], models: Sequence[Model | None], *, as_typed: bool = False) -> list[str]:
        """For each path, the id of the bundled model that it holds, or else as much of it as may be shared."""
        shared = {path: model_name(path) if path else "" for path in set(paths)}
        names = [
            model.id if model and model.found_by != "config" and not as_typed else shared[path]
            for path, model in zip(paths, models, strict=True)
        ]
        ids = told_apart(names, models)
        self.by_id |= {id_: model for id_, model in zip(ids, models, strict=True) if model}
        return ids


def told_apart(names: Sequence[str], models: Sequence[Model | None]) -> list[str]:
    """Many checkpoints' paths end alike. Where such models differ in size, each name gets its count of parameters."""
    pairs = [(name, model and model.shape["parameters"]) for name, model in zip(names, models, strict=True)]
    sizes = defaultdict(set)
    for name, size in pairs:
        sizes[name.casefold()].add(size)
    return [f"{name}-{size}" if size and len(sizes[name.casefold()]) > 1 else name for name, size in pairs]
