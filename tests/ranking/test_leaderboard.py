import json
import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASELINE, HEADER, ROOT, ROWS, A, F, W, answers, copy_suite, edit, tiny_suite, track_rows, write

from rlvrambench import rank

WORSE = ROOT / "baselines/core/always_reject.csv"
HOSTILE = ["1.10", "1e3", "None", "ridge|v2", "<b>x</b>", "=1+1", "\x1b[31mred", "a_%$&\\b"]


@pytest.fixture
def submit(cli):
    def run(name, file=BASELINE, *options, use="blind", code=0):
        return cli("submit", file, "--name", name, "--label-use", use, *options, code=code)

    return run


@pytest.fixture
def board(cli):
    return lambda *options, code=0: cli("leaderboard", "--no-baselines", *options, code=code)


def stored(folder="leaderboard"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def ranks(track="all", folder="leaderboard"):
    rows = json.loads(stored(folder)["leaderboard.json"])["boards"]["core"][track]
    return [(row["name"], row["rank"]) for row in rows]


def rewrite(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new))


def test_submit_stores_a_clean_entry(submit):
    messy = write("p.csv", BASELINE.read_text().upper().replace(",", ";"))
    assert "pull request" in submit("Mine", messy, "--description", 'Says "hi"').out
    files = stored("leaderboard/submissions/Mine")
    assert files["core.csv"] == BASELINE.read_bytes()
    assert tomllib.loads(files["entry.toml"].decode()) == {
        "format_version": 1,
        "name": "Mine",
        "description": 'Says "hi"',
        "suites": {"core": {"label_use": "blind", "fingerprint": "8fa4ef0c6aca"}},
    }


def test_an_entry_is_replaced_only_on_request_and_whole(cli, submit):
    cli("predict", "always_reject", "--suite", "all", "--output", "all")
    submit("mine", "all")
    write("leaderboard/submissions/mine/notes.md", "keep")
    before = stored("leaderboard/submissions/mine")
    assert "--replace" in submit("MINE", code=1).err
    assert "missing_id" in submit("mine", write("bad.csv", [HEADER, *ROWS[1:]]), "--replace", code=1).err
    assert stored("leaderboard/submissions/mine") == before
    submit("mine", BASELINE, "--replace")
    assert sorted(stored("leaderboard/submissions/mine")) == ["core.csv", "entry.toml", "notes.md"]
    assert [path.name for path in Path("leaderboard/submissions").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "name", ["../x", "/x", "a/b", "a\\b", "..", ".git", "", " ", "a\nb", "NUL", "x" * 65, "Logistic"]
)
def test_a_bad_name_writes_nothing(submit, name):
    submit(name, code=1)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("description", "score = 1\ndescription", "unknown key 'score'"),
        ("fingerprint", "fingerprnt", "Did you mean fingerprint?"),
        ('"blind"', '"trust me"', "unknown label_use"),
        ("= 1\n", "= 2\n", "only format_version = 1"),
        ("= 1\n", '= "1"\n', "format_version must be a whole number"),
        ('name = "bad"', "name = 3", "name must be text"),
        ("description", 'link = "javascript:alert(1)"\ndescription', "link must be"),
        ("description", "authors = [1]\ndescription", "authors must be"),
        ("suites.core", "suites.scale", "has .csv files for core"),
        ("name =", "name", "not valid TOML"),
    ],
)
def test_one_bad_entry_is_named_and_leaves_the_board(submit, board, old, new, message):
    submit("bad")
    board()
    before = stored()
    rewrite("leaderboard/submissions/bad/entry.toml", old, new)
    error = board(code=1).err
    assert "entry 'bad'" in error
    assert message in error
    assert stored() == before


def test_ties_share_a_rank_in_any_order(board):
    for name, file in (("a", BASELINE), ("b", BASELINE), ("c", WORSE)):
        shutil.copy(file, f"{name}.csv")
    assert (
        board("a.csv", "b.csv", "c.csv", "--output", "one").out
        == board("c.csv", "b.csv", "a.csv", "--output", "two").out
    )
    assert stored("one") == stored("two")
    assert ranks(folder="one") == [("a", 1), ("b", 1), ("c", 3)]
    assert re.findall(r"0\.\d+~?(?= +0\.\d\d-)", board("a.csv", "b.csv", "c.csv").out) == ["0.787", "0.787", "0.138"]
    assert not Path("leaderboard").exists()


def test_ranks_use_exact_values_then_safety():
    truth = [W, F] * 2000
    entries = {"a": answers([F, *truth[1:]]), "b": answers(truth), "a2": answers([W, W, *truth[2:]])}
    rows = rank(entries, suite=tiny_suite(truth), baselines=False, resamples=10).boards["tiny"]["all"]
    assert {f"{row.score.macro_f1:.3f}" for row in rows} == {"1.000"}
    assert [(row.name, row.rank) for row in rows] == [("b", 1), ("a", 2), ("a2", 3)]


