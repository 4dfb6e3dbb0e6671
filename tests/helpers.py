"""Paths, labels and small files that tests in several folders use."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parent.parent
CORE = ROOT / "data/core"
BASELINE = ROOT / "baselines/core/source_label.csv"
HEADER, *ROWS = BASELINE.read_text().splitlines()
SHARED = ROOT.parent / "shared"
W, A, F = "within_margin", "above_margin", "memory_failure"

needs_references = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference outputs are not in this clone")


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(content) + "\n" if isinstance(content, list) else content
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def copy_suite(name="core", to="lab", manifest=False):
    shutil.copytree(ROOT / "data" / name, to, ignore=shutil.ignore_patterns("*.md", "" if manifest else "*.json"))
    return Path(to)


def edit(path, change):
    """Rewrite a CSV file through a function of its frame of strings."""
    change(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False)


def tiny_suite(observed, folder="tiny"):
    """A suite with only the required columns, whose queries are q0, q1..."""
    numbers = range(len(observed))
    queries = [f"q{n},task{n % 2},t,c{n}" for n in numbers]
    write(f"{folder}/queries.csv", ["query_id,task_id,track,target_configuration_id", *queries])
    write(f"{folder}/outcomes.csv", ["configuration_id,observed_state", *(f"c{n},{observed[n]}" for n in numbers)])
    write(f"{folder}/configurations.csv", ["configuration_id", *(f"c{n}" for n in numbers)])
    return Path(folder)


def answers(labels):
    return {f"q{n}": label for n, label in enumerate(labels)}


def track_rows(track):
    ids = set(pd.read_csv(CORE / "queries.csv").query("track == @track").query_id)
    return [row for row in ROWS if row.split(",")[0] in ids]


def is_quoted(text, printed):
    """Whether the manual's text is a run of whole printed lines. A line `...` stands for any lines."""
    lines = (r"(.*\n)*" if line == "..." else re.escape(line) + r"\n" for line in text.splitlines())
    return re.search("^" + "".join(lines), printed, re.MULTILINE) is not None
