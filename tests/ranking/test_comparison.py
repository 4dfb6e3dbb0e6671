import re

import pandas as pd
import pytest
from helpers import BASELINE, A, F, write

from rlvrambench import compare, load_suite, score

SUITES = ("core", "scale", "hardware", "frontier")


def truth(name):
    suite = load_suite(name)
    labels = suite.outcomes.set_index("configuration_id").observed_state[suite.queries.target_configuration_id]
    return dict(zip(suite.queries.query_id, labels, strict=True))


@pytest.mark.parametrize(
    ("other", "outcome"),
    [
        ("always_reject", "ahead"),
        ("source_label", "ahead_here"),
        ("analytic_fp32_master", "not_shown_to_differ"),
        ("stage_model_2", "identical"),
    ],
)
def test_the_four_outcomes(other, outcome):
    result = compare("stage_model", other, resamples=1000)
    assert result.outcome == outcome
    assert (result.macro_f1.p_value < 0.05) == outcome.startswith("ahead")
    assert (result.macro_f1.interval[0] > 0) == (outcome == "ahead")


def test_the_true_labels_are_ahead_of_stage_model():
    result = compare({name: truth(name) for name in SUITES}, "stage_model", suite="all", resamples=1000)
    assert result.macro_f1.p_value < 0.01
    assert result.macro_f1.interval[0] > 0
    assert (result.outcome, result.per_suite["core"].outcome) == ("ahead", "not_shown_to_differ")


def test_a_file_against_itself(cli):
    result = cli("compare", BASELINE, "source_label", "--format", "json").json
    for metric in ("macro_f1", "accuracy", "net_benefit"):
        assert (result[metric]["difference"], result[metric]["p_value"]) == (0, 1)
    assert (result["outcome"], result["shown_to_differ"]) == ("identical", False)
    assert not re.search(r"-0\.\d+ to", cli("compare", BASELINE, "source_label").out)


def test_a_clear_gap_is_shown_from_either_side():
    forward, backward = compare("stage_model", "always_reject"), compare("always_reject", "stage_model")
    assert forward.macro_f1.p_value == backward.macro_f1.p_value < 0.01
    assert forward.macro_f1.interval[0] > 0 > backward.macro_f1.interval[1]
    assert forward.verdict == backward.verdict
    assert len(forward.only_a) - len(forward.only_b) == round(400 * forward.accuracy.difference)
    assert sum(len(part.only_a) for part in forward.per_track.values()) == len(forward.only_a)
    assert forward.verdict.startswith("stage_model ")


def test_peaks_and_probabilities_are_compared_if_both_have_them(cli):
    result = cli("compare", "stage_model", "logistic", "--format", "json").json
    assert result["peak_mae_mib"] is None
    assert result["brier"].keys() == result["accuracy"].keys()
    assert result["brier"]["interval"][0] < result["brier"]["difference"] < result["brier"]["interval"][1] < 0


def test_a_file_comes_before_a_baseline_of_its_name(cli):
    write("always_reject", BASELINE.read_text())
    assert compare("always_reject", "source_label").accuracy.difference == 0
    assert "Did you mean logistic?" in cli("compare", "logistc", "source_label", code=1).err
    both = cli("compare", "a.csv", "b.csv", code=1).err
    assert "a.csv" in both
    assert "b.csv" in both


def test_the_overall_differences_count_each_setting_once():
    # Core has more queries than the other suites together, but a fifth of the settings.
    def perfect_but_on(*suites):
        return {name: dict.fromkeys(truth(name), A) if name in suites else truth(name) for name in SUITES}

    result = compare(perfect_but_on("core"), perfect_but_on("hardware", "frontier"), suite="all", resamples=500)
    assert len(result.only_a) < len(result.only_b)
    for difference in (result.accuracy, result.net_benefit):
        assert 0 < difference.interval[0] < difference.difference < difference.interval[1]
        assert difference.p_value < 0.01


def test_net_benefit_sees_only_the_decision():
    given = pd.read_csv(BASELINE)
    result = compare(given, given.replace(A, F), resamples=500)
    assert result.macro_f1.difference > 0.1
    assert (result.net_benefit.difference, result.net_benefit.p_value) == (0, 1)


def test_without_resamples_there_are_only_the_gaps():
    result = compare("stage_model", "analytic_bf16", resamples=0)
    assert (result.outcome, result.shown_to_differ) == (None, None)
    assert {(gap.interval, gap.p_value) for gap in result.differences.values()} == {(None, None)}
    assert result.accuracy.difference == pytest.approx(0.99 - score("analytic_bf16", resamples=0).accuracy)
    assert {"accuracy", "peak_mae_mib", "brier"} <= set(dir(result))  # for a notebook to complete
