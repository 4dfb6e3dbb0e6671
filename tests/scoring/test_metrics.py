import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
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
from scipy.stats import beta
from sklearn import metrics as oracle

from rlvrambench import compare, rank, score
from rlvrambench.scoring.counts import rate_bound

LABELS = [W, A, F]


def test_the_published_baseline():
    result = score(BASELINE)
    assert (result.accuracy, round(result.macro_f1, 5)) == (0.88, 0.78677)
    assert result.confusion.to_numpy().tolist() == [[235, 12, 2], [12, 25, 10], [2, 10, 92]]
    assert {name: (block.correct, round(block.macro_f1, 5)) for name, block in result.per_track.items()} == {
        "gpu_count_transfer": (20, 0.25641),
        "horizon_transfer": (4, 1),
        "model_transfer": (112, 0.5697),
        "workload_transfer": (216, 1),
    }
    assert result.overall.intervals["accuracy"] == pytest.approx((0.77, 0.95), abs=0.01)
    assert result.overall.intervals["macro_f1"] == pytest.approx((0.61, 0.85), abs=0.01)
    assert result.per_track["horizon_transfer"].intervals is None


@pytest.mark.parametrize(
    ("name", "right", "unsafe", "frontier", "overall"),
    [
        ("stage_model", 84, 0, 0.673, 0.750461),
        ("source_label", 92, 6, 0.650, 0.554029),
        ("logistic", 72, 3, 0.517, 0.521868),
    ],
)
def test_the_reference_scores(name, right, unsafe, frontier, overall):
    result = score(name, suite="all", resamples=0).to_dict()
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


@pytest.mark.parametrize("seed", range(40))
def test_metrics_equal_scikit_learns(seed):
    draw = np.random.default_rng(seed)
    size = draw.integers(1, 30)
    observed, predicted = (draw.choice(draw.choice(LABELS, draw.integers(1, 6)), size).tolist() for _ in range(2))
    chances = draw.dirichlet([1, 1, 1], size)
    frame = pd.DataFrame(chances, columns=[f"p_{label}" for label in LABELS], index=list(answers(predicted)))
    result = score(frame.assign(predicted_state=predicted), suite=tiny_suite(observed), resamples=0)
    assert result.accuracy == pytest.approx(oracle.accuracy_score(observed, predicted))
    present = sorted(set(observed))
    assert result.macro_f1 == pytest.approx(oracle.f1_score(observed, predicted, labels=present, average="macro"))
    assert (result.confusion.to_numpy() == oracle.confusion_matrix(observed, predicted, labels=LABELS)).all()
    rates = oracle.precision_recall_fscore_support(
        observed, predicted, labels=LABELS, average=None, zero_division=np.nan
    )
    for name, expected in zip(("precision", "recall", "f1", "support"), rates, strict=True):
        ours = np.array([result.overall.per_class[label][name] for label in LABELS], dtype=float)
        np.testing.assert_allclose(ours, expected)
    briers = [oracle.brier_score_loss(np.array(observed) == label, chances[:, n]) for n, label in enumerate(LABELS)]
    assert result.overall.brier == pytest.approx(sum(briers))
    worth = {W: 1, A: -1, F: -5}
    benefit = sum(worth[label] for label, answer in zip(observed, predicted, strict=True) if answer == W)
    assert result.net_benefit == (pytest.approx(benefit / observed.count(W)) if W in observed else None)
    assert result.per_task["task0"].accuracy == pytest.approx(oracle.accuracy_score(observed[::2], predicted[::2]))


@pytest.mark.parametrize(("events", "trials"), [(0, 5), (1, 5), (4, 5), (0, 1), (30, 400), (9000, 20000)])
def test_the_bound_is_clopper_pearsons(events, trials):
    assert rate_bound(events, trials) == pytest.approx(beta.ppf(0.95, events + 1, trials - events))


def test_macro_f1_is_over_the_observed_labels():
    suite = tiny_suite([W, W, F, F])
    assert score(answers([W, W, F, F]), suite=suite).macro_f1 == 1
    assert score(answers([W, A, F, F]), suite=suite).macro_f1 == pytest.approx(0.8333, abs=1e-4)


def test_undefined_rates_are_null(cli):
    overall = cli("score", ROOT / "baselines/core/always_approve.csv", "--format", "json").json["overall"]
    assert overall["per_class"][F] == {"precision": None, "recall": 0, "f1": 0, "support": 104, "settings": 5}
    assert (overall["approved_memory_failure"], overall["approved_memory_failure_settings"]) == (104, 5)


