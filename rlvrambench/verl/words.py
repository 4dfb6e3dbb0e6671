"""Split a pasted launch command into words, as a shell would. Nothing is ever run or expanded."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import MIB, PathLike
from rlvrambench.problems import announce
from rlvrambench.text import listing, quote

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
MAX_WORDS = 5000

ASSIGNMENT = re.compile(r"[+~]*[\w.@/][\w.@/-]*\s*=")
ENVIRONMENT = re.compile(r"[A-Z_][A-Z0-9_]*=")
DOTTED_KEY = re.compile(r"(?:[+~]+[\w@/]+|[+~]*[\w@/]*\.)[\w.@/-]*\s*=|model_engine=|actor_rollout_ref=")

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


def words_of(arguments: Iterable[PathLike]) -> list[str]:
    """Find the words that the launch itself would be given.

    Args:
        arguments: Each is one word that a shell has already unquoted, or a whole command, or a part of one.

    Returns:
        The words, without quotes, comments and redirections. Of other commands, only earlier variables are kept.

    Raises:
        RlvrambenchError: A quote is left open, there are several launches, or there is too much text.
    """
    texts = [os.fspath(argument) if isinstance(argument, os.PathLike) else str(argument) for argument in arguments]
    if sum(map(len, texts)) > MIB:
        raise RlvrambenchError("the overrides are longer than the limit of 1 MiB")
    tokens = [token for text in texts for token in _tokens_of_argument(text)]
    if len(tokens) > MAX_WORDS:
        raise RlvrambenchError(f"the overrides have more than the limit of {MAX_WORDS:,} words")
    if hidden := _hidden_settings(tokens):
        announce(f"a '#' or a redirection hides {listing(hidden)}, which was not read; a shell would drop it too")
    commands = _commands(tokens)
    launches = [words for words in commands if any(map(_is_setting, words))]
    if len(launches) > 1:
        second = next(word for word in launches[1] if _is_setting(word))
        raise RlvrambenchError(
            f"a '|', ';' or '&' cuts {quote(second)} off from the launch; give one command at a time"
        )
    if not launches:
        return [word for words in commands for word in words]
    earlier_commands = commands[: commands.index(launches[0])]
    return [word for words in earlier_commands for word in words if ENVIRONMENT.match(word)] + launches[0]


def _hidden_settings(tokens: list[_Token]) -> list[str]:
    """The settings that are inside a comment, or that stand where a redirection's file should."""
    commented = [word for token in tokens if token.kind == "comment" for word in token.text.replace("#", " ").split()]
    redirected_to = [token.text for previous, token in pairwise(tokens) if previous.kind == "redirection"]
    return [word for word in (*commented, *redirected_to) if DOTTED_KEY.match(word)]


def _is_setting(word: str) -> bool:
    is_config = word.lower().endswith(CONFIG_SUFFIXES) and os.path.isfile(word)  # noqa: PTH113 (Path's can raise)
    return is_config or DOTTED_KEY.match(word) is not None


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
    if not ASSIGNMENT.match(text):
        return False
    later = tokens[1:]
    if any(_stands_alone(token.text.strip("'\"")) for token in later):
        return False
    kinds = {token.kind for token in later}
    return kinds <= {"word"} or "open_quote" in kinds  # a lone apostrophe shows that a shell has been here first


def _stands_alone(word: str) -> bool:
    """Whether a word is more than the rest of the value before it."""
    is_file = word.lower().endswith((*CONFIG_SUFFIXES, ".sh"))
    return is_file or word.startswith(("--", "-c", "$", "~")) or ASSIGNMENT.match(word) is not None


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
