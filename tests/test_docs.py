"""The README and the manual, followed as a new user would. The tutorial has tests of its own."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BASELINE, ROOT, F, W, is_quoted, write
from lab.recording.stand_ins import TRAINER, Nvidia, build_driver

import rlvrambench
from rlvrambench import score

MANUAL = sorted(path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
DATA_PAGES = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("data/**/*.md"))
BLOCK = re.compile(r"(?:Save this as\s`(\S+)`:\s+)?```(\w+)\n(.*?)```", re.DOTALL)
SET_UP = re.compile(r"python3 -m venv \.venv && \.venv/bin/pip install .*? && \.venv/bin/")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for _, its_language, code in BLOCK.findall(text_of(page)) if its_language == language]


def shell_of_a_user(page, tmp_path):
    """A function that runs a command in a folder like a clone. `console` blocks need VERL and GPUs, or stand-ins."""
    for folder in ("baselines", "docs"):
        shutil.copytree(ROOT / folder, folder)
    write("my_model.py", blocks("docs/predictors.md", "python")[0])
    write("run.sh", f'{shlex.join(TRAINER)} "$@"\n')
    shutil.copy(ROOT / "tests/lab/recording/trainer.yaml", "next.yaml")
    environment = Nvidia(build_driver(tmp_path), "gpus").environment if blocks(page, "console") else os.environ
    environment = {**environment, "PYTHONPATH": str(Path(rlvrambench.__file__).parents[1])}
    python = shlex.quote(sys.executable)
    programs = f'rlvrambench() {{ {python} -m rlvrambench "$@"; }}; python() {{ {python} "$@"; }}'

    def run(command):
        result = subprocess.run(
            ["bash", "-c", f"{programs}; exec 2>&1; {command}"], env=environment, capture_output=True, text=True
        )
        assert result.returncode == int("# exits 1" in command), result.stdout + result.stderr
        return result.stdout

    return run


@pytest.mark.walkthrough
@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "text") and "tutorial" not in page])
def test_the_examples_print_what_the_page_quotes(page, tmp_path):
    run, printed = shell_of_a_user(page, tmp_path), ""
    for name, language, code in BLOCK.findall(text_of(page)):
        if name:
            write(name, code)
        elif language == "text":
            assert is_quoted(code, printed), printed
        elif language == "python":
            printed = run(f"python -c {shlex.quote(code)}")
        elif language in ("sh", "console"):
            commands = SET_UP.sub("", code.replace("\\\n", " ")).splitlines()
            printed = "".join(run(command) for command in commands if command != "pytest")


def test_every_page_with_an_example_quotes_its_output():
    with_examples = {page for page in MANUAL if blocks(page, "sh") or blocks(page, "python")}
    assert len(with_examples) > 10
    assert [page for page in with_examples if not blocks(page, "text")] == []


def test_the_readme_quotes_todays_output(cli):
    assert is_quoted(blocks("README.md", "text")[0], cli("score", BASELINE).out)
    top = re.search(r"^\| rank .*?\n(?=\n)", text_of("README.md"), re.DOTALL | re.MULTILINE)[0]
    assert top in text_of("leaderboard/README.md"), "copy the top of leaderboard/README.md into README.md"


def test_the_manuals_entry_opens(cli):
    write("leaderboard/submissions/my_model/entry.toml", blocks("docs/leaderboard.md", "toml")[0])
    write("leaderboard/submissions/my_model/code/my_model.py", blocks("docs/predictors.md", "python")[0])
    shutil.copy(BASELINE, "leaderboard/submissions/my_model/core.csv")
    board = cli("leaderboard", "--no-baselines", "--suite", "core")
    assert "Simulated runs" in board.out
    assert "fingerprint" not in board.err


def test_the_glossarys_query_is_as_described():
    details = score("source_label", resamples=0).details().set_index("query_id")
    query = details.loc[re.search(r"query-\w+", text_of("docs/glossary.md"))[0]]
    assert (query.observed_state, query.predicted_state, query.source_max_completed_run_peak_mib) == (F, W, 37976)
    assert (details.setting_id == query.setting_id).sum() == 22


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL + DATA_PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


@pytest.mark.parametrize("page", MANUAL + DATA_PAGES)
def test_each_table_has_one_header_and_rows_of_one_width(page):
    for table in re.findall(r"(?:^\|.*\n)+", text_of(page), re.MULTILINE):
        rows = table.splitlines()
        assert re.fullmatch(r"[|:-]+", rows[1]), rows[0]
        assert len({len(re.split(r"(?<!\\)\|", row)) for row in rows}) == 1, rows[0]
