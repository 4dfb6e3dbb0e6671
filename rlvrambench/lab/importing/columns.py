"""Which column of a file of runs holds what, by its name or by the user's flags, and reading its values."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import Any

from rlvrambench.errors import RlvrambenchError, SuiteError
from rlvrambench.files.table import Table, plain_name, trim
from rlvrambench.files.values import Kind, is_blank, parse, parse_column
from rlvrambench.lab.recording.record import shareable
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import KEYS
from rlvrambench.lab.verl.unmodelled import KeyClass, active_keys, classify, is_usual, plain_value
from rlvrambench.suite.columns import CONFIG_KINDS, FURTHER, VARIANT, VERL_KEYS
from rlvrambench.text import listing, quote, squash, unknown

PEAK, OOM = "peak_mib", "oom"
MEAN_TOKENS, STEPS, FAILING_STAGE = "mean_tokens", "steps", "failing_stage"
# What else may have been measured of a run. It goes into outcomes.csv, so no task shows it for a target.
MEASUREMENTS = {MEAN_TOKENS: Kind.NUMBER, STEPS: Kind.COUNT, FAILING_STAGE: None}

TORCH_COUNTER = re.compile(r"max.?memory.?(allocated|reserved)", re.IGNORECASE)
NOT_THE_PEAK = (
    "is not the device's peak: up to VERL 0.7.0 it counts vLLM's sleeping memory, and from 0.7.1 it leaves vLLM out. "
    "Measure it with rlvrambench record"
)

_OURS = {squash(name): name for name in (*CONFIG_KINDS, PEAK, OOM, MEAN_TOKENS)}
_KEYS = {squash(name): name for name in KEYS}
_ENGINE = "actor_rollout_ref"
_ENGINE_SECTIONS = (_ENGINE, keys.MODEL_SECTION, keys.ACTOR, f"{keys.ACTOR}.fsdp_config", keys.ROLLOUT)
_OTHER_SECTIONS = ("trainer.", "data.", "algorithm.")

_TRACKER_PREFIX = re.compile(r"^(?:(?:params?|config|metrics?|summary|tags|attributes)[./:])*\+*")
_LIST_ITEM = re.compile(r"\.(?:\d+|list_len)$")  # VERL gives MLflow one key for each item of a list
_METRIC_PREFIX = re.compile(r"(?:metrics?|summary)[./:]")
# VERL logs these results under the names of two sections of its keys.
_VERL_METRIC = re.compile(
    r"critic/(?:score|rewards?|advantages|returns|values|vf_\w+|vpred_mean|grad_norm|lr|kl\w*|loss|mfu|perf)(?:/.*)?"
    r"|distillation/.*loss(?:_\w+)?"
)


class _Role(Enum):
    OURS = auto()  # a configuration column, the peak, the outcome or the mean length
    KEY = auto()  # a modelled key of VERL, which enters a configuration column
    OTHER_KEY = auto()  # a key that bears on memory, or may, and enters none
    LEFT_OUT = auto()


def dotted(header: str) -> str:
    """A header without what a tracker adds: 'params.trainer/nnodes' is 'trainer.nnodes'."""
    return _TRACKER_PREFIX.sub("", header.casefold()).replace("/", ".").removesuffix(".value")


def looks_measured(header: str) -> bool:
    """Whether a tracker marks the column as a result, or its name has the slash of VERL's metrics."""
    folded = header.casefold()
    is_parameter = folded.startswith(("param", "config"))
    return bool(_METRIC_PREFIX.match(folded)) or ("/" in header and not is_parameter)


def is_known(header: str) -> bool:
    """Whether a header is spelt like one of our columns, or like a modelled key."""
    name = squash(dotted(header))
    return name in _OURS or name in _KEYS


def is_ours(header: str) -> bool:
    """Whether a header is the name of one of our columns."""
    return _role_and_name(header)[0] is _Role.OURS


def is_other_key(name: str) -> bool:
    """Whether a name is a key of VERL that is known to bear on memory, and that enters no configuration column."""
    return classify(name) is KeyClass.UNMODELLED


def key_ending_in(name: str) -> str | None:
    """The modelled key that ends in `name`, as 'trainer.nnodes' does in 'nnodes'. It could be the critic's as well."""
    if name in ("n", "path", "model.path"):
        return None
    return next((key for key in KEYS if key.endswith(f".{name}")), None)


def kind_of(name: str) -> Kind | None:
    """What a configuration column, a measurement or a key holds; None is text."""
    return KEYS[name].kind if name in KEYS else {**CONFIG_KINDS, **MEASUREMENTS}.get(name)


def column_of(name: str) -> str:
    """The column of ours that a name enters: a modelled key's column, or the name itself."""
    return KEYS[name].column if name in KEYS else name


