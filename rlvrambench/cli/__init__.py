"""The command line. It parses and prints; the library does the work.

Only the module of the command that is run is imported, so that `score` does not wait for the others.
"""

from importlib import import_module
from typing import Annotated

import typer

from rlvrambench.version import __version__

# By command: the module that has a function of its name and, if it needs any, CONTEXT_SETTINGS.
_COMMANDS = {
    "score": "scoring",
    "validate": "scoring",
    "compare": "scoring",
    "predict": "predict",
    "baseline-table": "boards",
    "submit": "entries",
    "rerun": "entries",
    "leaderboard": "boards",
    "suites": "suites",
    "withhold": "suites",
    "record": "record",
    "import-runs": "import_runs",
    "advise": "advise",
}
_UPSTREAMS = {
    "inputs": "write each task as JSON.",
    "baseline": "write the predictions of a --rule.",
    "evaluate": "score --predictions as JSON.",
    "verify": "check every file of the manifest.",
}


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rlvrambench {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Score predictions of whether a VERL + vLLM GRPO run fits in GPU memory."""


def _command_first(arguments: list[str]) -> list[str]:
    """Upstream also takes its flags before the command."""
    place = 0
    while place < len(arguments) and arguments[place].startswith("--") and arguments[place] != "--help":
        place += 1 if "=" in arguments[place] else 2
    if place < len(arguments) and arguments[place] in _UPSTREAMS:
        return [arguments[place], *arguments[:place], *arguments[place + 1 :]]
    return arguments


def _add_command(app: typer.Typer, name: str) -> None:
    if name in _UPSTREAMS:
        from rlvrambench.cli.upstream import command

        app.command(name, help=f"Upstream's: {_UPSTREAMS[name]}")(command(name))
        return
    module = import_module(f"rlvrambench.cli.{_COMMANDS[name]}")
    function = getattr(module, name.replace("-", "_"))
    app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(function)


def run(arguments: list[str]) -> None:
    """Run the command that these arguments name."""
    arguments = _command_first(arguments)
    every = [*_COMMANDS, *_UPSTREAMS]
    asked = [name for name in arguments[:1] if name in every]
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_root)
    for name in asked or every:  # the help, and the answer to a mistyped command, list them all
        _add_command(app, name)
    app(arguments, prog_name="rlvrambench")
