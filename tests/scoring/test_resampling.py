import itertools

import numpy as np
import pandas as pd
import pytest
from benchmarks import calibration
from helpers import (
    BASELINE,
    ROOT,
    A,
    F,
    W,
    answers,
    edit,
    tiny_suite,
)
from sklearn.metrics import f1_score

from rlvrambench import compare, load_suite, score
from rlvrambench.scoring import resampling


def settings(*kinds):
    """Counts of one-query settings, from (observed, predicted, how many)."""
    return np.concatenate([np.tile(np.outer(np.eye(3)[o], np.eye(3)[p]), (n, 1, 1)) for o, p, n in kinds])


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


def test_the_difference_interval_is_paired_and_padded():
    half_right = settings((0, 0, 100), (0, 2, 100), (2, 2, 100), (2, 0, 100))
    low, high = resampling.difference_intervals(half_right, half_right, 10_000, 0)["accuracy"]
    # Only the padding is left: half of two Gamma(1/2) draws, whose sum's 97.5% point is 3.69. Unpaired, it is 0.07.
    assert (low, high) == pytest.approx((-3.69 / 2 / 400, 3.69 / 2 / 400), rel=0.1)


def test_the_paired_test_agrees_with_exact_enumeration():
    observed, a, b = [W, W, W, A, A, F, F, F], [W, W, W, A, F, F, F, W], [W, A, F, W, A, W, A, F]
    result = compare(answers(a), answers(b), suite=tiny_suite(observed), resamples=100_000)
    for ours, metric in (
        (result.accuracy, lambda predicted: np.mean(predicted == observed)),
        (result.net_benefit, lambda predicted: (predicted == W) @ [1, 1, 1, -1, -1, -5, -5, -5] / 3),
        (result.macro_f1, lambda predicted: f1_score(observed, predicted, average="macro")),
    ):
        scores = np.array([metric(np.where(swap, a, b)) for swap in itertools.product([True, False], repeat=8)])
        gaps = scores - scores[::-1]  # the opposite swap is the other entry
        assert ours.difference == pytest.approx(gaps[0])
        assert ours.p_value == pytest.approx(np.mean(np.abs(gaps) >= abs(gaps[0]) - 1e-12), abs=0.005)


def test_the_test_on_peaks_agrees_with_exact_enumeration():
    gaps = np.array([900, 700, 400, 300, 200, 100, -500, -50])
    suite = tiny_suite([W] * 8)
    edit(suite / "outcomes.csv", lambda frame: frame.assign(max_completed_run_peak_mib=20_000))
    a, b = (
        pd.DataFrame({"predicted_state": W, "predicted_peak_mib": 21_000 + more}, index=list(answers(gaps)))
        for more in (gaps, 0 * gaps)
    )
    signs = 1 - 2 * (np.arange(256)[:, None] >> np.arange(8) & 1)
    result = compare(a, b, suite=suite, resamples=100_000).peak_mae_mib
    assert result.difference == pytest.approx(gaps.mean())
    assert result.p_value == pytest.approx(np.mean(np.abs(signs @ gaps) >= gaps.sum()), abs=0.005)


def test_a_p_value_counts_the_real_gap_too():
    right, wrong = settings((0, 0, 30), (2, 2, 30)), settings((0, 2, 30), (2, 0, 30))
    assert resampling.p_values(right, wrong, 99, 0) == {"accuracy": 0.01, "macro_f1": 0.01, "net_benefit": 0.01}


def test_holm():
    assert resampling.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert resampling.holm([0.6, 0.7]) == [1, 1]
    assert resampling.holm([]) == []


def test_the_normal_limit_agrees_with_exact_draws(monkeypatch):
    draw = np.random.default_rng(0)
    a, b = (np.zeros((2500, 3, 3), dtype=int) for _ in range(2))
    for counts in (a, b):
        counts[:, 0], counts[:, 1] = (
            draw.multinomial(12, [0.7, 0.2, 0.1], 2500),
            draw.multinomial(4, [0.3, 0.6, 0.1], 2500),
        )
    a[:4, 2, 2] = b[:3, 2, 2] = b[3, 2, 0] = 200  # a rare label, for which the limit is poor

    def results():
        intervals = resampling.intervals(a, 3000, 0)
        return [*intervals["accuracy"], *intervals["macro_f1"]], resampling.p_values(a, b, 3000, 0)["accuracy"]

    ends, p_value = results()
    monkeypatch.setattr(resampling, "NORMAL_FROM_SETTINGS", 10**9)
    exact_ends, exact_p_value = results()
    assert ends != exact_ends
    assert ends == pytest.approx(exact_ends, abs=0.01)
    assert p_value == pytest.approx(exact_p_value, abs=0.04)


def test_coverage_and_false_alarms_in_a_short_simulation():
    population = calibration.baseline("analytic_fp32_master")
    assert calibration.coverage(population, resampling.intervals, 300, resamples=500).min() >= 0.92
    assert calibration.coverage(population, calibration.by_query, 300, resamples=500).max() < 0.7
    alarms = calibration.false_alarms(population, calibration.baseline("logistic"), 500, resamples=500)
    assert 0 < alarms.min() <= alarms.max() <= 0.06


@pytest.mark.parametrize(("metric", "most"), [("peak_mae_mib", None), ("brier", 2)])
def test_the_intervals_of_errors_cover_in_a_short_simulation(metric, most):
    totals = calibration.errors(metric, "hardware")
    ours, other = totals["stage_model"], totals["ds3_full" if most is None else "logistic"]
    assert calibration.error_coverage(ours, most, 200, resamples=300) >= 0.92
    assert calibration.error_difference_coverage(ours, other, most, 200, resamples=300) >= 0.92
    assert 0 < calibration.false_alarms(ours, other, 400, 300, calibration.errors_differ) <= 0.07


def test_resamples_without_a_usable_run_take_no_part_in_net_benefit():
    one_usable = settings((0, 0, 1), (2, 0, 2), (2, 2, 9))
    low, high = resampling.intervals(one_usable, 2000, 0)["net_benefit"]
    assert -30 < low < -9 < high <= 1


@pytest.mark.parametrize("name", ["analytic_bf16", "ds2_full+reservation"])
def test_net_benefit_covers_where_one_setting_holds_the_approved_failures_or_the_gains(name):
    *_, net_benefit = calibration.coverage(calibration.baseline(name), resampling.intervals, 150, resamples=200)
    assert net_benefit >= 0.94