@lru_cache(maxsize=16384)
def _role_and_name(header: str) -> tuple[_Role, str]:
    """Only a whole key enters a configuration column, so the critic's never pass for the actor's."""
    name = dotted(header)
    if squash(name) in _OURS:
        return _Role.OURS, _OURS[squash(name)]
    # A real key is itself, though 'model.lora.rank' is spelt much like 'model.lora_rank'.
    if squash(name) in _KEYS and classify(name) in (KeyClass.MODELLED, KeyClass.UNKNOWN):
        return _Role.KEY, _KEYS[squash(name)]
    other_key = _other_key(header, name)
    return (_Role.OTHER_KEY, other_key) if other_key else (_Role.LEFT_OUT, name)


def _other_key(header: str, name: str) -> str | None:
    """The key of a column that may bear on memory."""
    folded = header.casefold()
    if _METRIC_PREFIX.match(folded) or _VERL_METRIC.fullmatch(folded):
        return None
    key_class = classify(_LIST_ITEM.sub("", name))
    if key_class is not KeyClass.UNKNOWN:
        return None if key_class is KeyClass.HARMLESS else name
    if squash(name).startswith(squash(_ENGINE)):
        return name
    if looks_measured(header):
        return None
    if name.startswith(_OTHER_SECTIONS) or key_ending_in(name):
        return name
    if name.isalnum():  # one word, such as 'name' or 'mode', is more likely a tracker's own
        return None
    whole_keys = (f"{section}.{name}" for section in _ENGINE_SECTIONS)
    return next((key for key in whole_keys if is_other_key(key)), None)


class PeakUnit(StrEnum):
    """The unit of a file's peaks."""

    MiB = "MiB"
    GiB = "GiB"
    bytes = "bytes"


@dataclass(frozen=True)
class Flags:
    """The flags of import-runs, checked. A name is one of our columns, or a key of VERL that bears on memory."""

    hold_out: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # --column: by name, the file's column that holds it
    constants: dict[str, str] = field(default_factory=dict)  # --set: by name, its value as typed
    peak_unit: PeakUnit = PeakUnit.MiB
    failed: tuple[str, ...] = ()  # the values of the oom column that mean out of memory


def read_flags(
    hold_out: str | None, columns: Sequence[str], constants: Sequence[str], peak_unit: PeakUnit, failed: Sequence[str]
) -> Flags:
    """Check the flags of import-runs, and bring their names into our spelling."""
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
    column = column_of(_role_and_name(trim(typed))[1])
    if column not in CONFIG_KINDS:
        raise RlvrambenchError(unknown("column to hold out", typed, CONFIG_KINDS))
    return column


def _read_pairs(flag: str, form: str, pairs: Sequence[str]) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for pair in pairs:
        ours, _, theirs = (trim(part) for part in pair.partition("="))
        if not ours or not theirs:
            raise RlvrambenchError(f"{flag} takes {form}, not {quote(pair)}")
        role, name = _role_and_name(ours)
        if role not in (_Role.OURS, _Role.KEY) and not is_other_key(name):
            raise RlvrambenchError(f"{flag} takes {form}: {unknown('column', ours, (PEAK, OOM, *CONFIG_KINDS))}")
        if by_name.setdefault(name, theirs) != theirs:
            raise RlvrambenchError(f"{flag} gives {name} twice; keep one")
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


@dataclass
class Headers:
    """A file's headers, as typed, by what they hold. Several may hold the same thing."""

    read: dict[str, list[str]] = field(default_factory=dict)  # by our column or modelled key
    other_keys: dict[str, list[str]] = field(default_factory=dict)  # by key that may bear on memory
    left_out: list[str] = field(default_factory=list)

    def supplied(self, flags: Flags) -> set[str]:
        """The columns of ours that the file or the flags say something of."""
        columns = {column_of(name) for name in (*self.read, *flags.constants)}
        return columns | {"adaptation"} if "lora_rank" in columns else columns


def sort_headers(table: Table, flags: Flags) -> Headers:
    """Decide what each column holds. Where --column names one for a name, no other is read for that name."""
    chosen = dict(_find_header(name, typed, table.columns) for name, typed in flags.columns.items())
    headers = Headers()
    for name, header in chosen.items():
        (headers.other_keys if is_other_key(name) else headers.read)[name] = [header]
    for header in table.columns:
        if header in chosen.values():
            continue
        role, name = _role_and_name(header)
        is_wanted = role in (_Role.OURS, _Role.KEY) and not _is_overruled(name, chosen)
        if is_wanted and not _is_something_else(table, header, name):
            headers.read.setdefault(name, []).append(header)
        elif role is _Role.KEY or (role is _Role.OTHER_KEY and name not in chosen):
            headers.other_keys.setdefault(name, []).append(header)
        else:
            headers.left_out.append(header)
    return headers


