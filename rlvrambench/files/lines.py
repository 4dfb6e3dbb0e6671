"""The first step of reading a table: its bytes as lines, or why they are no text."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from rlvrambench.files.reading import MIB, decode_text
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
    """The lines of a file, each with its line end. None if it is not text, is empty or is too large."""
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if kind:
        log.add("not_csv", None, f"this is {kind}; {TAKES}")
        return None
    blocks = (data[start : start + MIB] for start in range(0, len(data) - MIB + 1, MIB))
    if any(b"\n" not in block and b"\r" not in block for block in blocks):
        log.add("too_large", None, f"a line is longer than the limit of 1 MiB; {TAKES}")
        return None
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        log.add("too_large", None, f"it has more lines than the limit of {MAX_LINES:,}")
        return None
    text = decode_text(data)
    if not text or text.isspace():
        log.add("empty_file", None, f"the file is empty; {TAKES}")
        return None
    if data.startswith((BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE)):
        log.warn("encoding", None, "the file has a byte-order mark")
    elif not data.isascii() and text.encode() != data:
        why = "its encoding is not UTF-8, so it was read as Windows-1252; if names look garbled, save it as UTF-8"
        log.warn("encoding", None, why, everywhere=True)
    return _LINE.findall(text)
