import json
import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from benchmarks import calibration
from helpers import (
    BASELINE,
    HEADER,
    ROOT,
    ROWS,
    A,
    F,
    W,
    answers,
    copy_suite,
    edit,
    tiny_suite,
    track_rows,
    write,
)

from rlvrambench import RlvrambenchError, compare, rank, score
from rlvrambench.cli import boards
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.scoring import resampling

WORSE = ROOT / "baselines/core/always_reject.csv"
HOSTILE = ["1.10", "1e3", "None", "ridge|v2", "<b>x</b>", "=1+1", "\x1b[31mred", "a_%$&\\b"]
RESAMPLES = 200


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(boards, "RESAMPLES", RESAMPLES)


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


def test_stage_model_beats_every_earlier_baseline():
    earlier = [name for name in BUILT_INS if not name.startswith("stage_model")]
    ours, *others = (calibration.baseline(name, "all") for name in ["stage_model", *earlier])
    assert len(others) == 17
    for other in others:
        assert calibration.scores(ours.sum(axis=0))["macro_f1"] > calibration.scores(other.sum(axis=0))["macro_f1"]
        assert resampling.p_values(ours, other, 1000, 0)["macro_f1"] < 0.01


def test_only_the_overall_marks_are_corrected(monkeypatch):
    monkeypatch.setattr(resampling, "p_values", lambda *_: {"macro_f1": 0.03})
    board = rank(["stage_model", "logistic", "always_reject"], baselines=False, suite="all", resamples=10)
    for rows, marked in ((board.overall, True), (board.boards["core"]["all"], False)):
        assert [(row.p_value_holm, row.not_shown_to_differ) for row in rows[1:]] == [(0.06, marked)] * 2


def test_the_built_ins_are_blind_on_a_labs_runs_but_not_on_a_copy_of_ours(cli):
    def uses(suite):
        board = rank([], suite=suite, baselines=["ds3_full+reservation", "stage_model"], resamples=10)
        return {row.name: row.label_use for row in next(iter(board.boards.values()))["all"]}

    assert set(uses(ROOT / "tests/stored/0.1.0/lab").values()) == {"blind"}
    assert set(uses(copy_suite("scale")).values()) == {"post_hoc"}
    assert uses("frontier") == {"stage_model": "blind", "ds3_full+reservation": "post_hoc"}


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
        ("description", "score = 1\ndescription", "score"),
        ("fingerprint", "fingerprnt", "fingerprnt"),
        ('"blind"', '"trust me"', "unknown label_use"),
        ("= 1\n", "= 2\n", "only format_version = 1"),
        ("= 1\n", '= "1"\n', "format_version"),
        ('name = "bad"', "name = 3", "name"),
        ("description", 'link = "javascript:alert(1)"\ndescription', "link must be"),
        ("description", "authors = [1]\ndescription", "authors"),
        ("suites.core", "suites.scale", "has .csv files for core"),
        ("name =", "name", "not valid TOML"),
    ],
)
def test_a_bad_entry_is_named_with_its_fault(submit, old, new, message):
    submit("bad")
    rewrite("leaderboard/submissions/bad/entry.toml", old, new)
    with pytest.raises(RlvrambenchError, match=f"(?s)entry 'bad'.*entry.toml.*{re.escape(message)}"):
        rank(baselines=False, resamples=0)


def test_a_bad_entry_leaves_the_board_as_it_was(submit, board):
    submit("bad")
    board()
    before = stored()
    rewrite("leaderboard/submissions/bad/entry.toml", "name =", "name")
    board(code=1)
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
    result = rank(["one/source_label.csv", "two/source_label.csv"], baselines=["source_label"], resamples=0)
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
    "sort", ["brier", "usable_before_first_failure", "peak_mae_mib", "peak_worst_under_mib", "accuracy", "net_benefit"]
)
def test_every_sort_puts_the_better_entry_first(sort):
    good = pd.read_csv(ROOT / "baselines/core/stage_model.csv")
    bad = pd.read_csv(ROOT / "baselines/core/logistic.csv").assign(predicted_peak_mib=20_000)
    rows = rank({"a bad": bad, "good": good}, baselines=False, sort=sort, resamples=10).boards["core"]["all"]
    assert [(row.name, row.rank) for row in rows] == [("good", 1), ("a bad", 2)]


