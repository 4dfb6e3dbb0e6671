"""The first step of reading a table: its bytes as lines, or why they are no text."""

import re

from rlvrambench.files.reading import MIB, decode
from rlvrambench.files.table import TAKES
from rlvrambench.problems import Log

MAX_LINES = 2_000_000

_SIGNATURES = {
    b"PK\x03\x04": "an Excel .xlsx workbook or a zip archive",
    b"PK\x05\x06": "an empty zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel .xls workbook",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF file",
}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def split_lines(data: bytes, log: Log) -> list[str] | None:
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    blocks = (data[start : start + MIB] for start in range(0, len(data) - MIB + 1, MIB))
    if kind:
        log.add("not_csv", None, f"this is {kind}; {TAKES}")
    elif any(b"\n" not in block and b"\r" not in block for block in blocks):
        log.add("too_large", None, f"a line is longer than the limit of 1 MiB; {TAKES}")
    elif max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        log.add("too_large", None, f"it has more lines than the limit of {MAX_LINES:,}")
    elif (text := decode(data)) is None:
        log.add("not_csv", None, f"this is not text in UTF-8, UTF-16 or Windows-1252; {TAKES}")
    elif not text or text.isspace():
        log.add("empty_file", None, f"the file is empty; {TAKES}")
    else:
        if not data.isascii() and text.encode() != data:
            log.warn("encoding", None, "the file has a byte-order mark, or is not UTF-8")
        return _LINE.findall(text)
    return None
