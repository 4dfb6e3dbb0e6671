"""All suites together, and the tests that let a better predictor show it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from benchmarks import calibration
from helpers import BASELINE, ROOT, A, F, W, answers, copy_suite, edit, tiny_suite

from rlvrambench import RlvrambenchError, compare, load_suite, predict, rank, score
from rlvrambench.scoring import resampling

SUITES = ("core", "scale", "hardware", "frontier")


def folder_of(baseline, folder="mine", suites=SUITES):
    Path(folder).mkdir()
    for suite in suites:
        shutil.copy(ROOT / f"baselines/{suite}/{baseline}.csv", f"{folder}/{suite}.csv")
    return folder


def truth(name):
    suite = load_suite(name)
    labels = suite.outcomes.set_index("configuration_id").observed_state[suite.queries.target_configuration_id]
    return dict(zip(suite.queries.query_id, labels, strict=True))


@pytest.mark.parametrize(
    ("name", "right", "unsafe", "frontier", "overall"),
    [
        ("stage_model", 84, 0, 0.673, 0.750461),
        ("source_label", 92, 6, 0.650, 0.554029),
        ("logistic", 72, 3, 0.517, 0.521868),
    ],
)
def test_the_reference_scores(cli, name, right, unsafe, frontier, overall):
    result = cli("score", name, "--suite", "all", "--format", "json").json
    assert (result["overall"]["settings"], round(result["overall"]["macro_f1"], 6)) == (151, overall)
    block = result["per_suite"]["frontier"]
    assert (block["correct"], block["approved_memory_failure"], round(block["macro_f1"], 3)) == (
        right,
        unsafe,
        frontier,
    )
    assert result["overall"]["approved_memory_failure"] == sum(
        part["approved_memory_failure"] for part in result["per_suite"].values()
    )


def test_each_setting_counts_once():
    result = score("stage_model", suite="all", resamples=0)
    by_setting = result.details().assign(error=lambda rows: rows.peak_residual_mib.abs()).groupby("setting_id")
    assert result.accuracy == pytest.approx(by_setting.correct.mean().mean()) == pytest.approx(0.860435, abs=1e-6)
    assert result.overall.peak_mae_mib == pytest.approx(by_setting.error.mean().mean())


def test_a_mapping_a_folder_and_a_name_are_alike():
    expected = score("source_label", suite="all").overall
    assert score(predict("source_label", suite="all"), suite="all").overall == expected
    assert score(folder_of("source_label"), suite="all").overall == expected
    with pytest.raises(RlvrambenchError, match="Did you mean frontier"):
        score({"core": BASELINE, "frontir": BASELINE}, suite="all")
    with pytest.raises(RlvrambenchError, match="a track belongs to one suite"):
        score("source_label", suite="all", track="replication")


def test_the_true_labels_are_ahead_of_stage_model():
    result = compare({name: truth(name) for name in SUITES}, "stage_model", suite="all")
    assert result.macro_f1.p_value < 0.01
    assert result.macro_f1.interval[0] > 0
    assert (result.outcome, result.per_suite["core"].outcome) == ("ahead", "not_shown_to_differ")


def test_stage_model_beats_every_earlier_baseline():
    board = json.loads((ROOT / "leaderboard/leaderboard.json").read_text())
    others = [name for name, about in board["entries"].items() if about["baseline"] and name != "stage_model_2"]
    leader, *rest = rank([], baselines=others, suite="all", resamples=2000).overall
    assert (leader.name, len(rest)) == ("stage_model", 17)
    assert max(row.p_value for row in rest) < 0.01


def test_an_entry_that_lacks_a_suite_keeps_its_other_results(cli):
    old = folder_of("stage_model", "old", SUITES[:3])
    result = cli("score", old, "--suite", "all", "--format", "json").json
    assert (result["overall"], list(result["per_suite"])) == (None, list(SUITES[:3]))
    assert "does not answer all of frontier" in " ".join(cli("score", old, "--suite", "all").out.split())
    compared = cli("compare", old, "logistic", "--suite", "all", "--format", "json").json
    assert (compared["macro_f1"], list(compared["per_suite"])) == (None, list(SUITES[:3]))
    assert "no overall result" in cli("compare", old, "logistic", "--suite", "all").out
    board = rank([old], suite="all", baselines=["logistic"], resamples=100)
    assert [row.name for row in board.overall] == ["logistic"]
    assert [board.boards[suite]["all"][0].name for suite in SUITES] == ["old", "old", "old", "logistic"]


def test_holm():
    assert resampling.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert resampling.holm([0.6, 0.7]) == [1, 1]
    assert resampling.holm([]) == []


def test_only_the_overall_marks_are_corrected(monkeypatch):
    monkeypatch.setattr(resampling, "p_values", lambda *_: {"macro_f1": 0.03})
    board = rank(["stage_model", "logistic", "always_reject"], baselines=False, suite="all", resamples=10)
    for rows, marked in ((board.overall, True), (board.boards["core"]["all"], False)):
        assert [(row.p_value_holm, row.not_shown_to_differ) for row in rows[1:]] == [(0.06, marked)] * 2


def test_the_three_verdicts(cli):
    assert "should stay so" in compare("stage_model", "always_reject").verdict
    here = compare("stage_model", "source_label")
    assert here.macro_f1.p_value < 0.05
    assert here.macro_f1.interval[0] < 0
    assert (here.outcome, "could reverse" in here.verdict) == ("ahead_here", True)
    text = " ".join(cli("compare", "stage_model", "analytic_fp32_master").out.split())
    for phrase in ("not shown to differ", "Peak error: A is ahead", "--suite all"):
        assert phrase in text


def test_peaks_and_probabilities_are_compared_if_both_have_them(cli):
    result = cli("compare", "stage_model", "logistic", "--format", "json").json
    assert result["peak_mae_mib"] is None
    assert result["brier"].keys() == result["accuracy"].keys()
    assert result["brier"]["interval"][0] < result["brier"]["difference"] < result["brier"]["interval"][1] < 0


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


@pytest.mark.parametrize(("metric", "most"), [("peak_mae_mib", None), ("brier", 2)])
def test_the_intervals_of_errors_cover_in_a_short_simulation(metric, most):
    totals = calibration.errors(metric, "hardware")
    ours, other = totals["stage_model"], totals["ds3_full" if most is None else "logistic"]
    assert calibration.error_coverage(ours, most, 200, resamples=300) >= 0.92
    assert calibration.error_difference_coverage(ours, other, most, 200, resamples=300) >= 0.92
    assert 0 < calibration.false_alarms(ours, other, 400, 300, calibration.errors_differ) <= 0.07


def test_the_shortfall_on_failed_runs():
    suite = tiny_suite([W, F, F, A])
    edit(suite / "configurations.csv", lambda frame: frame.assign(device_capacity_mib=[40960, 40960, 65520, 40960]))
    frame = pd.DataFrame(
        {"predicted_state": W, "predicted_peak_mib": [2000, 39960, 60520, 2000]}, index=list(answers("abcd"))
    )
    assert score(frame, suite=suite).overall.failure_worst_under_mib == 5000
    assert score(frame.assign(predicted_peak_mib=70_000), suite=suite).overall.failure_worst_under_mib == 0
    assert score(frame[["predicted_state"]], suite=suite).overall.failure_worst_under_mib is None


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


def test_the_built_ins_are_blind_on_a_labs_runs_but_not_on_a_copy_of_ours(cli):
    def uses(suite):
        board = rank([], suite=suite, baselines=["ds3_full+reservation", "stage_model"], resamples=10)
        return {row.name: row.label_use for row in next(iter(board.boards.values()))["all"]}

    assert set(uses(ROOT / "tests/stored/0.1.0/lab").values()) == {"blind"}
    assert set(uses(copy_suite("scale")).values()) == {"post_hoc"}
    assert uses("frontier") == {"stage_model": "blind", "ds3_full+reservation": "post_hoc"}


def test_the_overall_report_says_why_its_rates_do_not_follow_from_its_counts(cli):
    assert "count each setting once" in cli("score", "source_label", "--suite", "all").out
    assert "count each setting once" not in cli("score", "source_label").out
