"""The README and the manual, followed as a new user would."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BASELINE, ROOT, F, W, write

from rlvrambench import score

# In an order in which each page finds the files that it names.
PAGES = ["submissions", "scoring", "predictors", "baselines", "leaderboard", "own-runs", "suites", "advise", "upstream"]
PAGES += ["blind-test", "command-line"]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.walkthrough
def test_every_command_runs(cli):
    for folder in ("baselines", "docs"):
        shutil.copytree(ROOT / folder, folder)
    write("my_model.py", blocks("docs/predictors.md", "python")[0])
    lines = "".join(block for page in ["README.md", *(f"docs/{p}.md" for p in PAGES)] for block in blocks(page, "sh"))
    commands = [shlex.split(line, comments=True) for line in lines.replace("\\\n", " ").splitlines()]
    # CI runs the whole baseline table, which is too slow to run twice.
    ours = [words[1:] for words in commands if words[0] == "rlvrambench" and words[1] != "baseline-table"]
    assert len(ours) > 25
    for arguments in ours:
        cli(*arguments)
    write("leaderboard/submissions/my_model/entry.toml", blocks("docs/leaderboard.md", "toml")[0])
    for suite in ("scale", "hardware", "frontier"):
        Path(f"leaderboard/submissions/my_model/{suite}.csv").unlink()
    assert "warning: my_model" not in cli("leaderboard", "--no-baselines").err
    exec(blocks("docs/python.md", "python")[0], {})


def test_the_readme_quotes_todays_output(cli):
    report = cli("score", BASELINE).out.splitlines()
    assert set(blocks("README.md", "text")[0].splitlines()) - set(report) == {"..."}
    readme, board = ((ROOT / page).read_text(encoding="utf-8") for page in ("README.md", "leaderboard/README.md"))
    top = re.search(r"^\| rank .*?\n(?=\n)", readme, re.DOTALL | re.MULTILINE)[0]
    assert top in board, "copy the top of leaderboard/README.md into README.md"


@pytest.mark.walkthrough
def test_the_tutorial_runs_from_an_empty_folder():
    # With RLVRAMBENCH_INSTALLED, it is the installed package that runs, and not this checkout's.
    installed = os.environ.get("RLVRAMBENCH_INSTALLED")
    environment = os.environ | {"PYTHONPATH": "" if installed else str(ROOT)}

    def python(*arguments):
        result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    text, printed = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), ""
    for name, language, code in re.findall(r"(?:Save this as\s`(\S+)`:\s+)?```(\w+)\n(.*?)```", text, re.DOTALL):
        assert not re.search(r"(from|import) rlvrambench\.|\._[a-z]", code), "the tutorial uses a private name"
        if name:
            write(name, code)
        elif language == "python":
            printed += python("-c", code)
        else:
            printed += "".join(python("-m", *shlex.split(line)) for line in code.replace("\\\n", " ").splitlines())
    assert re.search(r"Approved [1-9]\d* of 190 memory failures", printed)
    assert "mine has a higher macro-F1 than simple" in printed
    assert "\\toprule" in printed
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert "Net benefit" in printed
    assert "https://example.org/your-code" in Path("board/README.md").read_text(encoding="utf-8")
    assert json.loads(Path("board/leaderboard.json").read_text())["entries"]["combined"]["has_code"]
    assert Path("leaderboard/submissions/combined/code/estimators/simple.py").exists()


def test_the_glossarys_query_is_as_described():
    details = score("source_label", resamples=0).details().set_index("query_id")
    query = details.loc[re.search(r"query-\w+", (ROOT / "docs/glossary.md").read_text(encoding="utf-8"))[0]]
    assert (query.observed_state, query.predicted_state, query.source_max_completed_run_peak_mib) == (F, W, 37976)
    assert (details.setting_id == query.setting_id).sum() == 22


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("data/**/*.md")])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
