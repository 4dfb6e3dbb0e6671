"""Finding a predictor by its name, file or module, and leaving no trace of its code in this process."""

import importlib
import os
import sys
import tempfile
import traceback
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from importlib.machinery import NamespaceLoader, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from rlvrambench.errors import PredictorError, SuiteError
from rlvrambench.files.reading import BASELINES, DATA, shown
from rlvrambench.files.writing import real_path
from rlvrambench.predictors.builtin.learned import from_estimator
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.suite.tasks import Predictor
from rlvrambench.text import listing, printable, quote, unknown

_STAND_IN = """import pathlib
__file__ = {path}
exec(compile(pathlib.Path(__file__).read_bytes(), __file__, "exec"))
"""
_PACKAGE_FOLDERS = ("site-packages", "dist-packages", ".dist-info", ".egg-info")
_PYTHON_AND_US = (Path(os.__file__).resolve().parent, Path(__file__).resolve().parents[1], DATA, BASELINES)
_OUR_FRAMES = ("rlvrambench.predictors.loading", "rlvrambench.predictors.runner", "contextlib", "importlib")
_STATS_BY_TIME = SourceFileLoader.path_stats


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
def loaded(predictor: Any) -> Iterator[Predictor]:
    """The function of a predictor in any form. Afterwards the working folder and the imports are as they were."""
    with chdir(Path.cwd()):
        if not isinstance(predictor, str):
            yield _as_function(predictor, "the predictor")
        elif predictor in BUILT_INS:
            yield BUILT_INS[predictor].predict
        else:
            source, name = split_spec(predictor)
            with _imported(source) as module:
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


def is_module(source: str) -> bool:
    """Whether `source` is a module's name, and not a file's."""
    is_dotted_name = all(part.isidentifier() for part in source.split("."))
    return is_dotted_name and not source.lower().endswith(".py") and not Path(source).is_file()


@contextmanager
def _imported(source: str) -> Iterator[ModuleType]:
    if is_module(source):
        with _importing_from(Path.cwd()):
            with user_errors(f"loading {source}"):
                module = importlib.import_module(source)
            yield module
        return
    path = Path(source)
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
    """As when Python runs a script: modules in `folder` can be imported, and each of the user's is read as it is now.

    None stays imported, or the next predictor's `import helper` would find this one's.
    """
    path_before, callers_modules = list(sys.path), _unimport_users_modules()
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    SourceFileLoader.path_stats = _stats_by_content  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        SourceFileLoader.path_stats = _STATS_BY_TIME  # type: ignore[method-assign]
        _unimport_users_modules()
        sys.modules.update(callers_modules)
        sys.path[:] = path_before


def _stats_by_content(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
    """Cached bytecode is keyed by the source's size and its time in seconds, which a quick edit leaves as they were."""
    stats = _STATS_BY_TIME(loader, path)
    return stats if is_installed(real_path(Path(path))) else {**stats, "mtime": zlib.crc32(loader.get_data(path))}


def _unimport_users_modules() -> dict[str, ModuleType]:
    """Take them out of `sys.modules`. A package with compiled parts stays, since few can be imported twice."""
    staying = {"__main__", "__mp_main__"}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package not in staying and not _is_users_source(module):
            staying.add(package)
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] not in staying}


def _is_users_source(module: ModuleType) -> bool:
    facts = getattr(module, "__dict__", {})  # asking for an attribute would load a lazy module
    file = facts.get("__file__")
    if not isinstance(file, str):
        return isinstance(facts.get("__loader__"), NamespaceLoader)  # a folder without __init__.py
    return file.endswith(".py") and not is_installed(real_path(Path(file)))


def is_installed(path: Path) -> bool:
    """Whether a file is part of Python, of an installed package or of this one, and so is none of the user's."""
    return any(part.endswith(_PACKAGE_FOLDERS) for part in path.parts) or any(map(path.is_relative_to, _PYTHON_AND_US))
