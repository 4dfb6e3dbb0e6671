"""Opening one table of a suite's folder, checked against its manifest."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from rlvrambench.errors import SuiteError
from rlvrambench.files.csv_reader import read_table
from rlvrambench.files.table import Table
from rlvrambench.problems import Log, announce
from rlvrambench.suite.manifest import read_checked


def open_table(
    folder: Path, name: str, manifest: dict[str, Any], required: Sequence[str], optional: Collection[str] = ()
) -> Table:
    """The table `name`, with all of its columns. Raises SuiteError unless every row can be read."""
    log = Log(str(folder / name))
    table = read_table(read_checked(folder, name, manifest), log, required, optional, extra=True)
    log.warnings.clear()  # most are about what upstream would refuse in a submission
    announce(*log.notices)
    if table is None or log.counts:
        raise SuiteError(str(log))
    return table


def raise_problems(*tables: Table) -> None:
    """Raise one SuiteError for all that has been logged on these tables, if anything has."""
    if faulty := [str(table.log) for table in tables if table.log.counts]:
        raise SuiteError("\n".join(faulty))
