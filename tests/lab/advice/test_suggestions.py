import pytest
from helpers import F, W
from lab.advice.asking import BATCH, CANNOT_VOUCH, LARGE, ask, judge_of, judged, words
from lab.verl_launches import random_launches

from rlvrambench import advise
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import MODEL, SHARE
from rlvrambench.lab.verl.start_rules import start_errors


def test_each_suggestion_starts_and_gives_what_it_says():
    verdicts = []
    for launch in random_launches(10, seed=3):
        advice = advise(launch, gpu="A100-40GB")
        for suggestion in filter(None, [*advice.suggestions, advice.nearest_approved]):
            judge = judge_of([*launch, *suggestion["overrides"]])
            (again,) = judge.judge(judge.launches)
            assert (again.verdict, again.peak_at_caps) == (
                suggestion["verdict"],
                pytest.approx(suggestion["peak_at_caps_mib"]),
            )
            assert start_errors(again.setup.launch, again.setup.model) == []
            assert again.verdict == W or advice.verdict == CANNOT_VOUCH
            if any(word.startswith(f"{SHARE}=") for word in suggestion["overrides"]):
                assert again.spare_share > 0.0499
            verdicts.append(again.verdict)
    assert verdicts.count(W) >= 4
    assert CANNOT_VOUCH in verdicts


def test_more_gpus_come_with_batches_that_divide_among_them():
    launch = {MODEL: LARGE, keys.GPUS: 1, keys.TRAIN_BATCH: 6, keys.MINI_BATCH: 6, BATCH: 2}
    launch |= {keys.OLD_LOG_PROB.per_gpu: 2}
    advice = ask(launch)
    overrides = advice.suggestions[0]["overrides"]
    assert (advice.start_errors, f"{keys.GPUS}=4" in overrides) == ([], True)
    again = ask(launch, *overrides)
    assert (again.verdict, again.start_errors) == (W, [])


def test_the_suggested_share_is_the_highest_that_is_approved():
    share = float(ask({SHARE: 0.85}).suggestions[0]["overrides"][0].removeprefix(f"{SHARE}="))
    assert judged({SHARE: round(share + 0.01, 2)}).verdict != W


def test_a_share_that_is_too_small_is_raised_enough_to_leave_a_cache():
    advice = ask({MODEL: LARGE, keys.GPUS: 4, SHARE: 0.37, keys.OFFLOAD: True})
    assert (advice.verdict, advice.limiting_stage) == (F, "vllm_start")
    assert float(advice.suggestions[0]["overrides"][0].removeprefix(f"{SHARE}=")) >= advice.least_share + 0.05


def test_what_fits_but_was_never_measured_gets_the_nearest_approved_launch():
    advice = ask({keys.TENSOR_PARALLEL: 2}, gpu="H200")
    assert (advice.verdict, advice.outlook, advice.suggestions) == (CANNOT_VOUCH, "well_under", [])
    assert advice.nearest_approved["overrides"] == [f"{keys.TENSOR_PARALLEL}=1"]


def test_a_rough_estimate_that_is_over_comes_with_changes(cli):
    large = {MODEL: "Qwen/Qwen3-32B", keys.LORA_RANK: 0, keys.GPUS: 8, keys.TENSOR_PARALLEL: 2}
    answer = cli("advise", "--gpu", "H100", *words(large), "--format", "json").json
    first = answer["suggestions"][0]
    assert (answer["verdict"], answer["outlook"], first["verdict"]) == (CANNOT_VOUCH, "over", CANNOT_VOUCH)
    assert first["peak_mib"] < answer["margin_limit_mib"]


def test_a_suggestion_suits_every_launch_of_a_sweep():
    sweep = {MODEL: f"{LARGE},microsoft/Phi-4-mini-instruct", SHARE: "0.5,0.6", keys.GPUS: 4}
    overrides = ask(sweep, without=[keys.MODEL_LENGTH]).suggestions[0]["overrides"]
    assert judged(sweep, *overrides, without=[keys.MODEL_LENGTH]).verdict == W
