import re

import numpy as np
import pandas as pd
import pytest
from helpers import BASELINE, ROOT, A, F, W, answers, copy_suite, edit, tiny_suite, write
from scipy.stats import beta
from sklearn import metrics as oracle

from rlvrambench import RlvrambenchError, score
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
    assert "<table" in result._repr_html_()


@pytest.mark.parametrize("seed", range(40))
def test_metrics_equal_scikit_learns(seed):
    draw = np.random.default_rng(seed)
    size = draw.integers(1, 30)
    observed, predicted = (draw.choice(draw.choice(LABELS, draw.integers(1, 6)), size).tolist() for _ in range(2))
    chances = draw.dirichlet([1, 1, 1], size)
    frame = pd.DataFrame(chances, columns=[f"p_{label}" for label in LABELS], index=list(answers(predicted)))
    result = score(frame.assign(predicted_state=predicted), suite=tiny_suite(observed))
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
    assert result.per_task["task0"].accuracy == pytest.approx(oracle.accuracy_score(observed[::2], predicted[::2]))


@pytest.mark.parametrize(("events", "trials"), [(0, 5), (1, 5), (4, 5), (0, 1), (30, 400), (9000, 20000)])
def test_the_bound_is_clopper_pearsons(events, trials):
    assert rate_bound(events, trials) == pytest.approx(beta.ppf(0.95, events + 1, trials - events))


def test_macro_f1_is_over_the_observed_labels():
    suite = tiny_suite([W, W, F, F])
    assert score(answers([W, W, F, F]), suite=suite).macro_f1 == 1
    assert score(answers([W, A, F, F]), suite=suite).macro_f1 == pytest.approx(0.8333, abs=1e-4)


def test_rows_are_observed_in_every_format(cli):
    options = [write("p.csv", ["query_id,predicted_state", *(f"q{n},{W}" for n in range(4))]), "--data"]
    options.append(tiny_suite([W, A, F, F]))
    confusion = cli("score", *options, "--format", "json").json["overall"]["confusion"]
    assert [confusion[label][W] for label in LABELS] == [1, 1, 2]
    for style in ("table", "markdown"):
        text = cli("score", *options, "--format", style).out
        assert re.findall(r"^(?:\| )?\w+_(?:margin|failure)[ |]+(\d)", text, re.MULTILINE) == ["1", "1", "2"]
        assert "observed / predicted" in text
        assert "source label" not in text
        assert "no interval from 4 settings" in text


def test_undefined_rates_are_null(cli):
    overall = cli("score", ROOT / "baselines/core/always_approve.csv", "--format", "json").json["overall"]
    assert overall["per_class"][F] == {"precision": None, "recall": 0, "f1": 0, "support": 104, "settings": 5}
    assert (overall["approved_memory_failure"], overall["approved_memory_failure_settings"]) == (104, 5)


@pytest.mark.parametrize("suite", ["core", "scale", "hardware"])
@pytest.mark.parametrize("name", ["source_label", "stage_model", "always_approve"])
def test_the_report_fits_a_terminal_and_answers_in_order(cli, suite, name):
    text = cli("score", ROOT / f"baselines/{suite}/{name}.csv", "--suite", suite).out
    assert max(map(len, text.splitlines())) <= 80
    assert len(text.splitlines()) <= 42
    places = [text.index(words) for words in ("Macro-F1", "source label", "memory failures", "Main mistakes")]
    assert places == sorted(places)


def test_approving_no_failure_is_not_called_safe(cli):
    assert "at 45%" in cli("score", ROOT / "baselines/core/always_reject.csv").out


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


def test_details_join_each_query_to_its_target_and_source(cli):
    folder = copy_suite()
    edit(folder / "configurations.csv", lambda frame: frame.assign(accelerator="=1+1"))
    cli("score", BASELINE, "--data", folder, "--track", "model_transfer", "--details", "d.csv")
    details = pd.read_csv("d.csv")
    assert (len(details), details.correct.sum(), set(details.accelerator)) == (144, 112, {"'=1+1"})
    assert details.source_observed_state.equals(details.predicted_state)
    truth = pd.read_csv(folder / "outcomes.csv").merge(pd.read_csv(folder / "configurations.csv"))
    truth = truth.set_index("configuration_id").loc[details.target_configuration_id].reset_index()
    columns = ["observed_state", "max_completed_run_peak_mib", "model_id", "actor_micro_batch"]
    pd.testing.assert_frame_equal(details[columns], truth[columns])


@pytest.mark.parametrize("options", [{"seed": -1}, {"resamples": -1}, {"resamples": 0.5}, {"resamples": 10**9}])
def test_bad_options(options):
    with pytest.raises(RlvrambenchError):
        score(BASELINE, **options)
