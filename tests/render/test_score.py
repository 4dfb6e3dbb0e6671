import re

import pytest
from helpers import ROOT, A, F, W, answers, tiny_suite, write

from rlvrambench import compare, score
from rlvrambench.render.comparison import comparison_report
from rlvrambench.render.document import document, span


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
    text = cli("score", ROOT / "baselines/core/always_reject.csv").out
    assert "45%" in text
    assert "Net benefit  0.0000\n" in text


def fits_a_screen(text):
    lines = text.splitlines()
    return len(lines) <= 30 and max(map(len, lines)) <= 80


@pytest.mark.parametrize("suite", ["core", "scale", "hardware", "frontier", "all"])
def test_the_report_fits_a_screen_and_answers_in_order(cli, suite):
    text = cli("score", "stage_model", "--suite", suite).out
    assert fits_a_screen(text)
    places = [text.index(words) for words in ("Macro-F1", "Net benefit", "memory failures", "--by and --details")]
    assert places == sorted(places)


def test_long_names_and_a_small_suite_fit_too(cli):
    path = write(f"{'long/' * 20}p.csv", (ROOT / "baselines/core/stage_model.csv").read_text())
    assert fits_a_screen(cli("score", path, "--track", "gpu_count_transfer").out)
    assert fits_a_screen(cli("compare", "stage_model", "stage_model_2", "--suite", "hardware").out)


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


@pytest.mark.parametrize(("failing", "approves", "shown"), [(19, True, False), (20, True, True), (20, False, False)])
def test_net_benefit_has_an_interval_from_20_failing_settings_if_anything_is_approved(failing, approves, shown):
    truth = [F] * failing + [W] * 15
    suite, given = tiny_suite(truth), answers(truth if approves else [F] * len(truth))
    result = score(given, suite=suite, resamples=200)
    interval = span(result.to_dict()["overall"]["intervals"]["net_benefit"])
    assert (interval in re.search(r"Net benefit .*", repr(result))[0]) == shown

    compared = compare(given, answers([W] * len(truth)), suite=suite, resamples=200)
    text = document(comparison_report(compared, could_pool=False))
    assert (span(compared.net_benefit.interval, "+.2f") in text) == shown
    assert ("Net benefit: A is ahead." if shown else "Net benefit: A is better on these settings.") in text
    assert f"A {result.overall.approved_memory_failure_bound:.0%}, B 100%" in text


def test_a_table_of_groups_has_the_bound_and_only_the_intervals_that_say_something(cli):
    text = cli("score", "source_label", "--suite", "all", "--by", "accelerator").out
    groups = score("source_label", suite="all").per_group("accelerator").values()
    assert {(its.failing_settings >= 20, span(its.intervals["net_benefit"]) in text) for its in groups} == {
        (True, True),
        (False, False),
    }
    assert max(map(len, text.splitlines())) <= 80
    assert all(f" {its.approved_memory_failure_bound:.0%} " in text for its in groups)


@pytest.mark.parametrize("options", [[], ["--verbose"], ["--format", "markdown"]])
def test_one_report_has_one_figure_for_a_suite_and_says_how_it_counts(cli, options):
    alone = cli("score", "source_label", "--suite", "all", *options).out
    assert "0.684" not in alone
    assert alone.index("each setting once") < alone.index("counts each query") < alone.index("0.787")
    grouped = cli("score", "source_label", "--suite", "all", "--by", "Suite", *options).out
    assert re.findall(r"core[ |]+29[ |]+352/400 .* (0\.\d+) ", grouped) == ["0.684"]
    assert not re.search(r"0\.243|0\.652", grouped)  # those of scale and hardware on their own


def test_compare_says_how_the_overall_result_and_a_suite_count(cli):
    text = cli("compare", "stage_model", "logistic", "--suite", "all", "--verbose").out
    places = [text.index(words) for words in ("each setting once", "+0.2286", "counts each query", "+0.356")]
    assert places == sorted(places)


def test_a_notebook_shows_the_report_and_its_text_stays_text():
    result = score(write("<b>.csv", (ROOT / "baselines/core/logistic.csv").read_text()), resamples=0)
    assert "model_transfer" in repr(result)
    assert "differ" not in repr(result)  # nothing was tested
    assert "<table" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
