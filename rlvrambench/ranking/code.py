"""An entry's code: the source files that a predictor used, and the packages that it declares."""

import ast
import platform
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rlvrambench.errors import PredictorError
from rlvrambench.files.reading import decode_text, read_bytes, shown
from rlvrambench.predictors.loading import is_module, split_spec
from rlvrambench.problems import announce
from rlvrambench.text import listing, printable

_LIMIT_MIB = 4  # of one source file
_ALWAYS_THERE = {"rlvrambench", "numpy", "pandas", "scipy", "sklearn", *sys.stdlib_module_names}
_SCRIPT_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#.*\n)*?)# ///[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Code:
    """A predictor that runs from a folder with only these files."""

    predictor: str  # as `predict` takes it, in that folder
    files: dict[str, bytes]  # by their paths there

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


def _possible_files(spec: str) -> list[str]:
    source, _ = split_spec(spec)
    path = source.replace(".", "/")
    return [source] if source.lower().endswith(".py") else [f"{path}/__init__.py", f"{path}.py"]


def read_files(paths: Mapping[str, Path]) -> dict[str, bytes]:
    """The source in each file, in the order of the names."""
    return {name: read_bytes(paths[name], _LIMIT_MIB) for name in sorted(paths)}


def collect(spec: str, modules: Mapping[Path, str]) -> Code:
    """The code of a predictor that has run. `modules` are the user's files that it ran, with their modules' names."""
    source, function = split_spec(spec)
    script = None if is_module(source) else Path(source).resolve()
    paths = {}
    for path, module in modules.items():
        if script and path.is_relative_to(script.parent):
            paths[path.relative_to(script.parent).as_posix()] = path
        elif module:  # wherever it was found, this is where an import of its name finds it
            paths[module.replace(".", "/") + ("/__init__.py" if path.name == "__init__.py" else ".py")] = path
    sources = {name: path for name, path in paths.items() if name.lower().endswith(".py")}
    return Code(f"{script.name if script else source}:{function}", read_files(sources))


def check_packages_of(spec: str) -> None:
    """As `check_packages`, for a predictor that has yet to run, and would fail on the first import that it lacks."""
    for name in _possible_files(spec):
        if Path(name).is_file():
            return check_packages(read_bytes(name, _LIMIT_MIB), name)


def check_packages(source: bytes, file: str) -> None:
    """Name all that the file's PEP 723 block asks for and this Python lacks. Nothing is ever installed."""
    python, requirements = _declared(source, file)
    missing = []
    if not python.contains(platform.python_version(), prereleases=True):
        missing.append(f"Python {python} (this is {platform.python_version()})")
    for requirement in requirements:
        if requirement.marker and not requirement.marker.evaluate():
            continue
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            if requirement.name != "rlvrambench":  # which can run from a clone, without being installed
                missing.append(str(requirement))
            continue
        if not requirement.specifier.contains(version, prereleases=True):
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


def warn_of_undeclared_packages(code: Code) -> None:
    """Name the installed packages that the code imports, and that whoever reruns it would not know to install."""
    own = {part.removesuffix(".py") for name in code.files for part in name.split("/")}
    imported = {name for source in code.files.values() for name in _imports(source)} - own - _ALWAYS_THERE
    providers = metadata.packages_distributions() if imported else {}
    _, requirements = _declared(code.files[code.main_file], code.main_file)
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    used = [providers[name] for name in sorted(imported) if name in providers]
    if undeclared := [names[0] for names in used if declared.isdisjoint(map(canonicalize_name, names))]:
        announce(
            f"the code imports packages that it does not declare: {listing(undeclared)}. "
            f"List them under dependencies in a `# /// script` block (PEP 723) in {shown(code.main_file)}"
        )


def _imports(source: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
