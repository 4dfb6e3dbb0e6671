import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from rlvrambench.__main__ import main

ROOT = Path(__file__).resolve().parent.parent
CORE = ROOT / "data/core"
BASELINE = ROOT / "baselines/core/source_label.csv"
HEADER, *ROWS = BASELINE.read_text().splitlines()
SHARED = ROOT.parent / "shared"
W, A, F = "within_margin", "above_margin", "memory_failure"

needs_references = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference outputs are not in this clone")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run the command in this process. A traceback would be an exception here, and fail the test."""

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.code == code, outcome
        return outcome

    return run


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
