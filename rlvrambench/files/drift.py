"""Whether generated files are still what would be generated now."""

import math
import re
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import read_text, shown
from rlvrambench.text import quote

_DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[+-]?\d+)?|\b\d+e-\d+\b)")
_IGNORED = re.compile(r"<svg.*?</svg>|rlvrambench:[\w.+]+(?=\|)", re.DOTALL)  # pictures, and our version
_SHOWN = 3


def _lines(text: str) -> list[str]:
    return _IGNORED.sub(lambda match: "\n" * match[0].count("\n"), text).splitlines()


def _alike(old: str, new: str) -> bool:
    """Equal but for noise in decimals, far below the last digit of any printed figure."""
    if old == new:
        return True
    olds, news = _DECIMAL.split(old), _DECIMAL.split(new)
    return olds[::2] == news[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1e-6, abs_tol=2e-5)
        for a, b in zip(olds[1::2], news[1::2], strict=True)
    )


def check_fresh(expected: Mapping[Path, str], command: str) -> None:
    """Raise an error that names each stale file, with its first stale lines."""
    report = []
    for path, text in expected.items():
        if not path.is_file():
            report.append(f"{shown(path)} is missing")
        elif path.suffix != ".svg":
            pairs = zip_longest(_lines(read_text(path, 1024)), _lines(text), fillvalue="")
            stale = [(number, old, new) for number, (old, new) in enumerate(pairs, 1) if not _alike(old, new)]
            if stale:
                report.append(f"{shown(path)} is stale")
            for number, old, new in stale[: _SHOWN if path.suffix == ".csv" else 1]:
                report.append(f"  line {number}: {quote(old.strip(), 160)}")
                report.append(f"  should be: {quote(new.strip(), 160)}")
    if report:
        raise RlvrambenchError("\n".join([f"generated files are out of date; run: {command}", *report]))
