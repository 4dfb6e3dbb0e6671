"""The Hydra job that a command started, and the config that Hydra saved for that very process."""

import glob
import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
import yaml  # type: ignore[import-untyped,unused-ignore]

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import shown
from rlvrambench.lab.recording.record import stored_shapes
from rlvrambench.lab.verl.command import parse_override
from rlvrambench.lab.verl.config import Tree, leaves, merged, read_flat_config
from rlvrambench.lab.verl.keys import KEYS, MODEL
from rlvrambench.lab.verl.privacy import WITHHELD, shareable
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.suite.models import cached_model, local_model

_OVERRIDE = re.compile(r"~\w|\+{0,2}\w[\w./@-]*=")
_HYDRAS_OWN = re.compile(r"[+~]*hydra[./]")  # overrides.yaml leaves these out


@dataclass(frozen=True)
class JobConfig:
    """A job's config and its model's shapes, as a record holds them."""

    values: dict[str, Any]
    model: dict[str, Any] | None


def read_config(path: Path) -> JobConfig:
    """The config in a file."""
    config = read_flat_config(path)
    if not config.keys() & KEYS:
        raise RlvrambenchError(f"{shown(path)} holds none of VERL's keys; give what --cfg job --resolve prints")
    return _for_record(config, Path())


def _for_record(config: dict[str, Any], working_folder: Path) -> JobConfig:
    """The model's shapes are read now, since the record will not have its path."""
    path, model = config.get(MODEL), None
    if isinstance(path, str) and path:
        local = os.path.join(working_folder.absolute(), os.path.expanduser(path))  # noqa: PTH111, PTH118 (they never raise)
        config = config | {MODEL: local if os.path.isdir(local) else path}  # noqa: PTH112
        with suppress(RlvrambenchError):  # a kind of model that is not modelled can still be recorded
            model = local_model(config[MODEL]) or cached_model(path)
    return JobConfig(shareable(config), stored_shapes(model) if model else None)


class Jobs:
    """The jobs of VERL that have been seen among a command's processes."""

    def __init__(self) -> None:
        self.configs: list[JobConfig] = []
        self.found_anothers = False
        self.environment = dict(os.environ)  # the job's, once it is found
        self._started = time.time()
        self._job: psutil.Process | None = None
        self._pids: list[int] = []
        self._family: list[psutil.Process] = []
        self._tried: set[tuple[object, ...]] = set()

    def look(self, command: psutil.Process) -> None:
        """Look once among the command and its descendants."""
        with suppress(psutil.Error):
            for process in self._candidates(command):
                # A process may end at any moment, and its files may be half written.
                with suppress(psutil.Error, OSError, yaml.YAMLError, RlvrambenchError):
                    self._look_at(process)

    def keys_unlike(self, given: JobConfig) -> list[str]:
        """The modelled keys in which a job is known to differ from a config that the user gave."""
        return [key for config in self.configs[:1] for key in _differing_keys(config.values, given.values)]

    def _candidates(self, command: psutil.Process) -> list[psutil.Process]:
        if self._job and self._job.is_running():  # Ray starts hundreds of processes under it
            return [self._job]
        if (pids := psutil.pids()) != self._pids:  # finding descendants reads a file for each process of the machine
            self._pids, self._family = pids, [command, *command.children(recursive=True)]
        return self._family

    def _look_at(self, process: psutil.Process) -> None:
        arguments, here = process.cmdline(), Path(process.cwd())
        for folder, names in _job_folders(process, arguments, here, self._started).items():
            overrides = folder / ".hydra" / "overrides.yaml"  # the last of Hydra's files to be written
            if not (overrides.is_file() and overrides.stat().st_size):
                continue
            attempt = (process.pid, tuple(arguments), folder, overrides.stat().st_mtime_ns)
            if attempt in self._tried:
                continue
            environment = process.environ()
            # Parsing is slow. Meanwhile the process may end, and another job may overwrite the files.
            with tempfile.TemporaryDirectory() as scratch:
                copy = shutil.copytree(overrides.parent, Path(scratch) / "hydra")
                self._tried.add(attempt)
                config = _own_config(copy, names, arguments)
            if config is None:
                self.found_anothers = True
            elif config.keys() & KEYS:
                self._job, self.environment = process, environment
                if (shared := _for_record(config, here)) not in self.configs:
                    self.configs.append(shared)
                return


