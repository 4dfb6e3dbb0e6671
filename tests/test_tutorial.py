"""The tutorial, followed as a new user would, and the facts that its protocol rests on."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, is_quoted, write
from sklearn.tree import DecisionTreeClassifier

from rlvrambench import components, load_suite, predict, score
from rlvrambench.suite.columns import IDENTIFYING

TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:Save this as\s`(\S+)`:\s+)?```(\w+)\n(.*?)```", re.DOTALL)


def python(*arguments, home):
    # With RLVRAMBENCH_INSTALLED, it is the installed package that runs, and not this checkout's.
    import_path = "" if os.environ.get("RLVRAMBENCH_INSTALLED") else str(ROOT)
    Path(home).mkdir(exist_ok=True)
    environment = os.environ | {"PYTHONPATH": import_path, "HOME": str(Path(home).resolve())}
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.walkthrough
def test_the_tutorial_runs_from_an_empty_folder():
    printed, home = "", "author"
    for name, language, code in BLOCK.findall(TUTORIAL):
        assert not re.search(r"(from|import) rlvrambench\.|\._[a-z]", code), "the tutorial uses a private name"
        if code.startswith("rlvrambench rerun"):
            shutil.rmtree("prior")
            home = "reviewer"
        if name:
            write(name, code)
        elif language == "text":
            assert is_quoted(code, printed), printed
        elif language == "python":
            printed = python("-c", code, home=home)
        else:
            lines = code.replace("\\\n", " ").splitlines()
            printed = "".join(python("-m", *shlex.split(line), home=home) for line in lines)

    assert home == "reviewer"
    assert "\\toprule" in printed
    assert Path("mistakes.png").read_bytes().startswith(b"\x89PNG")
    failures = score("hardware.csv", suite="hardware", resamples=0).overall.approved_memory_failure
    assert f"approves {failures} runs that failed" in TUTORIAL

    python("-m", "rlvrambench", "leaderboard", "--no-baselines", "--output", "board", home=home)
    boards = json.loads(Path("board/leaderboard.json").read_text())["boards"]
    rows = {suite: tracks["all"][0] for suite, tracks in boards.items()}
    claims = {suite: row["label_use"] for suite, row in rows.items() if row["rank"] and row["has_code"]}
    assert claims == {"core": "post_hoc", "hardware": "post_hoc", "scale": "blind", "frontier": "blind"}
    stored = {path.name for path in Path("leaderboard/submissions/my_prior/code").iterdir()}
    assert stored == {"config.json", "model.pkl", "predictor.py"}


@pytest.mark.parametrize("test", ["scale", "frontier"])
@pytest.mark.parametrize("development", ["core", "hardware"])
def test_the_suites_to_develop_on_hold_no_label_of_a_test_target(development, test):
    def table(suite, name):
        return pd.read_csv(ROOT / "data" / suite / f"{name}.csv")

    target_ids = table(test, "queries").target_configuration_id
    texts = [path.read_text(encoding="utf-8") for path in (ROOT / "data" / development).iterdir()]
    assert [id_ for id_ in target_ids if any(id_ in text for text in texts)] == []

    # Nor is any there under another id.
    targets = table(test, "configurations").set_index("configuration_id").loc[target_ids]
    known = table(development, "configurations")
    columns = [name for name in IDENTIFYING if name in targets and name in known]
    assert not table(test, "configurations").merge(known, on=columns).empty  # they do have sources in common
    assert targets.merge(known, on=columns).empty


def test_the_sources_of_all_tasks_are_no_training_set():
    core = load_suite("core")
    sources = pd.concat(task.sources for task in core.tasks()).drop_duplicates("configuration_id")
    assert sources.configuration_id.isin(core.queries.target_configuration_id).mean() > 0.9
    tree = DecisionTreeClassifier(random_state=0).fit(components(sources), sources.observed_state)
    result = score(predict(lambda task: tree.predict(components(task.targets))), resamples=0)
    assert (result.accuracy, result.macro_f1) == (1, 1)
