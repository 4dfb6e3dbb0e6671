"""`Scope`, as the modules that run predictors import it."""

from rlvrambench.scoring.scope import Scope, load_scope

__all__ = ["Scope", "load_scope"]
