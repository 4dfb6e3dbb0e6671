"""A launch command, split as a shell would and sorted into overrides, config files and flags."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import MIB, STDIO, PathLike
from rlvrambench.problems import announce
from rlvrambench.text import listing, quote

if TYPE_CHECKING:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Override as HydraOverride

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_WORDS = 5000

_ASSIGNMENT = re.compile(r"[+~]*[\w.@/][\w.@/-]*\s*=")
_ENVIRONMENT = re.compile(r"[A-Z_][A-Z0-9_]*=")
_DOTTED_KEY = re.compile(r"(?:[+~]+[\w@/]+|[+~]*[\w@/]*\.)[\w.@/-]*\s*=|model_engine=|actor_rollout_ref=")

TWO_WAYS = """no script is run. There are two ways to ask about one:
  1. In the script, put this in place of `python3 -m verl.trainer.main_ppo`, and run it:
       rlvrambench advise --gpu H100
  2. If the script ends in "$@", have Hydra print its config in place of training:
       bash run.sh --cfg job --resolve > run.yaml
       rlvrambench advise --gpu H100 run.yaml"""

_CUT_SHORT = "Look for a space after a backslash: the shell ends the command there, and the later overrides are lost."

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".pbs")
_PROGRAM = re.compile(r"\S*\.py|verl\.[\w.]+|[\w.]*\.main_\w+")
_PPO_TRAINER = re.compile(r"(.*/)?(verl[./]trainer[./])?main_ppo(_sync)?(\.py)?")
_SAYS_NOTHING = re.compile(r"(.*/)?python[\d.]*|env|-u|--|\$[@*]|\$\{[@*](:\d+)?\}")
_ALLOCATOR = re.compile(r"PYTORCH_\w*(ALLOC_CONF|MEMORY_CACHING)=.")

_CONFIG_NAME, _CONFIG_PATH = ("--config-name", "-cn"), ("--config-path", "-cp")
_FLAGS_WITH_VALUE = (*_CONFIG_NAME, *_CONFIG_PATH, "--config-dir", "-cd", "--cfg", "-c", "--package", "-p")
_BARE_FLAGS = ("--resolve", "--multirun", "-m", "--run", "-r", "--info", "-i")
_OWN_CONFIG_FOLDER = re.compile(r"(\./)?config/?|(.*/)?verl/trainer/config/?")
_OWN_CONFIGS = {"ppo_trainer": [], "ppo_megatron_trainer": ["++model_engine=megatron"]}  # and what each one sets


@dataclass
class Command:
    """A launch command, sorted."""

    overrides: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)  # sentences on whatever else sets its memory, out of sight


def read_command(arguments: Iterable[PathLike]) -> Command:
    """Say what each word of a launch command is, and refuse a script or anything else that Hydra would not take."""
    texts = [os.fspath(argument) if isinstance(argument, os.PathLike) else str(argument) for argument in arguments]
    if not all(text.strip() for text in texts):
        raise RlvrambenchError(f"an argument is blank, which Hydra refuses too. {_CUT_SHORT}")
    words = _words_of(texts)
    command = Command()
    if len(texts) > 1 and re.fullmatch(r"\S+[ \t]", texts[-1]):
        command.unseen.append(f"The last argument, {quote(texts[-1])}, ends in a space. {_CUT_SHORT}")
    command.unseen += [f"{quote(word)} changes PyTorch's allocator." for word in words if _ALLOCATOR.match(word)]
    remaining = _without_launcher(words, command)
    while remaining:
        word = remaining.pop(0)
        flag, equals, value = word.partition("=")
        if flag in _FLAGS_WITH_VALUE:
            if not equals and (not remaining or _ASSIGNMENT.match(remaining[0])):
                raise RlvrambenchError(f"{flag} needs a value")
            _take_flag(flag, value if equals else remaining.pop(0), command)
        elif not (word in _BARE_FLAGS or _SAYS_NOTHING.fullmatch(word) or _ENVIRONMENT.match(word)):
            _take_argument(word, words, command)
    return command


def _without_launcher(words: list[str], command: Command) -> list[str]:
    """What comes before the program belongs to the shell, Python or a scheduler, but for overrides and configs."""
    places = [place for place, word in enumerate(words) if "=" not in word and _PROGRAM.fullmatch(word)]
    if not places:
        return list(words)
    if len(places) > 1:
        raise RlvrambenchError(f"{quote(words[places[1]])} is a second program; give one launch at a time")
    start = places[0]
    if not _PPO_TRAINER.fullmatch(words[start]):
        command.unseen.append(f"{quote(words[start])} is not VERL's main_ppo, and may have other defaults and stages.")
    given_before = [
        word
        for previous, word in zip(["", *words], words[:start], strict=False)
        if _DOTTED_KEY.match(word) or (_has_config_suffix(word) and not previous.startswith("-"))
    ]
    return given_before + words[start + 1 :]


def _has_config_suffix(word: str) -> bool:
    return word.lower().endswith(_CONFIG_SUFFIXES) and "=" not in word


def _take_flag(flag: str, value: str, command: Command) -> None:
    advice = "give the config that Hydra prints with --cfg job --resolve"
    if flag in _CONFIG_NAME and value.removesuffix(".yaml") in _OWN_CONFIGS:
        command.overrides[:0] = _OWN_CONFIGS[value.removesuffix(".yaml")]
    elif flag in _CONFIG_NAME or (flag in _CONFIG_PATH and not _OWN_CONFIG_FOLDER.fullmatch(value)):
        command.unseen.append(f"The keys of {flag} {quote(value)} were not read; {advice}.")


def _take_argument(word: str, words: list[str], command: Command) -> None:
    is_deletion = re.fullmatch(r"~[\w.]+", word) is not None
    is_script = word.lower().endswith(_SCRIPT_SUFFIXES)
    exists = os.path.exists(word)  # noqa: PTH110 (Path's raises for a long name)
    if is_deletion or (_ASSIGNMENT.match(word) and not exists):
        command.overrides.append(word)
    elif word.startswith("-") and word != STDIO:
        raise RlvrambenchError(f"{quote(word)} is not an option that advise takes")
    elif not is_script and (exists or word == STDIO or _has_config_suffix(word)):
        command.files.append(word)
    elif "$" in word:
        raise RlvrambenchError(f"{quote(word)} hides some overrides: nothing is expanded, and {TWO_WAYS}")
    else:
        scripts = [other for other in words if other.lower().endswith(_SCRIPT_SUFFIXES) and "=" not in other]
        what = f"{quote(scripts[0])} is a script" if scripts else f"{quote(word)} is not KEY=VALUE or a config file"
        raise RlvrambenchError(f"{what}, and {TWO_WAYS}")


# Splitting the text into words, as a shell would

_CONTINUED_LINE = re.compile(r"\\[ \t]*(?:\r?\n|\Z)")
_QUOTED = r"""'[^']*+'|"(?:\\.|[^"\\])*+\""""
_IN_BRACKETS = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"  # three deep, for $(( (a + b) * 2 ))
_SUBSTITUTION = rf"\${_IN_BRACKETS}|`[^`]*+`"
_TOKEN = re.compile(
    rf"""
      (?P<comment> \#[^\n]* )
    | (?P<duplication> \d?[<>]&[\d-] )
    | (?P<redirection> [\d&]?[<>]+&? )
    | (?P<separator> [|&;]+ )
    | (?P<word> (?: {_QUOTED} | {_SUBSTITUTION} | \\. | [^\s'"\\|&;<>] )++ )
    | (?P<open_quote> \S )
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class _Token:
    kind: str  # the name of a group in _TOKEN
    text: str


def _words_of(texts: list[str]) -> list[str]:
    """The words that the launch itself would be given. Each argument is one word, a whole command, or a part of one."""
    if sum(map(len, texts)) > MIB:
        raise RlvrambenchError("the overrides are longer than the limit of 1 MiB")
    tokens = [token for text in texts for token in _tokens_of_argument(text)]
    if len(tokens) > _MAX_WORDS:
        raise RlvrambenchError(f"the overrides have more than the limit of {_MAX_WORDS:,} words")
    if hidden := _hidden_overrides(tokens):
        announce(f"a '#' or a redirection hides {listing(hidden)}, which was not read; a shell would drop it too")
    commands = _commands(tokens)
    launches = [words for words in commands if any(map(_is_override_or_config, words))]
    if len(launches) > 1:
        second = next(word for word in launches[1] if _is_override_or_config(word))
        raise RlvrambenchError(
            f"a '|', ';' or '&' cuts {quote(second)} off from the launch; give one command at a time"
        )
    if not launches:
        return [word for words in commands for word in words]
    earlier_commands = commands[: commands.index(launches[0])]
    return [word for words in earlier_commands for word in words if _ENVIRONMENT.match(word)] + launches[0]


def _hidden_overrides(tokens: list[_Token]) -> list[str]:
    """The overrides that are inside a comment, or that stand where a redirection's file should."""
    commented = [word for token in tokens if token.kind == "comment" for word in token.text.replace("#", " ").split()]
    redirected_to = [token.text for previous, token in pairwise(tokens) if previous.kind == "redirection"]
    return [word for word in (*commented, *redirected_to) if _DOTTED_KEY.match(word)]


def _is_override_or_config(word: str) -> bool:
    is_config = word.lower().endswith(_CONFIG_SUFFIXES) and os.path.isfile(word)  # noqa: PTH113 (Path's can raise)
    return is_config or _DOTTED_KEY.match(word) is not None


def _tokens_of_argument(argument: str) -> list[_Token]:
    if os.path.exists(argument):  # noqa: PTH110 (Path's raises for a long name)
        return [_Token("word", argument)]
    text = _CONTINUED_LINE.sub(" ", argument).strip()
    tokens = [_Token(str(found.lastgroup), found[0]) for found in _TOKEN.finditer(text)]
    if _is_one_override(text, tokens):
        return [_Token("word", text)]
    if any(token.kind == "open_quote" for token in tokens):
        raise RlvrambenchError("cannot split the overrides: no closing quotation")
    return [_Token("word", _unquoted(token.text)) if token.kind == "word" else token for token in tokens]


def _is_one_override(text: str, tokens: list[_Token]) -> bool:
    """One override keeps its quotes, which are Hydra's. Its value may have spaces, as in `logger=[a, b]`."""
    if not _ASSIGNMENT.match(text):
        return False
    later = tokens[1:]
    if later and _DOTTED_KEY.match(text) and _parsed(text) and not any(_is_override_or_config(t.text) for t in later):
        return True
    if any(_stands_alone(token.text.strip("'\"")) for token in later):
        return False
    kinds = {token.kind for token in later}
    return kinds <= {"word"} or "open_quote" in kinds  # a lone apostrophe shows that a shell has been here first


def _stands_alone(word: str) -> bool:
    """Whether a word is more than the rest of the value before it."""
    is_file = word.lower().endswith((*_CONFIG_SUFFIXES, ".sh"))
    return is_file or word.startswith(("--", "-c", "$", "~")) or _ASSIGNMENT.match(word) is not None


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))  # only a substitution has a space outside quotes
    except ValueError:
        return word


