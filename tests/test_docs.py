"""The README and the manual, followed as a new user would."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from conftest import BASELINE, ROOT, write

PAGES = ["submissions", "scoring", "predictors", "leaderboard", "suites", "advise", "reference"]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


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
    exec(blocks("docs/reference.md", "python")[0], {})


def test_the_readme_quotes_todays_output(cli):
    report = cli("score", BASELINE).out.splitlines()
    assert set(blocks("README.md", "text")[0].splitlines()) - set(report) == {"..."}
    readme, board = ((ROOT / page).read_text(encoding="utf-8") for page in ("README.md", "leaderboard/README.md"))
    top = re.search(r"^\| rank .*?\n(?=\n)", readme, re.DOTALL | re.MULTILINE)[0]
    assert top in board, "copy the top of leaderboard/README.md into README.md"


@pytest.mark.parametrize("page", [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("data/**/*.md")])
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
