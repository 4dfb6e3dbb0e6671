from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, write


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def entries(cli):
    for suite in ("core", "scale"):
        write(f"mine/{suite}.csv", (ROOT / f"baselines/{suite}/source_label.csv").read_text())
    cli("submit", "mine", "--name", "m", "--label-use", "blind")
    write("leaderboard/submissions/m/code/model.py", "pass\n")
    Path("link").symlink_to("leaderboard/submissions/m")


def test_no_output_changes_an_entry_that_is_read(cli, entries):
    before = snapshot()
    for command in (
        "score m --output leaderboard/submissions/m/entry.toml",
        "score m --output link/code/model.py",
        "score link --details leaderboard/submissions/m/details.csv",
        "score leaderboard/submissions/m/core.csv --details link/scale.csv",
        "score mine --details mine/scale.csv",
        "score mine --details mine/frontier.csv",
        "score mine --output mine/entry.toml",
        "leaderboard m --suite core --no-baselines --output link",
    ):
        assert "an input" in cli(*command.split(), code=1).err, command
    assert snapshot() == before


def test_results_may_stand_beside_the_predictions(cli, entries):
    cli("score", "mine", "--details", "mine/details.csv", "--output", "mine/report.md")
    cli("score", "m", "--output", "link/report.md")
    assert len(pd.read_csv("mine/details.csv")) == 400
