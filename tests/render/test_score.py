import re
import shutil

import pytest
from helpers import ROOT, A, F, W, edit, tiny_suite, write


def test_rows_are_observed_in_every_format(cli):
    options = [write("p.csv", ["query_id,predicted_state", *(f"q{n},{W}" for n in range(4))]), "--data"]
    options.append(tiny_suite([W, A, F, F]))
    confusion = cli("score", *options, "--format", "json").json["overall"]["confusion"]
    assert [confusion[label][W] for label in (W, A, F)] == [1, 1, 2]
    for style in ("table", "markdown"):
        text = cli("score", *options, "--format", style).out
        assert re.findall(r"^(?:\| )?\w+_(?:margin|failure)[ |]+(\d)", text, re.MULTILINE) == ["1", "1", "2"]
        assert "source label" not in text
        assert "95% interval" not in text.split("within_margin")[0]
        assert "4 settings" in text.split("Note")[1]


def test_approving_no_failure_is_not_called_safe(cli):
    assert "45%" in cli("score", ROOT / "baselines/core/always_reject.csv").out


def fits_a_screen(text):
    lines = text.splitlines()
    return len(lines) <= 30 and max(map(len, lines)) <= 80


@pytest.mark.parametrize("suite", ["core", "scale", "hardware", "frontier", "all"])
def test_the_report_fits_a_screen_and_answers_in_order(cli, suite):
    text = cli("score", "stage_model", "--suite", suite).out
    assert fits_a_screen(text)
    places = [text.index(words) for words in ("Macro-F1", "Net benefit", "memory failures", "Main mistakes")]
    assert places == sorted(places)


def test_long_names_and_a_small_suite_fit_too(cli):
    path = write(f"{'long/' * 20}p.csv", (ROOT / "baselines/core/stage_model.csv").read_text())
    assert fits_a_screen(cli("score", path, "--track", "gpu_count_transfer").out)
    other = shutil.copy(ROOT / "baselines/core/stage_model_2.csv", path.with_name("other.csv"))
    edit(other, lambda frame: frame.assign(predicted_state=[F, *frame.predicted_state[1:]]))
    assert fits_a_screen(cli("compare", path, other).out)


@pytest.mark.parametrize("command", [["score", "stage_model"], ["compare", "stage_model", "analytic_fp32_master"]])
def test_verbose_adds_the_tracks(cli, command):
    brief, verbose = cli(*command).out, cli(*command, "--verbose").out
    assert fits_a_screen(brief)
    assert ("model_transfer" in brief, "model_transfer" in verbose) == (False, True)


def test_compare_names_the_better_entry_whichever_way_is_better(cli):
    text = cli("compare", "always_reject", "stage_model").out + cli("compare", "stage_model", "ds3_full").out
    assert re.findall(r"^(Net benefit|Peak error): (\w) ", text, re.MULTILINE) == [
        ("Net benefit", "B"),
        ("Peak error", "A"),
        ("Net benefit", "A"),
    ]


def test_no_weighted_share_stands_beside_counts_that_do_not_give_it(cli):
    lines = cli("score", "stage_model", "--suite", "all").out.splitlines()
    (share,), (counts,) = ([line for line in lines if figure in line] for figure in ("0.8604", "722/769"))
    assert share != counts
