"""Which columns of a file of runs give what."""

from collections.abc import Collection
from dataclasses import dataclass, field

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.table import Table
from rlvrambench.files.values import is_blank, parse
from rlvrambench.lab.flags import Flags, column_of, kind_of
from rlvrambench.lab.headers import Meaning, Role, dotted, meaning_of
from rlvrambench.suite.columns import FURTHER
from rlvrambench.text import listing, quote, squash, unknown
from rlvrambench.verl.keys import KEYS


@dataclass
class Layout:
    """A file's headers, as typed, by what they give. Several headers may claim one name.

    Attributes:
        read: By our column or modelled key of VERL.
        other_keys: By key that may bear on memory, but enters no configuration column.
        left_out: The rest.
    """

    read: dict[str, list[str]] = field(default_factory=dict)
    other_keys: dict[str, list[str]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def supplied(self, flags: Flags) -> set[str]:
        """The columns of ours that the file or the flags say something of."""
        columns = {column_of(name) for name in (*self.read, *flags.constants)}
        return columns | {"adaptation"} if "lora_rank" in columns else columns


def lay_out(table: Table, flags: Flags) -> Layout:
    """Give each column of a file its role.

    Args:
        table: The file, with its headers as typed.
        flags: --column names the one column to read for a name. Any other that claims the name is then not read.

    Returns:
        The layout.

    Raises:
        RlvrambenchError: --column names a column that the file does not have.
    """
    chosen = {_name_for(name, header): header for name, header in _find_headers(flags, table.columns).items()}
    layout = Layout(read={name: [header] for name, header in chosen.items()})
    for header in table.columns:
        if header in chosen.values():
            continue
        meaning = meaning_of(header)
        is_wanted = meaning.role in (Role.OURS, Role.KEY) and not _is_overruled(meaning, chosen)
        if is_wanted and not _is_something_else(table, header, meaning):
            layout.read.setdefault(meaning.name, []).append(header)
        elif meaning.role in (Role.KEY, Role.OTHER_KEY):
            layout.other_keys.setdefault(meaning.name, []).append(header)
        else:
            layout.left_out.append(header)
    return layout


def _find_headers(flags: Flags, headers: Collection[str]) -> dict[str, str]:
    """The header that each --column means. Its case and a tracker's prefix may be left out, if that leaves one."""
    found = {}
    for name, typed in flags.columns.items():
        alike = [header for header in headers if squash(dotted(header)) == squash(dotted(typed))]
        if typed not in headers and not alike:
            raise RlvrambenchError(f"--column {name}: {unknown('column', typed, headers)}")
        if typed not in headers and len(alike) > 1:
            raise RlvrambenchError(f"--column {name}: {quote(typed)} could be any of {listing(alike)}")
        found[name] = typed if typed in headers else alike[0]
    return found


def _name_for(name: str, header: str) -> str:
    """A key that is named for its own column is still read as a key, so GPUs per node are still multiplied."""
    meaning = meaning_of(header)
    return meaning.name if meaning.role is Role.KEY and column_of(meaning.name) == name else name


def _is_overruled(meaning: Meaning, chosen: Collection[str]) -> bool:
    if meaning.name in KEYS:
        return meaning.name in chosen or column_of(meaning.name) in chosen
    return meaning.name in map(column_of, chosen)


def _is_something_else(table: Table, header: str, meaning: Meaning) -> bool:
    """Whether a column has the name of a further configuration column, and one value that cannot be of it."""
    kind = kind_of(meaning.name) if meaning.name in FURTHER else None
    cells = set(table.cells(header)) if kind else set()
    if kind is None or len(cells) != 1:
        return False
    try:
        parse(cells.pop(), kind, table.separator)
    except ValueError:
        return True
    return False


def is_empty(table: Table, header: str) -> bool:
    """Whether every cell of a column is blank, as a tracker leaves a key that none of these runs had."""
    return all(map(is_blank, set(table.columns[header])))
