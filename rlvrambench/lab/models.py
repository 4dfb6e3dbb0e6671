"""The models that a file of runs names."""

from dataclasses import replace

from rlvrambench.errors import RlvrambenchError
from rlvrambench.lab.claims import Values
from rlvrambench.problems import announce
from rlvrambench.suite.models import Model, by_name, find_model
from rlvrambench.text import printable, quote


class Models:
    """Finds each model once, and says how, unless it was by its id."""

    def __init__(self) -> None:
        self._found: dict[str, Model | None] = {}

    def find(self, name: str) -> Model | None:
        """The model of an id or a path, or None if its shapes are unknown."""
        if name not in self._found:
            self._found[name] = _find(name)
        return self._found[name]

    def ids_of(self, paths: Values) -> Values:
        """Each path as the id of the bundled model that it holds; as it is, if that is unknown."""
        models = {path: self.find(path) for path in dict.fromkeys(paths) if path is not None}
        ids = {path: model.id for path, model in models.items() if model}
        return [ids.get(path, path) for path in paths]


def _find(name: str) -> Model | None:
    try:
        model = find_model(name)
    except RlvrambenchError as error:  # its runs can still be scored, by a predictor that needs no shapes
        announce(str(error))
        return None
    if model is None or model.found_by == "id":
        return model
    bundled = by_name(name)
    if model.found_by == "config" and bundled and bundled.shape == model.shape:
        model = replace(bundled, source=f"{quote(name, 200)} is {printable(bundled.id)}, by its name and config.json.")
    announce(" ".join([model.source, *model.caveats]))
    return model
