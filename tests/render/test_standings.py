"""The one table of standings, in a terminal, in Markdown and in LaTeX."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASELINE, HEADER, ROOT, F, W, answers, tiny_suite, track_rows, write

from rlvrambench import RlvrambenchError, rank
from rlvrambench.cli import boards

SUITES = ["core", "scale", "hardware", "frontier"]
RESAMPLES = 500


@pytest.fixture
def board(cli, monkeypatch):
    monkeypatch.setattr(boards, "RESAMPLES", RESAMPLES)
    return lambda *options, code=0: cli("leaderboard", "--no-baselines", *options, code=code)


def latex_rows(text):
    """The cells of each entry's row, without their markup."""
    body = text.partition("\\midrule\n")[2].partition("\\bottomrule")[0]
    plain = re.sub(r"\\textbf|\$\^\\\w+\$|\\raggedright\S+ |[\\{}$]", "", body)
    return [line.strip().replace("--", "-").split(" & ") for line in plain.splitlines()]


def markdown_table(text):
    header, _, *rows = (line.strip("| ").split(" | ") for line in re.search(r"(^\|.*\n)+", text, re.M)[0].splitlines())
    return pd.DataFrame(rows, columns=header).set_index("entry")


def sections(path="out/README.md"):
    return dict(part.split("\n", 1) for part in Path(path).read_text(encoding="utf-8").split("\n## ")[1:])


def test_a_papers_table_of_all_suites_has_one_row_for_each_entry_and_says_how_it_counts(board):
    text = board("stage_model", "logistic", "--suite", "all", "--format", "latex").out
    result = rank(["stage_model", "logistic"], suite="all", baselines=False, resamples=RESAMPLES)
    first, second = ("{:.2f}-{:.2f}".format(*row.score.intervals["macro_f1"]) for row in result.overall)
    assert latex_rows(text) == [
        ["stage_model", "0.750", first, "0.851", "0", "1,634", "0.980", "0.959", "0.712", "0.673"],
        ["logistic", "0.522", second, "0.517", "10", "-", "0.624", "0.817", "0.341", "0.517"],
    ]
    assert re.findall(r"textbf{(.*?)}", text) == ["0.750", "0.851", "0", "1,634", "0.980", "0.959", "0.712", "0.673"]
    assert all(words in text for words in ("count each setting once", "count each query", result.overall_signature))
    assert text == result.to_latex()
    assert not Path("leaderboard").exists()


def test_peak_error_is_there_only_if_an_entry_has_it():
    text = rank(["source_label", "always_approve"], suite="core", baselines=False, resamples=0).to_latex()
    assert latex_rows(text) == [["source_label", "0.787", "0.855", "2"], ["always_approve", "0.256", "-1.277", "104"]]
    assert "$-$1.277" in text


def test_metrics_choose_the_figures_of_every_format_and_of_no_file(board):
    options = ["stage_model", "logistic", "--suite", "core", "--metric", "correct", "--metric", "brier"]
    expected = [["stage_model", "396", "0.016"], ["logistic", "299", "0.366"]]
    latex = board(*options, "--format", "latex", "--output", "out").out
    assert latex_rows(latex) == expected
    assert (
        markdown_table(board(*options, "--format", "markdown").out).iloc[:, 1:-2].reset_index().values.tolist()
        == expected
    )
    assert [line.split()[1:4] for line in board(*options).out.splitlines() if line.endswith("yes")] == expected
    result = rank(options[:2], suite="core", baselines=False, resamples=RESAMPLES)
    assert result.to_latex(metrics=["correct", "brier", "correct"]) == latex
    board(*options[:4], "--output", "out", "--check")


def test_each_suite_shows_the_first_metric():
    text = rank(["stage_model"], suite="all", baselines=False, resamples=0).to_latex(metrics="peak_mae_mib")
    assert latex_rows(text) == [["stage_model", "1,634", "316", "676", "1,090", "2,422"]]


def test_an_unknown_metric_is_refused_before_anything_is_ranked(board):
    assert "Did you mean net_benefit?" in board("gone.csv", "--metric", "net_benfit", code=1).err
    with pytest.raises(RlvrambenchError, match="unknown metric"):
        rank([BASELINE], baselines=False, resamples=0).to_latex(metrics=[["brier"]])


@pytest.mark.parametrize("choice", ["--metric", "--sort"])
def test_net_benefit_has_its_interval_only_where_that_says_something(board, choice):
    def table(suite):
        options = ["stage_model", "always_reject", "--suite", suite, choice, "net_benefit", "--format", "markdown"]
        found = markdown_table(board(*options).out)
        return found.iloc[:, list(found).index("net benefit") + 1]

    assert table("core").name != "95% interval"
    assert (table("all").name, table("all")["always_reject"]) == ("95% interval", "-")
    assert re.fullmatch(r"0\.7\d-0\.9\d", table("all")["stage_model"])