def _job_folders(process: psutil.Process, arguments: list[str], here: Path, since: float) -> dict[Path, set[str]]:
    """The folders where Hydra may have saved a process's config, each with the names that its job could have.

    A job holds its log open there, but importing vLLM closes it. So a Python program's usual places count too:
    Hydra's run folder, and the working folder `here`, which hydra.job.chdir makes the job's.
    """
    logs = [Path(file.path) for file in process.open_files() if file.path.endswith(".log")]
    folders = {log.parent: {log.stem} for log in logs}
    programs = {Path(word).stem for word in arguments if word.endswith(".py") and "=" not in word}
    programs |= {module.rpartition(".")[2] for flag, module in pairwise(arguments) if flag == "-m"}
    if not programs:
        return folders
    own_keys = {key.lstrip("+"): value.strip("'\"") for key, _, value in (word.partition("=") for word in arguments)}
    names = {own_keys["hydra.job.name"]} if "hydra.job.name" in own_keys else programs
    run_dir = re.sub(r"\$\{.*?\}+", "*", glob.escape(own_keys.get("hydra.run.dir", "outputs/${date}/${time}")))
    for folder in (here, *(here / found for found in glob.glob(run_dir, root_dir=here))):  # noqa: PTH207 (may be absolute)
        with suppress(OSError):
            if (folder / ".hydra" / "overrides.yaml").stat().st_mtime >= since:
                folders[folder] = folders.get(folder, set()) | names
    return folders


def _own_config(saved: Path, names: set[str], arguments: list[str]) -> dict[str, Any] | None:
    """Jobs that start from one folder in the same second share their folder, and each writes all its files anew."""
    config_file, overrides_file = saved / "config.yaml", saved / "overrides.yaml"
    overrides = [word for word in arguments[1:] if _OVERRIDE.match(word) and not _HYDRAS_OWN.match(word)]
    is_being_replaced = config_file.stat().st_mtime_ns > overrides_file.stat().st_mtime_ns
    if is_being_replaced or yaml.safe_load(overrides_file.read_bytes()) != overrides:
        return None
    if (saved / "hydra.yaml").exists() and not _is_same_program(saved / "hydra.yaml", names, arguments):
        return None
    config = read_flat_config(config_file)
    return config if _shows_overrides(config, overrides) else None


def _is_same_program(hydra_file: Path, names: set[str], arguments: list[str]) -> bool:
    """Jobs with the same overrides may still start from different configs."""
    hydra = dict(leaves(yaml.safe_load(hydra_file.read_bytes()) or {}))
    name, folder = _flag(arguments, "--config-name", "-cn"), _flag(arguments, "--config-path", "-cp")
    return (
        hydra.get("hydra.job.name") in names
        and name in (None, hydra.get("hydra.job.config_name"))
        and (folder is None or Path(folder).name in str(hydra.get("hydra.runtime.config_sources")))
    )


def _flag(arguments: list[str], *names: str) -> str | None:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("-") else [word])]
    values = [value for flag, value in pairwise(words) if flag in names]
    return values[-1] if values else None


def _shows_overrides(config: dict[str, Any], overrides: list[str]) -> bool:
    """Of two jobs that write at once, one may be the last to write its config and the other its overrides."""
    wanted: Tree = {}
    for override in map(parse_override, overrides):
        wanted = merged(wanted, override.name, override.values[0] if override.values else None)
    return not _differing_keys(config, dict(leaves(wanted)))


def _differing_keys(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    def is_known(config: dict[str, Any], key: str) -> bool:
        return key in config and not any(mark in str(config[key]) for mark in ("${", WITHHELD))

    shared = [key for key in KEYS if is_known(one, key) and is_known(other, key)]
    return [key for key in shared if plain_value(one[key]) != plain_value(other[key])]
