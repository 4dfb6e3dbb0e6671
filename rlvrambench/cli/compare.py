"""compare."""

from typing import Annotated

import typer

from rlvrambench.cli.common import (
    DataOption,
    Format,
    FormatOption,
    SeedOption,
    SuiteOrAllOption,
    TrackOption,
    chosen,
    show,
)
from rlvrambench.files.writing import json_text
from rlvrambench.ranking import comparison
from rlvrambench.render.comparison import comparison_report
from rlvrambench.render.document import document
from rlvrambench.suite.folder import BUNDLED


def compare(
    a: Annotated[
        str, typer.Argument(metavar="A", help="A file, a folder of <suite>.csv, or a baseline's or entry's name.")
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise.")],
    suite: SuiteOrAllOption = None,
    data: DataOption = None,
    track: TrackOption = None,
    style: FormatOption = Format.table,
    seed: SeedOption = 0,
    verbose: Annotated[bool, typer.Option("--verbose", help="Add each track or suite, and how to read it.")] = False,
) -> None:
    """Test whether two entries differ by more than noise."""
    which = chosen(suite, data)
    result = comparison.compare(a, b, suite=which, track=track, seed=seed)
    if style is Format.json:
        show(json_text(result.to_dict()), as_file=True)
    else:
        show(document(comparison_report(result, could_pool=which in BUNDLED, verbose=verbose)))