def test_the_board_says_which_entries_have_code(board):
    text = board("logistic", WORSE, "--suite", "core", "--output", "out").out
    result = json.loads(stored("out")["leaderboard.json"])
    expected = {"logistic": True, "always_reject": False}
    assert {name: about["has_code"] for name, about in result["entries"].items()} == expected
    assert {row["name"]: row["has_code"] for row in result["boards"]["core"]["all"]} == expected
    assert pd.read_csv("out/leaderboard.csv").groupby("name").has_code.all().to_dict() == expected
    assert re.findall(r"(yes|no)$", text, re.MULTILINE) == ["yes", "no"]


def test_the_boards_tests_are_those_of_compare():
    _, second = rank(["stage_model_2", "stage_model"], baselines=False, suite="all", resamples=100).overall
    compared = compare("stage_model_2", "stage_model", suite="all", resamples=100).differences
    assert second.p_values == {name: difference.p_value for name, difference in compared.items()}
    assert list(second.to_dict()["p_values"]) == ["accuracy", "macro_f1", "net_benefit"]


def test_without_resamples_there_are_only_the_ranks():
    result = rank([BASELINE, WORSE], baselines=False, resamples=0)
    rows = [(row.rank, row.p_value, row.score.intervals) for row in result.boards["core"]["all"]]
    assert rows == [(1, None, None), (2, None, None)]
    assert result.to_frame().macro_f1_low.isna().all()


def test_no_column_of_a_table_ever_moves(cli, board):
    def starts(path, columns):
        return Path(path).read_text().startswith(",".join(columns.split()))

    figures = """queries settings correct accuracy macro_f1 approved approved_memory_failure approved_above_margin
        rejected_within_margin approved_memory_failure_settings approved_memory_failure_bound peak_queries peak_mae_mib
        peak_bias_mib peak_worst_under_mib failure_worst_under_mib brier usable_before_first_failure accuracy_low
        accuracy_high macro_f1_low macro_f1_high peak_mae_mib_low peak_mae_mib_high brier_low brier_high
        net_benefit net_benefit_low net_benefit_high"""
    score(BASELINE, resamples=0).by("track").to_csv("by.csv")
    assert starts("by.csv", f"track {figures}")
    board(BASELINE, "--output", "out")
    facts = "suite track name rank label_use predictions_sha256 p_value not_shown_to_differ p_value_holm"
    assert starts("out/leaderboard.csv", f"{facts} {figures} has_code")
    cli("baseline-table", "--data", tiny_suite([W, F]), "--output", "table")
    assert starts(
        "table/table.csv",
        """suite name queries correct accuracy macro_f1 approved_memory_failure approved_memory_failure_settings
        approved_above_margin rejected_within_margin label_use accuracy_t""",
    )
    cli("score", "stage_model", "--details", "details.csv")
    assert starts(
        "details.csv",
        """query_id predicted_state observed_state correct predicted_peak_mib p_within_margin p_above_margin
        p_memory_failure max_completed_run_peak_mib peak_residual_mib task_id track
        target_configuration_id model_family model_id workload_id algorithm adaptation gpu_count
        rollout_tp_size actor_micro_batch rollout_logprob_micro_batch ref_logprob_micro_batch
        vllm_gpu_memory_utilization parameter_offload optimizer_offload free_cache_engine
        max_prompt_length max_response_length max_model_len max_num_seqs rollout_n train_batch_size
        total_training_steps accelerator device_capacity_mib margin_limit_mib source_configuration_id
        source_observed_state source_max_completed_run_peak_mib setting_id limiting_stage""",
    )
