"""Sort the words of a launch command into overrides, config files, the launcher and Hydra's own flags."""

import os
import re
from dataclasses import dataclass, field

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import STDIO
from rlvrambench.text import quote
from rlvrambench.verl.words import ASSIGNMENT, CONFIG_SUFFIXES, DOTTED_KEY, ENVIRONMENT

TWO_WAYS = """no script is run. There are two ways to ask about one:
  1. In the script, put this in place of `python3 -m verl.trainer.main_ppo`, and run it:
       rlvrambench advise --gpu H100
  2. If the script ends in "$@", have Hydra print its config in place of training:
       bash run.sh --cfg job --resolve > run.yaml
       rlvrambench advise --gpu H100 run.yaml"""

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".pbs")
_PROGRAM = re.compile(r"\S*\.py|verl\.[\w.]+|[\w.]*\.main_\w+")
_PPO_TRAINER = re.compile(r"(.*/)?(verl[./]trainer[./])?main_ppo(_sync)?(\.py)?")
_SAYS_NOTHING = re.compile(r"(.*/)?python[\d.]*|env|-u|--|\$[@*]|\$\{[@*](:\d+)?\}")
_ALLOCATOR = re.compile(r"PYTORCH_\w*(ALLOC_CONF|MEMORY_CACHING)=.")

_CONFIG_NAME, _CONFIG_PATH = ("--config-name", "-cn"), ("--config-path", "-cp")
_FLAGS_WITH_VALUE = (*_CONFIG_NAME, *_CONFIG_PATH, "--config-dir", "-cd", "--cfg", "-c", "--package", "-p")
_BARE_FLAGS = ("--resolve", "--multirun", "-m", "--run", "-r", "--info", "-i")
_OWN_CONFIG_FOLDER = re.compile(r"(\./)?config/?|(.*/)?verl/trainer/config/?")
_OWN_CONFIGS = {"ppo_trainer": [], "ppo_megatron_trainer": ["model_engine=megatron"]}  # and what each one sets


@dataclass
class Command:
    """A launch command, sorted.

    Attributes:
        overrides: Its overrides, as typed.
        files: The config files that it names.
        unseen: Sentences on whatever else sets its memory, out of sight.
    """

    overrides: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)


def sort_words(words: list[str]) -> Command:
    """Say what each word of a launch command is.

    Args:
        words: The result of `words_of`.

    Returns:
        The command.

    Raises:
        RlvrambenchError: A word is a script, or is nothing that Hydra would take.
    """
    command = Command()
    command.unseen += [f"{quote(word)} changes PyTorch's allocator." for word in words if _ALLOCATOR.match(word)]
    remaining = _without_launcher(words, command)
    while remaining:
        word = remaining.pop(0)
        flag, equals, value = word.partition("=")
        if flag in _FLAGS_WITH_VALUE:
            if not equals and (not remaining or ASSIGNMENT.match(remaining[0])):
                raise RlvrambenchError(f"{flag} needs a value")
            _take_flag(flag, value if equals else remaining.pop(0), command)
        elif not (word in _BARE_FLAGS or _SAYS_NOTHING.fullmatch(word) or ENVIRONMENT.match(word)):
            _take_argument(word, words, command)
    return command


def _without_launcher(words: list[str], command: Command) -> list[str]:
    """What comes before the program belongs to the shell, Python or a scheduler, unless it is a setting."""
    places = [place for place, word in enumerate(words) if "=" not in word and _PROGRAM.fullmatch(word)]
    if not places:
        return list(words)
    if len(places) > 1:
        raise RlvrambenchError(f"{quote(words[places[1]])} is a second program; give one launch at a time")
    start = places[0]
    if not _PPO_TRAINER.fullmatch(words[start]):
        command.unseen.append(f"{quote(words[start])} is not VERL's main_ppo, and may have other defaults and stages.")
    settings_before = [
        word
        for previous, word in zip(["", *words], words[:start], strict=False)
        if DOTTED_KEY.match(word) or (_has_config_suffix(word) and not previous.startswith("-"))
    ]
    return settings_before + words[start + 1 :]


def _has_config_suffix(word: str) -> bool:
    return word.lower().endswith(CONFIG_SUFFIXES) and "=" not in word


def _take_flag(flag: str, value: str, command: Command) -> None:
    advice = "give the config that Hydra prints with --cfg job --resolve"
    if flag in _CONFIG_NAME and value.removesuffix(".yaml") in _OWN_CONFIGS:
        command.overrides[:0] = _OWN_CONFIGS[value.removesuffix(".yaml")]
    elif flag in _CONFIG_NAME or (flag in _CONFIG_PATH and not _OWN_CONFIG_FOLDER.fullmatch(value)):
        command.unseen.append(f"The settings of {flag} {quote(value)} were not read; {advice}.")


def _take_argument(word: str, words: list[str], command: Command) -> None:
    is_deletion = re.fullmatch(r"~[\w.]+", word) is not None
    is_script = word.lower().endswith(_SCRIPT_SUFFIXES)
    exists = os.path.exists(word)  # noqa: PTH110 (Path's raises for a long name)
    if is_deletion or (ASSIGNMENT.match(word) and not exists):
        command.overrides.append(word)
    elif word.startswith("-") and word != STDIO:
        raise RlvrambenchError(f"{quote(word)} is not an option that advise takes")
    elif not is_script and (exists or word == STDIO or _has_config_suffix(word)):
        command.files.append(word)
    elif "$" in word:
        raise RlvrambenchError(f"{quote(word)} hides some settings: nothing is expanded, and {TWO_WAYS}")
    else:
        scripts = [other for other in words if other.lower().endswith(_SCRIPT_SUFFIXES) and "=" not in other]
        what = f"{quote(scripts[0])} is a script" if scripts else f"{quote(word)} is not KEY=VALUE or a config file"
        raise RlvrambenchError(f"{what}, and {TWO_WAYS}")
