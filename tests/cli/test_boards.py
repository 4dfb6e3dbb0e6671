"""`leaderboard` and `baseline-table` replace only what they wrote themselves."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import BASELINE, ROOT, copy_suite, write

from rlvrambench.predictors import baselines
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking import board

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs links")


@pytest.fixture(autouse=True)
def _two_quick_baselines(monkeypatch):
    for module in (baselines, board):
        monkeypatch.setattr(module, "BUILT_INS", {name: BUILT_INS[name] for name in ("always_reject", "ds3_full")})


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


LAB = ROOT / "tests/stored/92dac89/lab"
COMMANDS = {
    "leaderboard": ["leaderboard", "--data", LAB, "--output", "out"],
    "baseline-table": ["baseline-table", "--data", LAB, "--output", "out"],
}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(
            ("leaderboard", name)
            for name in ("README.md", "index.html", "leaderboard.csv", "leaderboard.json", "macro_f1.svg")
        ),
        *(("baseline-table", name) for name in ("README.md", "table.csv", "lab/ds3_full.csv")),
    ],
)
def test_a_file_of_the_users_is_not_replaced(cli, command, name):
    write(f"out/{name}", BASELINE.read_text())
    before = everything()
    assert f"did not write {Path('out', name)}" in cli(*COMMANDS[command], code=1).err
    assert everything() == before


@pytest.mark.parametrize("command", COMMANDS)
def test_our_own_files_are_replaced(cli, command):
    cli(*COMMANDS[command])
    first = everything()
    write("out/README.md", Path("out/README.md").read_text(encoding="utf-8") + "stale")
    cli(*COMMANDS[command])
    assert everything() == first


@needs_posix
def test_a_linked_board_file_keeps_its_target(cli):
    cli(*COMMANDS["leaderboard"])
    Path("out/index.html").symlink_to(Path("out/index.html").rename("target.html").resolve())
    assert "did not write out/index.html" in cli(*COMMANDS["leaderboard"], code=1).err


@pytest.mark.parametrize("name", ["lab", "core"])
@pytest.mark.parametrize(("command", "folder"), [("leaderboard", "leaderboard"), ("baseline-table", "baselines")])
def test_a_labs_results_do_not_replace_the_main_ones(cli, command, folder, name):
    shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("submissions"))
    lab = shutil.copytree(LAB, f"ours/{name}")
    before = everything()
    result = cli(command, "--data", lab)
    assert "ds3_full" in result.out
    assert "pass --output" in result.err
    cli(command, "--data", lab, "--output", folder, code=1)
    assert everything() == before
    for _ in range(2):
        assert "wrote" in cli(command, "--data", lab, "--output", "out").err


def test_a_folder_after_suite_is_a_labs(cli):
    assert "lab, ranked on" in cli("leaderboard", BASELINE, "--suite", copy_suite(), "--no-baselines").out


def test_a_labs_tasks_are_built_once_for_all_baselines(cli, monkeypatch):
    from rlvrambench import Suite

    calls, tasks = [], Suite.tasks
    monkeypatch.setattr(Suite, "tasks", lambda suite, track=None: calls.append(suite.name) or tasks(suite, track))
    assert "baselines on lab" in cli("leaderboard", "--data", LAB).err
    assert calls == ["lab"]


@needs_posix
def test_no_baseline_is_written_through_a_linked_folder(cli):
    Path("out").mkdir()
    Path("elsewhere").mkdir()
    Path("out/lab").symlink_to(Path("elsewhere").resolve())
    assert "did not write out/lab" in cli(*COMMANDS["baseline-table"], code=1).err
    assert everything() == {}
