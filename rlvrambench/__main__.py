"""The command's entry point: every expected failure ends in a message and an exit code."""

import gc
import os
import sys
from importlib import import_module


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, by default on this process's arguments."""
    try:
        if arguments is None:
            _load_libraries()
        _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        sys.exit(130)


def _load_libraries() -> None:
    """Importing makes many objects that last until exit. Not searching them for garbage saves a tenth of `score`."""
    gc.disable()
    import_module("rlvrambench.cli.common")
    gc.freeze()
    gc.enable()


def _run(arguments: list[str]) -> None:
    from rlvrambench.cli import run
    from rlvrambench.cli.common import printed_warnings
    from rlvrambench.errors import RlvrambenchError
    from rlvrambench.signals import stops_as_ctrl_c

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stops_as_ctrl_c(), printed_warnings():
            run(arguments)
    except (RlvrambenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        try:
            print(end="", flush=True)
        except OSError:  # standard output is what failed, and Python would fail on it again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


if __name__ == "__main__":
    main()
