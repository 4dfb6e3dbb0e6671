from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, F, W, copy_suite, edit
from scipy.optimize import approx_fprime

from rlvrambench import load_suite, predict, score
from rlvrambench.predictors.builtin.stage_model import StageModel
from rlvrambench.predictors.builtin.staged import fit
from rlvrambench.predictors.runner import run


@cache
def predictions(suite):
    return predict("stage_model", suite=suite)


@pytest.mark.parametrize(
    ("suite", "track", "least"),
    [
        ("core", None, 392),
        ("scale", None, 77),
        ("hardware", "a100_to_mi250x", 79),
        ("hardware", "mi250x_model_transfer", 80),
    ],
)
def test_it_beats_the_published_methods_and_approves_no_failure(suite, track, least):
    block = score(predictions(suite), suite=suite, track=track, resamples=0).overall
    assert block.correct >= least
    assert block.approved_memory_failure == 0


@pytest.mark.parametrize("suite", ["core", "scale", "hardware"])
def test_its_peaks_and_probabilities(suite):
    ours = score(predictions(suite), suite=suite, resamples=0).overall
    assert ours.brier < score(ROOT / f"baselines/{suite}/logistic.csv", suite=suite, resamples=0).overall.brier
    assert ours.peak_mae_mib < (1200 if suite == "hardware" else 1000)


def test_names_change_nothing():
    folder = copy_suite("hardware")
    pd.read_csv(ROOT / "data/architectures.csv").to_csv(folder / "architectures.csv", index=False)

    def backwards(frame):
        names = [name for name in frame if name.endswith("_id") or name in ("accelerator", "model_family")]
        return frame.assign(**{name: frame[name].str[::-1] for name in names})

    for path in folder.iterdir():
        edit(path, backwards)
    renamed = predict("stage_model", suite=folder)
    renamed = renamed.assign(query_id=renamed.query_id.str[::-1]).sort_values("query_id", ignore_index=True)
    pd.testing.assert_frame_equal(renamed, predictions("hardware"), check_exact=True)


TASK = next(load_suite().tasks("horizon_transfer"))


def answer(sources=TASK.sources, **changes):
    return run("stage_model", [replace(TASK, sources=sources, targets=TASK.targets.assign(**changes))]).iloc[0]


def test_a_failed_source_is_a_lower_bound():
    def peak(share, state):
        sources = TASK.sources.assign(vllm_gpu_memory_utilization=share, observed_state=state)
        return answer(
            sources.assign(max_completed_run_peak_mib=np.nan), vllm_gpu_memory_utilization=0.5
        ).predicted_peak_mib

    prior = peak(0.6, W)  # without a peak, a completed source says nothing
    assert peak(0.5, F) > 40960 > prior
    assert peak(0.95, F) == pytest.approx(prior)


@pytest.mark.parametrize("far", [{"device_capacity_mib": 43000}, {"gpu_count": 8}, {"parameters": 1e9}])
def test_probabilities_widen_away_from_the_sources(far):
    def chance_of_passing_by_1000_mib(**changes):
        changes["total_training_steps"] = 1
        return 1 - answer(margin_limit_mib=answer(**changes).predicted_peak_mib + 1000, **changes).p_within_margin

    assert chance_of_passing_by_1000_mib(**far) > 2 * chance_of_passing_by_1000_mib()


def test_it_does_not_approve_what_it_cannot_vouch_for():
    assert answer(vllm_gpu_memory_utilization=0.4).predicted_state == W
    assert answer(vllm_gpu_memory_utilization=0.4, algorithm="PPO").predicted_state != W
    assert answer(TASK.sources[:0], vllm_gpu_memory_utilization=0.4).predicted_state != W
    starved = answer(vllm_gpu_memory_utilization=0.1)
    assert (starved.predicted_state, starved.limiting_stage) == (F, "vllm_start")


def stages(**changes):
    estimate = StageModel(TASK.sources).estimate(TASK.targets[:1].assign(**changes))
    return dict(zip(estimate.parts, estimate.stage_peaks[0], strict=True))


def test_the_share_counts_only_while_vllm_is_awake():
    tenth = 0.1 * 0.99 * 40960
    for freed, expected in [(True, [tenth, tenth, 0, 0]), (False, [tenth] * 4)]:
        low, high = (stages(vllm_gpu_memory_utilization=share, free_cache_engine=freed) for share in (0.4, 0.5))
        assert [high[stage] - low[stage] for stage in low] == pytest.approx(expected, abs=1e-6)


def test_offload_makes_room_for_vllm_and_not_for_the_trainer():
    resident, offloaded = (stages(vllm_gpu_memory_utilization=0.4, parameter_offload=on) for on in (False, True))
    assert offloaded["vllm_start"] < resident["vllm_start"] - 4000
    assert offloaded["actor_update"] == resident["actor_update"]
    assert offloaded["weight_sync"] == resident["weight_sync"]


def test_the_jacobian_is_the_slope_of_the_residuals():
    suites = map(load_suite, ("scale", "hardware"))
    model = StageModel(pd.concat([suite.measured_runs() for suite in suites]))
    problem = fit._Problem(model.PRIORS, model._measured, devices=2)
    offsets = np.random.default_rng(0).normal(scale=0.5, size=model.terms.size)
    differences = approx_fprime(offsets, problem.residuals, 1e-7)
    assert problem.jacobian(offsets) == pytest.approx(differences, abs=1e-3)
