"""Which column of a file of runs holds what, by its name or by the user's flags."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import lru_cache

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.table import Table, trim
from rlvrambench.files.values import Kind, is_blank, parse
from rlvrambench.lab.importing.runs import MEAN_TOKENS, OOM, PEAK
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import KEYS
from rlvrambench.lab.verl.unmodelled import KeyClass, classify
from rlvrambench.suite.columns import CONFIG_KINDS, FURTHER
from rlvrambench.text import listing, quote, squash, unknown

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

_TRACKER_PREFIX = re.compile(r"^(?:(?:params?|config|metrics?|summary|tags|attributes)[./:]|params_|user_attrs_)*\+*")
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
    is_parameter = folded.startswith(("param", "config", "user_attrs"))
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
    return KEYS[name].kind if name in KEYS else {**CONFIG_KINDS, MEAN_TOKENS: Kind.NUMBER}.get(name)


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
