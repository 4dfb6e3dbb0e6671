"""An entry's code: the source and data files that a predictor used, and the packages that it needs."""

import os
import platform
import re
import sys
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from rlvrambench.errors import PredictorError
from rlvrambench.files.reading import MIB, decode_text, read_bytes, shown
from rlvrambench.files.writing import real_path
from rlvrambench.predictors.loading import is_installed, is_module, split_spec
from rlvrambench.predictors.tracing import Trace
from rlvrambench.text import listing, printable
from rlvrambench.version import __version__

LIMIT_MIB = 20  # of all of an entry's source and data files
_SCRIPT_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#.*\n)*?)# ///[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Code:
    """A predictor that runs from a folder with only these files."""

    predictor: str  # as `predict` takes it, in that folder
    files: dict[str, bytes]  # by their paths there
    environment: dict[str, str] = field(default_factory=dict)  # the versions that it ran with

    @property
    def main_file(self) -> str:
        """The file that `predictor` names, which must be among them."""
        for name in _possible_files(self.predictor):
            if name in self.files:
                return name
        raise PredictorError(
            f"{printable(self.predictor)} has no source of its own that an entry could store; "
            "write a .py file with a function that calls it"
        )

    def mentions(self, text: str) -> bool:
        """Whether any of its files holds this text."""
        return any(os.fsencode(text) in content for content in self.files.values())

    def under(self, folder: str) -> "Code":
        """The same, one or more folders further down. Only a predictor that is named by its file can be moved."""
        files = {f"{folder}/{name}": content for name, content in self.files.items()}
        return replace(self, predictor=f"{folder}/{self.predictor}", files=files)


def _possible_files(spec: str) -> list[str]:
    source, _ = split_spec(spec)
    path = source.replace(".", "/")
    return [source] if source.lower().endswith(".py") else [f"{path}/__init__.py", f"{path}.py"]


def own_folder(spec: str) -> Path:
    """The folder that holds a predictor's file, or the top package of its module."""
    source, _ = split_spec(spec)
    if not is_module(source):
        return real_path(Path(source)).parent
    package = source.partition(".")[0]
    found = PathFinder.find_spec(package, [str(Path.cwd()), *sys.path])
    if found is None and package not in sys.modules:  # it may be installed for editing, with a finder of its own
        found = find_spec(package)
    place = found and next(iter(found.submodule_search_locations or ()), found.origin)
    return real_path(Path(place).parent if place else Path())


def read_files(paths: Mapping[str, Path]) -> dict[str, bytes]:
    """The bytes of each file, in the order of the names."""
    return {name: read_bytes(paths[name], LIMIT_MIB) for name in sorted(paths)}


def check_size(sizes: Mapping[str, int]) -> None:
    """Refuse files that are too large for an entry, taken together."""
    if sum(sizes.values()) > LIMIT_MIB * MIB:
        largest = [f"{name} ({sizes[name] / MIB:,.1f} MiB)" for name in sorted(sizes, key=lambda name: -sizes[name])]
        raise PredictorError(f"an entry holds at most {LIMIT_MIB} MiB of code and data, not {listing(largest, 5)}")


def collect(spec: str, folder: Path, trace: Trace) -> Code:
    """The code of a predictor that has run: the user's modules, and the other files that it read in its own folder."""
    source, function = split_spec(spec)
    script = None if is_module(source) else real_path(Path(source))
    paths = {name: path for path in (trace.read | trace.seen) - set(trace.modules) if (name := _name_in(folder, path))}
    for path, module in trace.modules.items():
        if path.is_relative_to(folder) and (script or not module):
            paths[path.relative_to(folder).as_posix()] = path
        elif module:  # wherever it was found, this is where an import of its name finds it
            paths[module.replace(".", "/") + ("/__init__.py" if path.name == "__init__.py" else ".py")] = path
    paths = {name: path for name, path in paths.items() if path.is_file()}
    check_size({name: path.stat().st_size for name, path in paths.items()})
    own_packages = {module.partition(".")[0] for module in trace.modules.values()}
    packages = (trace.packages - own_packages) | {"numpy", "pandas"}  # a task is made of these two
    return Code(f"{script.name if script else source}:{function}", read_files(paths), _versions(packages))


def _name_in(folder: Path, path: Path) -> str | None:
    """None for a file that lies elsewhere, if only through a link, or that is hidden, as secrets often are."""
    opened, real = Path(os.path.normpath(path)), real_path(path)
    if not real.is_relative_to(folder) or is_installed(real):
        return None
    name = (opened if opened.is_relative_to(folder) else real).relative_to(folder)
    return None if any(part.startswith(".") for part in name.parts) else name.as_posix()


def _versions(imported: Iterable[str]) -> dict[str, str]:
    """Of Python, and of the installed packages that have these modules, by their names on PyPI."""
    providers = {**metadata.packages_distributions(), "rlvrambench": ["rlvrambench"]}
    packages = {package for module in imported for package in providers.get(module, ()) if package}
    return {name: version for name in ["python", *sorted(packages)] if (version := installed_version(name))}


def installed_version(package: str) -> str | None:
    """None for a package that is not installed. This one can run from a clone, without being so."""
    try:
        known = {"python": platform.python_version(), "rlvrambench": __version__}
        return known.get(package) or metadata.version(package)
    except (metadata.PackageNotFoundError, ValueError):
        return None


def check_packages_of(spec: str) -> None:
    """As `check_packages`, for a predictor that has yet to run, and would fail on the first import that it lacks."""
    for name in _possible_files(spec):
        if Path(name).is_file():
            return check_packages(read_bytes(name, LIMIT_MIB), name)


def check_packages(source: bytes, file: str) -> None:
    """Name all that the file's PEP 723 block asks for and this Python lacks. Nothing is ever installed."""
    python, requirements = _declared(source, file)
    missing = []
    if not python.contains(platform.python_version(), prereleases=True):
        missing.append(f"Python {python} (this is {platform.python_version()})")
    for requirement in requirements:
        if requirement.marker and not requirement.marker.evaluate():
            continue
        version = installed_version(requirement.name)
        if version is None:
            missing.append(str(requirement))
        elif not requirement.specifier.contains(version, prereleases=True):
            missing.append(f"{requirement} (this is {version})")
    if missing:
        raise PredictorError(
            f"{shown(file)} needs what is not installed here: {listing(missing, 50)}. "
            "rlvrambench installs nothing; install what you trust, and try again"
        )


def _declared(source: bytes, file: str) -> tuple[SpecifierSet, list[Requirement]]:
    """The versions of Python and the packages in a PEP 723 block: TOML, in a comment."""
    text, fault = "\n".join(decode_text(source).splitlines()), f"the `# /// script` block of {shown(file)}"
    blocks = _SCRIPT_BLOCK.findall(text)
    if len(blocks) > 1 or len(blocks) < len(re.findall(r"^# /// script\s*$", text, re.MULTILINE)):
        raise PredictorError(f"{fault} must stand once, with a # before each line and `# ///` as its last")
    try:
        table = tomllib.loads(re.sub(r"(?m)^# ?", "", "".join(blocks)))
        python, packages = table.get("requires-python", ""), table.get("dependencies", [])
        if not isinstance(packages, list) or not all(isinstance(item, str) for item in (python, *packages)):
            raise ValueError("dependencies must be a list of texts in quotes, and requires-python one such text")
        return SpecifierSet(python), [Requirement(package) for package in packages]
    except (ValueError, RecursionError) as error:
        raise PredictorError(f"{fault} cannot be read: {printable(str(error).splitlines()[0][:200])}") from None
