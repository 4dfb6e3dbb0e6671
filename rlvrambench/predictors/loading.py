"""Finding a predictor by its name, file or module, and leaving no trace of its code in this process."""

import importlib
import os
import sys
import tempfile
import traceback
import uuid
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rlvrambench.errors import PredictorError, SuiteError
from rlvrambench.files.reading import BASELINES, DATA, shown
from rlvrambench.predictors.builtin.learned import from_estimator
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.suite.tasks import Predictor
from rlvrambench.text import listing, printable, quote, unknown

_STAND_IN = """import pathlib
__file__ = {path}
exec(compile(pathlib.Path(__file__).read_bytes(), __file__, "exec"))
"""
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_PYTHON_AND_US = (Path(os.__file__).resolve().parent, Path(__file__).resolve().parents[1], DATA, BASELINES)
_OUR_FRAMES = ("rlvrambench.predictors.loading", "rlvrambench.predictors.runner", "contextlib", "importlib")


@contextmanager
def user_errors(where: str) -> Iterator[None]:
    """Report an exception of the predictor's own code with its own frames, and none of the runner's."""
    try:
        yield
    except SuiteError as error:
        raise SuiteError(f"cannot run {where}: {error}") from None
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_OUR_FRAMES):
            frames = frames.tb_next
        lines = "".join(traceback.format_exception(type(error), error, frames)).splitlines()
        raise PredictorError("\n".join([f"{where} raised an exception:", *map(printable, lines)])) from error


@contextmanager
def loaded(predictor: Any, folder: Path) -> Iterator[Predictor]:
    """The function of a predictor in any form. Afterwards the working folder and the imports are as they were."""
    with chdir(Path.cwd()):
        if not isinstance(predictor, str):
            yield _as_function(predictor, "the predictor")
        elif predictor in BUILT_INS:
            yield BUILT_INS[predictor].predict
        else:
            source, name = split_spec(predictor)
            with _imported(source, folder) as module:
                yield _as_function(_member(module, source, name), f"{printable(name)} in {shown(source)}")


def split_spec(spec: str) -> tuple[str, str]:
    """The file or module of 'FILE.py:NAME' or 'package.module:NAME', and the name in it."""
    if spec.lower().endswith(".py"):
        return spec, "predict"
    source, _, name = spec.rpartition(":")
    if not source:
        how = "For your own, pass FILE.py:NAME or package.module:NAME"
        raise PredictorError(f"{unknown('predictor', spec, BUILT_INS)}\n{how}")
    return source, name


def is_module(source: str, folder: Path = Path()) -> bool:
    """Whether `source` is a module's name, and not a file's."""
    is_dotted_name = all(part.isidentifier() for part in source.split("."))
    return is_dotted_name and not source.lower().endswith(".py") and not (folder / source).is_file()


@contextmanager
def _imported(source: str, folder: Path) -> Iterator[ModuleType]:
    if is_module(source, folder):
        with _importing_from(folder.resolve()):
            with user_errors(f"loading {source}"):
                module = importlib.import_module(source)
            yield module
        return
    path = folder / source
    if not path.is_file():
        raise PredictorError(f"{shown(path)} is not a file")
    with _importing_from(path.resolve().parent), _importable_name(path.resolve()) as name:
        yield _run_file(path, name)


@contextmanager
def _importable_name(path: Path) -> Iterator[str]:
    """A name under which the workers of a process pool can import the file, as they must to run its functions."""
    if path.suffix == ".py" and "." not in path.stem and path.stem not in sys.modules:
        yield path.stem
        return
    # Its own name is no module's, as with model.v2.py, or is a library's. So a module of another name stands for it.
    name = f"rlvrambench_predictor_{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, f"{name}.py").write_text(_STAND_IN.format(path=ascii(str(path))), encoding="ascii")
        sys.path.append(scratch)
        try:
            yield name
        finally:
            sys.modules.pop(name, None)


def _run_file(path: Path, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    try:
        with user_errors(f"loading {shown(path)}"):
            exec(compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    except PredictorError as error:
        if "relative import" not in str(error.__cause__):
            raise
        raise PredictorError(f"{error}\nFor a module of a package, pass package.module:NAME") from None
    return module


def _member(module: ModuleType, source: str, name: str) -> Any:
    if not hasattr(module, name):
        usable = [key for key, value in vars(module).items() if callable(value) or _is_estimator(value)]
        raise PredictorError(f"{shown(source)} has no function {quote(name)}; it has {listing(usable) or 'none'}")
    return getattr(module, name)


def _is_estimator(given: Any) -> bool:
    return hasattr(given, "fit") and hasattr(given, "get_params")


def _as_function(given: Any, what: str) -> Predictor:
    if _is_estimator(given) and (isinstance(given, type) or not callable(given)):
        return from_estimator(given)
    if not callable(given):
        raise PredictorError(f"{what} is neither a function of a task nor a scikit-learn estimator")
    function: Predictor = given
    return function


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """As when Python runs a script, modules in `folder` can be imported; but only until the block ends.

    Otherwise the next predictor's `import helper` would find this one's.
    """
    path_before, shadowing = list(sys.path), _shadowing_modules(folder)
    for name in shadowing:
        del sys.modules[name]
    modules_before = set(sys.modules)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        added = {folder, *(Path(entry).resolve() for entry in sys.path if entry not in path_before)}
        imported = {
            name for name in set(sys.modules) - modules_before if _import_root(name) in added and not _is_library(name)
        }
        for name in imported:
            del sys.modules[name]
        sys.modules.update(shadowing)
        sys.path[:] = path_before


def _shadowing_modules(folder: Path) -> dict[str, ModuleType]:
    """The user's modules that were imported from elsewhere, and would hide those of their names in `folder`."""
    packages = {name for name in sys.modules if "." not in name and not _is_library(name)}
    found = {
        name: PathFinder.find_spec(name, [str(folder)]) for name in packages if _import_root(name) not in (None, folder)
    }
    hidden = {name for name, spec in found.items() if spec and spec.origin}
    return {name: module for name, module in sys.modules.items() if name.partition(".")[0] in hidden}


def _import_root(name: str) -> Path | None:
    """The folder on the import path that a module's top package was found in."""
    facts = getattr(sys.modules.get(name.partition(".")[0]), "__dict__", {})
    place = next(iter(facts.get("__path__", ())), None) or facts.get("__file__")
    return Path(place).parent.resolve() if isinstance(place, str) else None


def _is_library(name: str) -> bool:
    package, home = name.partition(".")[0], _import_root(name)
    if package in sys.stdlib_module_names or package in ("rlvrambench", "__main__", "__mp_main__"):
        return True
    return home is not None and home.name in _PACKAGE_FOLDERS


def is_installed(path: Path) -> bool:
    """Whether a file is part of Python, of an installed package or of this one, and so is none of the user's."""
    return not _PACKAGE_FOLDERS.isdisjoint(path.parts) or any(map(path.is_relative_to, _PYTHON_AND_US))