def _find_header(name: str, typed: str, headers: Collection[str]) -> tuple[str, str]:
    """The name and the header that a --column means. Case and a tracker's prefix may be left out."""
    alike = [typed] if typed in headers else [one for one in headers if squash(dotted(one)) == squash(dotted(typed))]
    if not alike:
        raise RlvrambenchError(f"--column {name}: {unknown('column', typed, headers)}")
    if len(alike) > 1:
        raise RlvrambenchError(f"--column {name}: {quote(typed)} could be any of {listing(alike)}")
    # A key that is chosen for its own column is still read as a key, so GPUs per node are still multiplied.
    role, key = _role_and_name(alike[0])
    return key if role is _Role.KEY and column_of(key) == name else name, alike[0]


def _is_overruled(name: str, chosen: Collection[str]) -> bool:
    if name in KEYS:
        return name in chosen or column_of(name) in chosen
    return name in map(column_of, chosen)


def _is_something_else(table: Table, header: str, name: str) -> bool:
    """Whether a lab uses one of our newer names for a column of its own, as cells of another kind show."""
    if name not in (*FURTHER, MEAN_TOKENS) or (kind := kind_of(name)) is None:
        return False
    cells = set(table.cells(header))
    if name in FURTHER and len(cells) > 1:  # leaving it out would merge runs that differ in it
        return False
    try:
        for cell in cells:
            parse(cell, kind, table.separator)
    except ValueError:
        return True
    return False


Values = list[Any]  # one for each run: a float or text, or None where it is blank
Columns = dict[str, Values]


def read_column(table: Table, header: str, kind: Kind | None) -> Values:
    """A column's values, as text if it has no kind. A bad cell is logged, and counts as blank."""
    if kind is None:
        texts = {cell: plain_text(cell) for cell in set(table.columns[header])}
        return [texts[cell] for cell in table.columns[header]]
    return [None if math.isnan(number) else number for number in parse_column(table, header, kind).tolist()]


def plain_text(cell: str) -> str | None:
    """A cell's text in one Unicode form, or None if it is blank."""
    text = plain_name(cell)
    return None if is_blank(text) else text


def merge_columns(table: Table, name: str, by_header: Columns) -> Values:
    """Join the columns that hold one thing. One may fill another's blanks, and a contradiction is logged."""
    merged: Values = [None] * len(table.lines)
    taken_from = [""] * len(merged)
    for header, values in by_header.items():
        clashes = {}
        for row, value in enumerate(values):
            if merged[row] is None:
                merged[row], taken_from[row] = value, header
            elif value is not None and not is_same(value, merged[row]):
                first = f"{_shown(merged[row])} by {quote(taken_from[row])}"
                clashes[row] = f"{name} is {first}, but {_shown(value)} by {quote(header)}; choose one with --column"
        log_rows(table, "two_values", clashes)
    return merged


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are equal, whatever the case of their text."""
    return one.casefold() == other.casefold() if isinstance(one, str) else bool(one == other)


def _shown(value: Any) -> str:
    return quote(value) if isinstance(value, str) else f"{value:.15g}"


def log_rows(table: Table, code: str, messages: Mapping[int, str]) -> None:
    """Log a problem for some rows of a table, given as a message by row."""
    if messages:
        by_row = [messages.get(row, "") for row in range(len(table.lines))]
        table.log.add_rows(code, list(messages), by_row, table.lines, by_row.__getitem__)


NULL = "<null>"  # in a record's row, a key that is null. A blank cell is a key that the run did not have
_VARIANT_WORD = re.compile(r"([\w.]+)=(.*?)(?= [\w.]+=|$)")


def shared_values(texts: Mapping[str, str]) -> dict[str, Any]:
    """The values of some keys' cells. Suites are shared, so text that might be private is withheld, as in a record."""
    return shareable({key: None if text == NULL else plain_value(text) for key, text in texts.items() if text})


def keys_worth_keeping(values: Mapping[str, Any], has_critic: bool) -> dict[str, Any]:
    """Of one run's keys that no column shows, those that `advise` reads or that may have changed its memory."""
    active = active_keys(values, has_critic)

    def counts(key: str, value: Any) -> bool:
        is_read_by_advise = key in keys.ADVICE_KEYS and (key == keys.CRITIC or not key.startswith("critic."))
        return not is_usual(key, value) or key in active or (is_read_by_advise and plain_value(value) is not None)

    return {key: value for key, value in values.items() if key not in KEYS and counts(key, value)}


def kept_keys(configuration: Mapping[Any, Any]) -> dict[str, Any]:
    """The keys that an import kept of one configuration. An older import has only those in its VARIANT."""
    variant, cell = configuration.get(VARIANT), configuration.get(VERL_KEYS)
    if not (isinstance(cell, str) and cell):
        words = _VARIANT_WORD.findall(variant) if isinstance(variant, str) else []
        found = {key: text for name, text in words if not is_ours(name) and (key := _other_key(name, name))}
        return {key: plain_value(text) for key, text in keys_worth_keeping(found, has_critic=False).items()}
    try:
        return {key: plain_value(value) for key, value in json.loads(cell).items()}
    except (ValueError, AttributeError, RecursionError):
        raise SuiteError(f"{VERL_KEYS} must be a JSON object of VERL's keys, not {quote(cell)}") from None
