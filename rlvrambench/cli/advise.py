"""advise."""

from pathlib import Path
from typing import Annotated

import typer

from rlvrambench.cli.common import Format, FormatOption, show
from rlvrambench.files.writing import json_text

# Hydra's flags pass through as arguments. `-h` is no option here, or the h in `-cp=/home` would ask for help.
CONTEXT_SETTINGS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


def advise(
    context: typer.Context,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE... [FILE]", help="VERL's overrides, or the config that Hydra printed."),
    ] = None,
    gpu: Annotated[str | None, typer.Option(metavar="NAME", help="Such as H100, A100-80GB or MI300X.")] = None,
    device_mib: Annotated[
        int | None, typer.Option(metavar="N", help="Memory of one GPU, with or without --gpu.")
    ] = None,
    model_config: Annotated[Path | None, typer.Option(metavar="FILE", help="The model's config.json.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Your own runs: records, or a suite.")] = None,
    mean_tokens: Annotated[
        float | None, typer.Option(metavar="N", help="Mean of prompt plus response, for the peak that is shown.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 unless it is approved and would start.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="List every caveat and assumed value.")] = False,
    style: FormatOption = Format.table,
) -> None:
    """Say whether one VERL run fits.

    Put `rlvrambench advise --gpu H100` in place of `python3 -m verl.trainer.main_ppo` in your script, or give it the
    file from `bash run.sh --cfg job --resolve > run.yaml`.
    """
    from rlvrambench.lab.advice import answer
    from rlvrambench.lab.advice.judge import APPROVED
    from rlvrambench.lab.advice.report import advice_report
    from rlvrambench.lab.verl.launch import read_spec
    from rlvrambench.render.document import document

    arguments = overrides or []
    if "-h" in arguments:
        show(context.get_help() + "\n")
        return
    if gpu is None and device_mib is None:
        read_spec(arguments)  # whoever gave a script needs to hear of that first
        raise typer.BadParameter("give --gpu NAME or --device-mib N")
    advice = answer.advise(
        arguments, device_mib=device_mib, gpu=gpu, model_config=model_config, data=data, mean_tokens=mean_tokens
    )
    show(json_text(advice.to_dict()) if style is Format.json else document(advice_report(advice, verbose=verbose)))
    if strict and (advice.verdict != APPROVED or advice.start_errors):
        raise typer.Exit(1)
