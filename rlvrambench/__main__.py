"""The command's entry point: every expected failure ends in a message and an exit code."""

import os
import sys


def main(arguments: list[str] | None = None) -> None:
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        sys.exit(130)


def _run(arguments: list[str]) -> None:
    from rlvrambench.cli import app
    from rlvrambench.cli.common import printed_warnings
    from rlvrambench.cli.upstream import command_first
    from rlvrambench.errors import RlvrambenchError
    from rlvrambench.files.signals import stops_as_ctrl_c

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stops_as_ctrl_c(), printed_warnings():
            app(command_first(arguments), prog_name="rlvrambench")
    except (RlvrambenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        try:
            print(end="", flush=True)
        except OSError:  # standard output is what failed, and Python would fail on it again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


if __name__ == "__main__":
    main()
