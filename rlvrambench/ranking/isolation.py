"""Checking that an entry's code holds all that it needs: a copy of it must give its answers, as on another machine."""

import os
import re
import site
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import pandas as pd

from rlvrambench.errors import PredictorError
from rlvrambench.files.reading import shown
from rlvrambench.files.writing import real_path, write_files
from rlvrambench.predictors import audit
from rlvrambench.predictors.fresh import run_afresh
from rlvrambench.predictors.loading import is_installed
from rlvrambench.predictors.runner import rounded
from rlvrambench.ranking.code import Code
from rlvrambench.ranking.entries import CODE
from rlvrambench.suite.suite import Suite
from rlvrambench.text import printable

Answers = Mapping[str, pd.DataFrame]  # by suite

# The variables that say how to start programs on this machine. Any other may be a setting of the author's.
_MACHINE_VARIABLES = re.compile(
    r"PATH|PATHEXT|SYSTEMROOT|PYTHONHOME|PYTHONUTF8|LANG|LC_\w+|(DY)?LD_\w+|\w+_NUM_THREADS|\w+_VISIBLE_DEVICES"
)
# Libraries read these of their own accord, for time zones, fonts or the number of cores.
_SYSTEM_FOLDERS = [
    *map(Path, ("/proc", "/sys", "/System", "/Library", os.environ.get("SYSTEMROOT", "C:/Windows"))),
    *(
        real_path(Path(prefix, folder))
        for prefix in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)
        for folder in ("bin", "etc", "lib", "share", "ssl")
    ),
]
_FULL_PATH = re.compile(rb"(?<![\w./~-])(?:/[\w.-]{1,255}){2,15}")


def check_copy(code: Code, suites: Mapping[str, Suite], expected: Answers, pooled: bool) -> set[str]:
    """Run a copy by itself, and then under the audit. Returns the names of those of its files that it opened."""
    tasks = {name: list(suite.tasks()) for name, suite in suites.items()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        scratch = real_path(Path(temporary))
        folder, home = scratch / CODE, scratch / "home"
        folder.mkdir()
        home.mkdir()
        stored = {folder / name: content for name, content in code.files.items()}
        write_files(stored, make_folders=True)
        environment = _bare_environment(home)
        try:
            watch = [folder, *_mentioned_folders(code)]
            copy = run_afresh(code.predictor, tasks, folder=folder, environment=environment, watch=watch)
            # Any other process may read in a folder that the code mentions, so there it must name the file too.
            seen = {path for path in copy.trace.seen if folder in path.parents or code.mentions(path.name)}
            opened = {*copy.trace.read, *seen}
            if not pooled:
                audit.check_labels_unread({*opened, *stored}, suites)
            if copy.error:
                how = "in another folder, with an empty home folder and none of your environment variables"
                raise PredictorError(f"the stored code cannot run by itself, {how}: {copy.error}")
            named = [path for path in copy.trace.read if not is_installed(path) and code.mentions(str(path))]
            if outside := [path for path in users_files(opened, named) if scratch not in path.parents]:
                fix = "Keep each file in the predictor's folder, and find it from __file__."
                raise PredictorError(f"the stored code reads {file_list(outside)}, outside the entry. {fix}")
            _check_same(expected, copy.answers)
            audit.audit(
                code.predictor, suites, tasks, copy.answers, pooled=pooled, folder=folder, environment=environment
            )
        except PredictorError as error:
            raise PredictorError(str(error).replace(str(folder), CODE).replace(str(home), "~")) from None
        return {path.relative_to(folder).as_posix() for path in map(real_path, opened) if path in stored}


def _bare_environment(home: Path) -> dict[str, str]:
    """The seed of `hash()` is fixed, so that a check that passes here passes for everyone."""
    kept = {name: value for name, value in os.environ.items() if _MACHINE_VARIABLES.fullmatch(name)}
    empty = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), str(home))
    return kept | empty | {"PYTHONHASHSEED": "1", "PYTHONUSERBASE": site.getuserbase()}


def _mentioned_folders(code: Code) -> list[Path]:
    """Those of the full paths in its files, which are the only way left for the copy to reach the author's."""
    paths = {Path(os.fsdecode(path)) for content in code.files.values() for path in _FULL_PATH.findall(content)}
    folders = {path if os.path.isdir(path) else path.parent for path in paths}  # noqa: PTH112  (it never raises)
    return sorted(filter(os.path.isdir, folders))


def _check_same(expected: Answers, answers: Answers) -> None:
    lines = []
    for suite, answer in answers.items():
        if found := audit.differences(expected[suite], rounded(answer)):
            lines.append(f"{printable(suite)}: {len(found):,} of {len(answer):,} answers differ")
            lines.append(audit.examples(found, "is {} in the predictions, but {} in this run"))
    if lines:
        causes = (
            "Look for a changed file, an environment variable, randomness without a seed, "
            "or a use of hash() or of the order of a set."
        )
        raise PredictorError("\n".join(["the stored code does not give the entry's predictions.", *lines, causes]))


def users_files(opened: Collection[Path], named: Iterable[Path] = ()) -> list[Path]:
    """Those that another machine may lack. The system's count only if `named`, and a suite's are the audit's matter."""
    paths = set(map(real_path, opened))
    suites = [real_path(path).parent for path in opened if audit.is_label_file(path)]
    system = {path for path in paths if any(map(path.is_relative_to, _SYSTEM_FOLDERS))} - set(map(real_path, named))
    return sorted(path for path in paths - system if not is_installed(path) and path.parent not in suites)


def file_list(paths: list[Path]) -> str:
    """The first few, in full."""
    return ", ".join(map(shown, paths[:5])) + (" and more" if len(paths) > 5 else "")
