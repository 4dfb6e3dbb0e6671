"""The command line. It parses and prints; the library does the work."""

from typing import Annotated

import typer

from rlvrambench.cli import advise, board, import_runs, predictors, submissions, submit, suites, upstream
from rlvrambench.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rlvrambench {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Score predictions of whether a VERL + vLLM GRPO run fits in GPU memory."""


for _command in (
    submissions.score,
    submissions.validate,
    submissions.compare,
    predictors.predict,
    predictors.baseline_table,
    submit.submit,
    board.leaderboard,
    suites.suites,
    import_runs.import_runs,
):
    app.command()(_command)
app.command(context_settings=advise.CONTEXT_SETTINGS)(advise.advise)
for _name, _help in upstream.COMMANDS.items():
    app.command(_name, help=f"Upstream's: {_help}")(upstream.command(_name))