def _commands(tokens: list[_Token]) -> list[list[str]]:
    """The words of each command. A redirection takes its file with it, and the command goes on after them."""
    commands: list[list[str]] = [[]]
    previous_kind = ""
    for token in tokens:
        is_redirected_to = previous_kind == "redirection"
        if token.kind == "separator":
            commands.append([])
        elif token.kind == "word" and token.text.strip() and not is_redirected_to:
            commands[-1].append(token.text.strip())
        previous_kind = token.kind
    return commands


# One override, in Hydra's grammar

MAX_SWEEP = 256
_LONGEST_PARSED = 10_000  # characters; only free text, such as a chat template, is longer


@dataclass(frozen=True)
class Override:
    """One change to a config."""

    name: str
    values: tuple[Any, ...]  # its value, or each value of a sweep; none if the key is deleted
    pluses: str | None = None  # those that were typed before its name; None if it was not typed


def parse_override(word: str) -> Override:
    """Read one override. A value that Hydra cannot parse is kept as text, which matters only if its key does."""
    key, equals, text = (part.strip() for part in word.partition("="))
    name = key.lstrip("+")
    pluses = key.removesuffix(name)
    if key.startswith("~") and not key.startswith("~."):
        return Override(key[1:], ())
    parsed = _parsed(key + equals + text)
    if parsed is None:
        if text.startswith("{") and not text.startswith(("{%", "{{")):  # those two start a template
            raise RlvrambenchError(f"Hydra cannot read the dictionary in {quote(word)}; its form is {{a:1,b:2}}")
        return Override(name, (text,), pluses)
    return Override(name, _swept_values(parsed, word) if parsed.is_sweep_override() else (parsed.value(),), pluses)


def _parsed(text: str) -> "HydraOverride | None":
    from hydra.errors import HydraException

    try:
        return _parser().parse_override(text) if len(text) <= _LONGEST_PARSED else None
    except (HydraException, RecursionError, ValueError):
        return None


@cache
def _parser() -> "OverridesParser":
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def _swept_values(parsed: "HydraOverride", word: str) -> tuple[Any, ...]:
    from hydra.core.override_parser.types import ChoiceSweep, RangeSweep

    sweep = parsed.value()
    values: list[Any] = []
    try:
        if isinstance(sweep, ChoiceSweep):
            values = [_plain(value) for value in sweep.list]
        elif isinstance(sweep, RangeSweep):
            values = list(islice(sweep.range(), MAX_SWEEP + 1))
    except (ValueError, ArithmeticError, RuntimeError):  # a step of 0, or a bound that is no finite number
        values = []
    if not 0 < len(values) <= MAX_SWEEP:
        raise RlvrambenchError(f"the sweep {quote(word)} must list from 1 to {MAX_SWEEP} values, as in a=1,2,3")
    return tuple(values)


def _plain(value: Any) -> Any:
    """Within a sweep, Hydra leaves quoted text wrapped."""
    from hydra.core.override_parser.types import QuotedString

    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
