"""advise."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.advice import verdict
from rlvrambench.cli.common import (
    Format,
    FormatOption,
    show,
)
from rlvrambench.files.formats import json_text
from rlvrambench.render.advice import advice_report
from rlvrambench.render.document import document


def advise(
    device_mib: Annotated[int, typer.Option(metavar="N", help="Memory of one GPU: 40960 for a 40 GB A100.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="VERL's own.")] = None,
    model_config: Annotated[Path | None, typer.Option(metavar="FILE", help="The model's config.json.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Learn from this suite's runs too.")] = None,
    style: FormatOption = Format.table,
) -> None:
    """Say whether one VERL run fits."""
    advice = verdict.advise(overrides or [], device_mib=device_mib, model_config=model_config, data=data)
    show(json_text(advice.to_dict()) if style is Format.json else document(advice_report(advice)))
