"""What the user says about a file of runs, beside the file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.table import trim
from rlvrambench.files.values import Kind, is_blank, parse
from rlvrambench.lab.headers import OOM, PEAK, Role, meaning_of
from rlvrambench.suite.columns import CONFIG_KINDS
from rlvrambench.text import quote, unknown
from rlvrambench.verl.keys import KEYS

TORCH_COUNTER = re.compile(r"max.?memory.?(allocated|reserved)", re.IGNORECASE)
NOT_THE_PEAK = (
    "is not the device's peak: up to VERL 0.7.0 it counts vLLM's sleeping memory, and from 0.7.1 it leaves vLLM out. "
    "Record the peak with nvidia-smi, as docs/own-runs.md shows"
)


class PeakUnit(StrEnum):
    """The unit of a file's peaks."""

    MiB = "MiB"
    GiB = "GiB"
    bytes = "bytes"


@dataclass(frozen=True)
class Flags:
    """The flags of import-runs, checked. A name is one of our columns, or a modelled key of VERL.

    Attributes:
        hold_out: The configuration column to hold out, if any.
        columns: By name, the file's column that holds it.
        constants: By name, its value as typed, for the runs that have none.
        peak_unit: The unit of the peak, and of nothing else.
        failed: The values of the oom column that mean out of memory.
    """

    hold_out: str | None
    columns: dict[str, str]
    constants: dict[str, str]
    peak_unit: PeakUnit
    failed: tuple[str, ...]


def kind_of(name: str) -> Kind | None:
    """What a configuration column or a modelled key holds; None is text."""
    return KEYS[name].kind if name in KEYS else CONFIG_KINDS[name]


def column_of(name: str) -> str:
    """The column of ours that a name enters: a modelled key's column, or the name itself."""
    return KEYS[name].column if name in KEYS else name


def read_flags(
    hold_out: str | None, columns: Sequence[str], constants: Sequence[str], peak_unit: PeakUnit, failed: Sequence[str]
) -> Flags:
    """Check the flags of import-runs.

    Args:
        hold_out: The value of --hold-out.
        columns: Each OURS=THEIRS of --column.
        constants: Each OURS=VALUE of --set.
        peak_unit: The value of --peak-unit.
        failed: Each value of --failed.

    Returns:
        The flags, with names in our spelling.

    Raises:
        RlvrambenchError: A flag is malformed, names nothing of ours, or contradicts another.
    """
    flags = Flags(
        hold_out=None if hold_out is None else _held_out_column(hold_out),
        columns=_read_pairs("--column", "OURS=THEIRS", columns),
        constants=_read_pairs("--set", "OURS=VALUE", constants),
        peak_unit=peak_unit,
        failed=tuple(failed),
    )
    if TORCH_COUNTER.search(flags.columns.get(PEAK, "")):
        raise RlvrambenchError(f"{quote(flags.columns[PEAK])} {NOT_THE_PEAK}")
    for name, text in flags.constants.items():
        _check_constant(name, text)
    return flags


def _held_out_column(typed: str) -> str:
    meaning = meaning_of(trim(typed))
    if meaning.role not in (Role.OURS, Role.KEY) or meaning.name in (PEAK, OOM):
        raise RlvrambenchError(unknown("setting to hold out", typed, CONFIG_KINDS))
    return column_of(meaning.name)


def _read_pairs(flag: str, form: str, pairs: Sequence[str]) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for pair in pairs:
        ours, _, theirs = (trim(part) for part in pair.partition("="))
        if not ours or not theirs:
            raise RlvrambenchError(f"{flag} takes {form}, not {quote(pair)}")
        meaning = meaning_of(ours)
        if meaning.role not in (Role.OURS, Role.KEY):
            raise RlvrambenchError(f"{flag} takes {form}: {unknown('column', ours, (PEAK, OOM, *CONFIG_KINDS))}")
        if by_name.setdefault(meaning.name, theirs) != theirs:
            raise RlvrambenchError(f"{flag} gives {meaning.name} twice; keep one")
    return by_name


def _check_constant(name: str, text: str) -> None:
    if name == PEAK:
        raise RlvrambenchError(f"--set cannot give {PEAK}, which is measured for each run; use --column")
    if is_blank(text):
        raise RlvrambenchError(f"--set {name} needs a value, not {quote(text)}")
    if kind := Kind.SWITCH if name == OOM else kind_of(name):
        try:
            parse(text, kind)
        except ValueError as error:
            raise RlvrambenchError(f"--set {name} {error}") from None