def test_entries_without_an_overall_result_keep_their_rows(board):
    for suite in SUITES[:2]:
        write(f"two/{suite}.csv", (ROOT / f"baselines/{suite}/logistic.csv").read_text())
    rows = latex_rows(board("two", "source_label", "--suite", "all", "--format", "latex").out)
    assert rows[1] == ["two", "-", "-", "-", "-", "0.624", "0.817", "-", "-"]
    assert latex_rows(board("two", "--format", "latex").out) == [["two", "0.624", "0.817"]]
    assert re.findall(r"^(\w+), ranked", board("two").out, re.M) == SUITES[:2]
    part = write("part.csv", [HEADER, *track_rows("model_transfer")])
    assert "No entry answers all" in board(part, "--output", "out").out
    assert latex_rows(board(part, "--format", "latex").out) == []


def test_the_mark_is_for_close_followers_and_stands_beside_its_own_p(board):
    names = ["stage_model", "stage_model_2", "analytic_fp32_master", "always_reject"]
    assert re.findall(r"\d\.\d+~", board(*names, "--suite", "core").out) == ["0.839~"]
    assert re.findall(r"(\d\.\d+)\$\^\\sim", board(*names, "--suite", "core", "--format", "latex").out) == ["0.839"]
    board(*names, "--suite", "all", "--output", "out")
    for name in ("Overall", *SUITES):
        table = markdown_table(sections()[name]).query("rank != '1'")
        p_values = table[f"p in macro-F1, {'corrected' if name == 'Overall' else 'uncorrected'}"]
        is_marked = table["macro-F1"].str.endswith("~")
        assert is_marked.tolist() == (p_values.str.removeprefix("&lt;").astype(float) >= 0.05).tolist()
        assert is_marked.any() == ("permutation test" in sections()[name])


def test_a_board_that_is_ranked_on_another_metric_has_that_ones_p(board):
    text = board("stage_model", "stage_model_2", "--suite", "all", "--sort", "peak_mae_mib", "--format", "markdown").out
    assert [name for name in markdown_table(text) if name.startswith("p ")] == ["p in peak error, uncorrected"]


def test_the_readme_has_a_table_and_the_best_blind_entry_for_each_suite(board):
    board("stage_model", "logistic", "source_label", "--suite", "all", "--output", "out")
    assert list(sections()) == ["Overall", *SUITES, "Entries"]
    best = [re.search(r"declared blind: (\w+)", sections()[name])[1] for name in ("Overall", *SUITES)]
    assert best == ["source_label", "source_label", "logistic", "source_label", "stage_model"]
    assert markdown_table(sections()["Overall"])["declared label use"]["source_label"] == "blind"
    board("stage_model_2", "--suite", "core", "--output", "out")
    assert "No entry that is ranked on core is declared blind" in sections()["core"]


def test_an_entry_with_outside_data_is_ranked_and_its_text_is_shown(cli, board):
    cli("submit", BASELINE, "--name", "mine", "--label-use", "blind")
    cli("submit", ROOT / "baselines/core/stage_model.csv", "--name", "pool", "--label-use", "pooled")
    metadata = Path("leaderboard/submissions/mine/entry.toml")
    write(metadata, 'outside_data = "9 <b>simulated</b> runs"\n' + metadata.read_text())
    assert "mine declares training on outside data: 9 <b>simulated</b> runs" in board("--suite", "core").out
    result = json.loads(Path("leaderboard/leaderboard.json").read_text())
    assert [about["outside_data"] for about in result["entries"].values()] == ["9 <b>simulated</b> runs", ""]
    assert [row["rank"] for row in result["boards"]["core"]["all"]] == [1, None]
    assert "9 &lt;b&gt;simulated&lt;/b&gt; runs" in Path("leaderboard/README.md").read_text(encoding="utf-8")
    latex = board("--suite", "core", "--format", "latex").out
    assert r"mine$^\ast$$^\ddagger$ & \textbf{0.787}" in latex
    assert r"pool$^\dagger$ & 0.980" in latex  # the higher figure is not ranked, and so not bold


def test_a_notebook_shows_the_printed_table():
    result = rank({"<b>": answers([W, F])}, suite=tiny_suite([W, F]), baselines=False, resamples=0)
    assert re.search(r"1 +<b> +1\.000", repr(result))
    assert "<table" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on PATH")
@pytest.mark.parametrize(("suite", "room"), [("hardware", "columnwidth"), ("all", "textwidth")])
def test_the_table_compiles_and_fits_a_two_column_paper(suite, room):
    entries = dict.fromkeys(["W" * 64, "a_%$&\\b{^~", "[x]*--<b>|", "long name, with spaces"], "logistic")
    write("table.tex", rank(entries, suite=suite, resamples=100).to_latex())
    measure = rf"\sbox0{{\input{{table}}\unskip}}\typeout{{widths \the\wd0 \space\the\{room}}}\usebox0"
    write(
        "paper.tex",
        rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs}}\begin{{document}}\noindent{measure}\end{{document}}",
    )
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, check=True).stdout
    width, limit = map(float, re.search(r"widths ([\d.]+)pt ?([\d.]+)pt", log).groups())
    assert limit / 2 < width <= limit
