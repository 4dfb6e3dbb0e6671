import itertools
import re

import numpy as np
import pytest
from benchmarks import calibration
from helpers import BASELINE, ROOT, A, F, W, answers, tiny_suite, write
from sklearn.metrics import accuracy_score, f1_score

from rlvrambench import compare, load_suite, score
from rlvrambench.scoring import resampling


def test_a_perfect_file_is_not_certain():
    suite = load_suite()
    truth = suite.outcomes.set_index("configuration_id").observed_state[suite.queries.target_configuration_id]
    result = score(dict(zip(suite.queries.query_id, truth, strict=True)))
    assert result.overall.intervals["accuracy"] == pytest.approx((0.92, 1), abs=0.01)
    assert result.overall.intervals["macro_f1"] == pytest.approx((0.72, 1), abs=0.02)
    one_label = score(answers([W] * 12), suite=tiny_suite([W] * 12)).overall.intervals
    assert one_label["accuracy"][0] < 0.9
    assert one_label["macro_f1"][0] < 0.95


def test_only_the_seed_moves_an_interval_and_nothing_the_score():
    first = score(BASELINE).overall
    score(ROOT / "baselines/core/logistic.csv")
    other = score(BASELINE, seed=1).overall
    assert score(BASELINE).overall == first
    assert other.intervals != first.intervals
    assert other.macro_f1 == first.macro_f1


def test_the_paired_test_agrees_with_exact_enumeration():
    observed, a, b = [W, W, W, A, A, F, F, F], [W, W, W, A, F, F, F, W], [W, A, F, W, A, W, A, F]
    result = compare(answers(a), answers(b), suite=tiny_suite(observed), resamples=200_000)
    for ours, metric in (
        (result.accuracy, lambda predicted: accuracy_score(observed, predicted)),
        (result.macro_f1, lambda predicted: f1_score(observed, predicted, average="macro")),
    ):
        scores = np.array([metric(np.where(swap, a, b)) for swap in itertools.product([True, False], repeat=8)])
        gaps = scores - scores[::-1]  # the opposite swap is the other entry
        assert ours.difference == pytest.approx(gaps[0])
        assert ours.p_value == pytest.approx(np.mean(np.abs(gaps) >= abs(gaps[0]) - 1e-12), abs=0.005)


def test_coverage_and_false_alarms_in_a_short_simulation():
    population = calibration.baseline("analytic_fp32_master")
    assert calibration.coverage(population, resampling.intervals, 300, resamples=500).min() >= 0.92
    assert calibration.coverage(population, calibration.by_query, 300, resamples=500).max() < 0.7
    alarms = calibration.false_alarms(population, calibration.baseline("logistic"), 500, resamples=500)
    assert 0 < alarms.min() <= alarms.max() <= 0.06


def test_a_file_against_itself(cli):
    result = cli("compare", BASELINE, "source_label", "--format", "json").json
    for metric in ("macro_f1", "accuracy"):
        assert (result[metric]["difference"], result[metric]["p_value"]) == (0, 1)
    assert (result["outcome"], result["shown_to_differ"]) == ("identical", False)
    assert "identical" in result["verdict"]
    assert not re.search(r"-0\.\d+ to", cli("compare", BASELINE, "source_label").out)


def test_a_clear_gap_is_shown_from_either_side(cli):
    forward, backward = compare("stage_model", "always_reject"), compare("always_reject", "stage_model")
    assert forward.macro_f1.p_value == backward.macro_f1.p_value < 0.01
    assert forward.macro_f1.interval[0] > 0 > backward.macro_f1.interval[1]
    assert forward.verdict == backward.verdict
    assert len(forward.only_a) - len(forward.only_b) == round(400 * forward.accuracy.difference)
    assert sum(len(part.only_a) for part in forward.per_track.values()) == len(forward.only_a)
    assert "stage_model has a higher macro-F1 than always_reject" in cli("compare", "stage_model", "always_reject").out


def test_a_file_comes_before_a_baseline_of_its_name(cli):
    write("always_reject", BASELINE.read_text())
    assert compare("always_reject", "source_label").accuracy.difference == 0
    assert "Did you mean logistic?" in cli("compare", "logistc", "source_label", code=1).err
    both = cli("compare", "a.csv", "b.csv", code=1).err
    assert "a.csv" in both
    assert "b.csv" in both


def settings(*kinds):
    """Counts of one-query settings, from (observed, predicted, how many)."""
    return np.concatenate([np.tile(np.outer(np.eye(3)[o], np.eye(3)[p]), (n, 1, 1)) for o, p, n in kinds])


def test_the_difference_interval_is_paired_and_padded():
    half_right = settings((0, 0, 100), (0, 2, 100), (2, 2, 100), (2, 0, 100))
    low, high = resampling.difference_intervals(half_right, half_right, 10_000, 0)["accuracy"]
    # Only the padding is left: half of two Gamma(1/2) draws, whose sum's 97.5% point is 3.69. Unpaired, it is 0.07.
    assert (low, high) == pytest.approx((-3.69 / 2 / 400, 3.69 / 2 / 400), rel=0.1)


def test_a_p_value_counts_the_real_gap_too():
    right, wrong = settings((0, 0, 30), (2, 2, 30)), settings((0, 2, 30), (2, 0, 30))
    assert resampling.p_values(right, wrong, 99, 0) == {"accuracy": 0.01, "macro_f1": 0.01, "net_benefit": 0.01}
