"""The command line. It parses and prints; the library does the work.

Only the module of the command that is run is imported, so that `score` does not wait for the others.
"""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from rlvrambench.version import __version__

# By group and command: the module that has a function of its name and, if it needs any, CONTEXT_SETTINGS.
_GROUPS = {
    "Scoring": {
        "score": "scoring",
        "validate": "scoring",
        "compare": "scoring",
        "predict": "predict",
        "suites": "suites",
    },
    "The board": {"leaderboard": "boards", "baseline-table": "boards", "submit": "entries", "rerun": "entries"},
    "Your own runs": {"record": "record", "import-runs": "import_runs", "advise": "advise", "withhold": "suites"},
    "Upstream's commands": dict.fromkeys(("inputs", "baseline", "evaluate", "verify"), "upstream"),
}
_MODULES = {name: module for commands in _GROUPS.values() for name, module in commands.items()}


class _GroupedHelp(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _MODULES))
        for title, names in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), str(self.commands[name].help).splitlines()[0]) for name in names]
                )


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
    if place < len(arguments) and _MODULES.get(arguments[place]) == "upstream":
        return [arguments[place], *arguments[:place], *arguments[place + 1 :]]
    return arguments


def run(arguments: list[str]) -> None:
    """Run the command that these arguments name."""
    arguments = _command_first(arguments)
    app = typer.Typer(
        cls=_GroupedHelp,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_root)
    # The help, and the answer to a mistyped command, list them all.
    for name in [name for name in arguments[:1] if name in _MODULES] or _MODULES:
        module = import_module(f"rlvrambench.cli.{_MODULES[name]}")
        function = getattr(module, name.replace("-", "_"))
        app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(function)
    app(arguments, prog_name="rlvrambench")