def test_partial_pooled_and_sorted_entries(submit, board):
    submit("whole")
    submit("cautious", WORSE)
    submit("pooled", ROOT / "baselines/core/stage_model.csv", use="pooled")
    assert "only model_transfer" in submit("part", write("p.csv", [HEADER, *track_rows("model_transfer")])).out
    assert "ranked only on model_transfer" in board().err
    assert ranks() == [("whole", 1), ("cautious", 2), ("pooled", None)]
    assert ranks("model_transfer") == [("part", 1), ("whole", 1), ("cautious", 3), ("pooled", None)]
    assert "part" in board("--track", "model_transfer").out
    board("--sort", "approved_memory_failure")
    assert ranks() == [("cautious", 1), ("whole", 2), ("pooled", None)]
    assert "choose from macro_f1" in board("--sort", "x", code=1).err


def test_files_of_one_name_are_told_apart():
    for folder in ("one", "two"):
        write(f"{folder}/source_label.csv", BASELINE.read_text())
    result = rank(["one/source_label.csv", "two/source_label.csv"], resamples=10)
    uses = {row.name: row.label_use for row in result.boards["core"]["all"] if "source_label" in row.name}
    assert uses == {"source_label": "blind", "one/source_label.csv": "undeclared", "two/source_label.csv": "undeclared"}
    assert list(result.boards) == ["core"]


@pytest.mark.parametrize("names", [HOSTILE, HOSTILE[:2]])
def test_names_stay_text(submit, board, names):
    for number, name in enumerate(names):
        submit(f"n{number}")
        rewrite(f"leaderboard/submissions/n{number}/entry.toml", f'"n{number}"', json.dumps(name))
    text, markdown, latex = (board("--format", style).out for style in ("table", "markdown", "latex"))
    visible = [name.replace("\x1b", "\\x1b") for name in names]
    assert all(f" {name} " in text for name in visible)
    assert sorted(name for name, _ in ranks()) == sorted(names)
    cells = pd.read_csv("leaderboard/leaderboard.csv", dtype=str, keep_default_na=False).name
    assert set(cells) == {"'=1+1" if name == "=1+1" else name for name in visible}
    for output in (text, markdown, latex, *(data.decode() for data in stored().values())):
        assert "\x1b" not in output
        assert "1.10" in output
    if names is HOSTILE:
        assert all(cell in markdown for cell in (r"| ridge\|v2 |", "| &lt;b&gt;x&lt;/b&gt; |", r"| a\_%\$&amp;\\b |"))
        assert all(cell in latex for cell in (r"ridge\textbar{}v2", r"a\_\%\$\&\textbackslash{}b"))
        assert all(b"<b>" not in stored()[name] for name in ("index.html", "macro_f1.svg", "README.md"))


def test_check_names_what_is_stale(submit, board):
    folder = copy_suite()
    submit("mine", BASELINE, "--data", folder)
    assert "README.md is missing" in board("--data", folder, "--check", code=1).err
    board("--data", folder)
    for name in ("README.md", "leaderboard.json", "index.html"):
        rewrite(f"leaderboard/{name}", "rlvrambench:0.", "rlvrambench:9.")
    write("leaderboard/macro_f1.svg", "another picture")
    board("--data", folder, "--check")

    file = "leaderboard/submissions/mine/lab.csv"
    edit(file, lambda frame: frame.replace(A, F))
    assert "lab,all,mine" in board("--data", folder, "--check", code=1).err
    shutil.copy(BASELINE, file)
    edit(folder / "outcomes.csv", lambda frame: frame.replace(A, W))
    assert "leaderboard.json is stale" in board("--data", folder, "--check", code=1).err


def test_an_older_fingerprint_is_rescored_with_a_warning(submit, board):
    submit("old")
    rewrite("leaderboard/submissions/old/entry.toml", "8fa4ef0c6aca", "000000000000")
    assert "old was made for fingerprint 000000000000" in board().err
    assert ranks() == [("old", 1)]


def test_nothing_to_rank(board):
    assert "nothing to rank" in board(code=1).err
    assert "holds none of core.csv" in board(".", code=1).err


@pytest.mark.parametrize(
    "sort", ["brier", "usable_before_first_failure", "peak_mae_mib", "peak_worst_under_mib", "accuracy"]
)
def test_every_sort_puts_the_better_entry_first(sort):
    good = pd.read_csv(ROOT / "baselines/core/stage_model.csv")
    bad = pd.read_csv(ROOT / "baselines/core/logistic.csv").assign(predicted_peak_mib=20_000)
    rows = rank({"a bad": bad, "good": good}, baselines=False, sort=sort, resamples=10).boards["core"]["all"]
    assert [(row.name, row.rank) for row in rows] == [("good", 1), ("a bad", 2)]