def test_peaks_and_probabilities():
    suite = tiny_suite([W, W, W, F])
    edit(suite / "outcomes.csv", lambda frame: frame.assign(max_completed_run_peak_mib=["100", "200", "300", ""]))
    within = np.array([0.9, 0.5, 0.2, 0.5])
    columns = {"p_within_margin": within, "p_above_margin": 0, "p_memory_failure": 1 - within}
    frame = pd.DataFrame({"predicted_state": W, "predicted_peak_mib": [110, 140, 320, 1], **columns})
    result = score(frame.assign(query_id=list(answers(within))), suite=suite)
    block = result.overall
    assert (block.peak_queries, block.peak_mae_mib, block.peak_bias_mib, block.peak_worst_under_mib) == (3, 30, -10, 60)
    assert block.usable_before_first_failure == pytest.approx(1 / 3)  # a tie with a failure does not count
    assert result.details().peak_residual_mib.tolist()[:3] == [10, -60, 20]


def test_the_shortfall_on_failed_runs():
    suite = tiny_suite([W, F, F, A])
    edit(suite / "configurations.csv", lambda frame: frame.assign(device_capacity_mib=[40960, 40960, 65520, 40960]))
    frame = pd.DataFrame(
        {"predicted_state": W, "predicted_peak_mib": [2000, 39960, 60520, 2000]}, index=list(answers("abcd"))
    )
    assert score(frame, suite=suite).overall.failure_worst_under_mib == 5000
    assert score(frame.assign(predicted_peak_mib=70_000), suite=suite).overall.failure_worst_under_mib == 0
    assert score(frame[["predicted_state"]], suite=suite).overall.failure_worst_under_mib is None


@pytest.mark.parametrize(
    ("name", "suite", "expected"),
    [
        ("stage_model_2", "all", 0.961113),
        ("stage_model", "all", 0.851285),
        ("source_label", "all", 0.170133),
        ("always_approve", "all", -0.918972),
        ("source_label", "core", 0.855422),
        ("always_reject", "core", 0),
    ],
)
def test_net_benefit(name, suite, expected):
    block = score(name, suite=suite, resamples=200).overall
    low, high = block.intervals["net_benefit"]
    assert round(block.net_benefit, 6) == expected
    assert low < expected < high <= 1


def test_net_benefit_is_null_where_nothing_is_usable():
    suite, bold, cautious = tiny_suite([A, F] * 6), answers([W] * 12), answers([F] * 12)
    block = score(bold, suite=suite, resamples=100).overall
    assert (block.net_benefit, list(block.intervals)) == (None, ["accuracy", "macro_f1"])
    assert compare(bold, cautious, suite=suite, resamples=100).to_dict()["net_benefit"] is None
    board = rank({"a": bold, "b": cautious}, suite=suite, baselines=False, sort="net_benefit", resamples=100)
    assert [row.rank for row in board.boards["tiny"]["all"]] == [None, None]


def test_one_declaration_gives_a_metric_its_interval_its_test_and_the_last_columns(tmp_path):
    shutil.copytree(ROOT / "rlvrambench", "rlvrambench", ignore=shutil.ignore_patterns("__pycache__"))
    Path("data").symlink_to(ROOT / "data")
    declared = """
    Metric("caught", "caught", "", LabelScore(lambda n, _: counts.recall(n)[..., FAILURE]), ".3f", "higher"),
    Metric("slip", "slip", "", Loss(lambda e: np.abs(e.observed - e.predicted) / 2, most=1), ".3f", "lower"),
    """
    source = Path("rlvrambench/scoring/metrics.py")
    source.write_text(source.read_text().replace(")\n\nMETRICS =", declared + ")\n\nMETRICS ="))
    script = f"""
import json, rlvrambench
from rlvrambench.render.comparison import comparison_report
from rlvrambench.render.document import document
a, b = {str(BASELINE)!r}, {str(BASELINE.with_name("always_approve.csv"))!r}
compared = rlvrambench.compare(a, b, resamples=500)
columns = list(rlvrambench.rank([a], baselines=False, resamples=0).to_frame())
print(json.dumps([compared.to_dict(), document(comparison_report(compared, could_pool=False)), columns]))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    compared, report, columns = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert compared["caught"]["difference"] == pytest.approx(92 / 104)
    for name in ("caught", "slip"):
        low, high = compared[name]["interval"]
        assert low < compared[name]["difference"] < high
        assert 0 < compared[name]["p_value"] < 0.2
        assert f"\n{name} " in report
    assert columns[-7:] == ["has_code", "caught", "caught_low", "caught_high", "slip", "slip_low", "slip_high"]
