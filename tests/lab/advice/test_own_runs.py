"""A lab's own runs count for what they show, and no more. The runs here are made up."""

import json
import random
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

import pandas as pd
import pytest
from helpers import A, F, W, copy_suite, edit, write
from lab.advice.asking import (
    BATCH,
    CANNOT_VOUCH,
    LARGE,
    LIGER,
    MEDIUM,
    RUN,
    SMALL,
    VERLS_DEFAULT_SYNC,
    ask,
    changed,
    judge_of,
    judged,
    words,
)

from rlvrambench import RlvrambenchError, load_suite
from rlvrambench.lab.advice.judge import AT_CAPS
from rlvrambench.lab.importing.suite import own_suite
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import MODEL, SHARE

OTHER_ENGINES = {f"{keys.ACTOR}.strategy": "megatron", f"{keys.ROLLOUT}.name": "sglang"}
PPO = {keys.ALGORITHM: "gae", keys.GPUS: 8}
NOT_CHECKPOINTED = {keys.CHECKPOINTING: False}


def record(changes, peak=None, capacity=40960, **fields):
    """A run that completed with this peak, or else ran out of memory."""
    config = RUN | changes
    cells = {"format_version": 1, "status": "completed" if peak else "out_of_memory", "peak_mib": peak}
    cells |= {"device_capacity_mib": capacity, "accelerator": "NVIDIA A100", "gpu_count": config[keys.GPUS]}
    cells |= {"steps": 2, "mean_tokens": None, "failing_stage": None, "config": config, "problems": []}
    write(f"runs/{uuid4().hex}.json", json.dumps(cells | fields))


def verdicts(*changes, **options):
    return [one.verdict for one in changed(judge_with_runs(**options), changes)]


def judge_with_runs(**options):
    return judge_of(words({MODEL: f"{MEDIUM},{SMALL},{LARGE}"}), own=own_suite(Path("runs")), **options)


def test_records_teach_it_their_device():
    for share, batch in [(0.5, 4), (0.5, 16), (0.7, 4), (0.7, 16)]:
        record({SHARE: share, BATCH: batch}, 81920 * share + 12000, 81920)
    launch = {SHARE: 0.6, BATCH: 16, keys.STEPS: 2}
    advice = ask(launch, gpu="A100-80GB", data="runs")
    assert judged(launch, gpu="A100-80GB").peak < advice.peak_mib - 1000
    assert advice.peak_mib == pytest.approx(81920 * 0.6 + 12000, abs=900)
    assert advice.nearest_run["suite"] == "runs"
    json.dumps(advice.to_dict(), allow_nan=False)


@pytest.mark.parametrize(("peak", "label"), [(None, F), (40000, A)])
def test_a_launch_no_lighter_than_a_bad_run_is_never_approved(peak, label):
    record({SHARE: 0.4}, peak)
    heavier = [{SHARE: 0.4}, {SHARE: 0.45}, {SHARE: 0.4, BATCH: 9}, {SHARE: 0.4, keys.LORA_RANK: 128}]
    assert {one.verdict for one in changed(judge_of(words()), heavier)} == {W}
    found = verdicts(*heavier, mean_tokens=100)
    assert (found[0], W in found) == (label, False)


def test_a_bad_run_outweighs_a_heavier_one_that_was_usable():
    record({SHARE: 0.4}, 40000)
    record({SHARE: 0.6}, 33000)
    assert verdicts({SHARE: 0.5}) == [A]


@pytest.mark.parametrize("peak", [None, 40500])
def test_a_small_step_does_not_cure_what_the_estimate_missed(peak):
    record({SHARE: 0.6}, peak)
    assert W not in verdicts({SHARE: 0.58}, {SHARE: 0.6, BATCH: 4}, {SHARE: 0.6, keys.RESPONSE: 500})


def test_an_unexplained_failure_is_named_until_a_lighter_launch_is_recorded():
    record({SHARE: 0.6})
    same, near = (ask({SHARE: share}, data="runs") for share in (0.6, 0.58))
    assert (same.verdict, near.verdict, near.trial is not None) == (F, CANNOT_VOUCH, True)
    assert all("unexplained" in advice.reasons[0] for advice in (same, near))
    assert f"{SHARE}=0.58" not in json.dumps(same.suggestions)
    assert verdicts({MODEL: SMALL, SHARE: 0.6}, {SHARE: 0.3, keys.GPUS: 8}) == [W, W]
    record({SHARE: 0.58, keys.STEPS: 2}, 33000)
    assert verdicts({SHARE: 0.5}, {SHARE: 0.58}, {SHARE: 0.59}) == [W, W, CANNOT_VOUCH]


def test_a_failure_on_a_new_device_does_not_bend_the_fit():
    record({SHARE: 0.6}, capacity=81920)
    small, near = changed(judge_with_runs(gpu="A100-80GB"), [{MODEL: SMALL}, {SHARE: 0.58}])
    assert (small.peak, near.verdict) == (judged({MODEL: SMALL}, gpu="A100-80GB").peak, CANNOT_VOUCH)


def test_a_lower_share_does_not_cure_a_failure_in_the_update():
    record({SHARE: 0.72}, failing_stage="actor_update")
    assert verdicts({SHARE: 0.3}) == [CANNOT_VOUCH]


def test_a_failure_that_the_estimate_explains_leaves_the_rest_approved():
    record({SHARE: 0.95})
    record({SHARE: 0.1})
    record({BATCH: 64}, mean_tokens=1000, failing_stage="actor_update")
    assert verdicts({SHARE: 0.6}, {BATCH: 16}) == [W, W]
    assert verdicts({BATCH: 64}, mean_tokens=100) == [W]


def test_a_share_that_was_just_too_small_is_cured_by_a_clearly_higher_one():
    least = judged().least_share
    record({SHARE: round(least + 0.02, 2)}, failing_stage="vllm_start")
    assert verdicts({SHARE: least + 0.04}, {SHARE: least + 0.1}) == [CANNOT_VOUCH, W]


@pytest.mark.parametrize(
    "variant",
    [
        {LIGER: True},
        {keys.ALGORITHM: "rloo"},
        PPO,
        {keys.TENSOR_PARALLEL: 2},
        OTHER_ENGINES,
        VERLS_DEFAULT_SYNC | {MODEL: SMALL},
        {f"{keys.ROLLOUT}.something_new": 3},
    ],
    ids=str,
)
def test_a_completed_run_vouches_for_its_own_keys_and_teaches_nothing_without_them(variant):
    record(variant, 54000, 81920)
    plain = [{}, {SHARE: 0.9}, {MODEL: LARGE, keys.GPUS: 1}]
    with_it, *without_it = changed(judge_with_runs(gpu="A100-80GB"), [variant, *plain])
    untaught = judge_of(words({MODEL: f"{MEDIUM},{SMALL},{LARGE}"}), gpu="A100-80GB")
    before, *plain_before = changed(untaught, [variant, *plain])
    assert (before.verdict, with_it.verdict) == (CANNOT_VOUCH, W)
    assert [(one.verdict, one.peak) for one in without_it] == [(one.verdict, one.peak) for one in plain_before]


def test_a_key_is_vouched_for_only_at_its_value_near_its_size_and_on_its_device():
    entropy = f"{keys.ACTOR}.entropy_coeff"
    record({entropy: 0.001, BATCH: 2}, 29500)
    asked = [{entropy: 0.001, BATCH: 4}, {entropy: 0.01, BATCH: 2}, {entropy: 0.001}, {entropy: 0.001, LIGER: True}]
    assert verdicts(*asked) == [W, CANNOT_VOUCH, CANNOT_VOUCH, CANNOT_VOUCH]
    assert verdicts(asked[0], gpu="H100") == [CANNOT_VOUCH]


@pytest.mark.parametrize("size", ["critic.ppo_micro_batch_size_per_gpu", "critic.max_length"])
def test_a_critic_is_vouched_for_only_up_to_its_own_batch_or_length(size):
    record(PPO | {size: 4}, 33000)
    assert verdicts(*(PPO | {size: value} for value in (2, 4, 32))) == [W, W, CANNOT_VOUCH]


@pytest.mark.parametrize(
    ("switched_on", "key", "recorded", "other"),
    [
        (PPO, "critic.model.path", MEDIUM, LARGE),
        (PPO, "critic.model.enable_gradient_checkpointing", True, False),
        ({"reward_model.enable": True}, "reward_model.model.path", SMALL, LARGE),
        ({"reward.reward_model.enable": True}, "reward.reward_model.rollout.gpu_memory_utilization", 0.1, 0.5),
        ({"distillation.enabled": True}, "distillation.teacher_models.big.model_path", SMALL, LARGE),
        ({f"{keys.ROLLOUT}.multi_turn.enable": True}, f"{keys.ROLLOUT}.multi_turn.max_assistant_turns", 2, 20),
        (OTHER_ENGINES, f"{keys.ROLLOUT}.engine_kwargs.sglang.mem_fraction_static", 0.3, 0.9),
    ],
)
def test_what_a_run_switches_on_is_vouched_for_only_as_it_was_set(switched_on, key, recorded, other):
    record(switched_on | {key: recorded}, 33000)
    assert verdicts(switched_on | {key: recorded}, switched_on | {key: other}, {key: other}) == [W, CANNOT_VOUCH, W]


def test_a_run_does_not_vouch_for_a_model_that_it_does_not_name_and_says_so():
    record(PPO | {"critic.optim.lr": 1e-5}, 33000)
    assert verdicts(PPO | {"critic.optim.lr": 1e-6}) == [W]
    advice = ask(PPO | {"critic.model.path": LARGE}, data="runs")
    assert (advice.verdict, "critic.model.path" in advice.caveats[0]) == (CANNOT_VOUCH, True)


def test_a_failure_of_a_heavier_critic_gives_way_to_a_run_of_the_lighter_one():
    size = "critic.ppo_micro_batch_size_per_gpu"
    record(PPO | {size: 32})
    assert verdicts(PPO | {size: 4}) == [CANNOT_VOUCH]
    record(PPO | {size: 4}, 33000)
    assert verdicts(*(PPO | {size: value} for value in (2, 4, 32, 64)), PPO) == [W, W, F, F, F]


@pytest.mark.parametrize(
    ("change", "can_be_recorded"),
    [
        ({"ray_kwargs.ray_init.runtime_env.env_vars.NCCL_DEBUG": "WARN"}, False),
        ({"trainer.something_new": "text"}, False),
        ({keys.NODES: 2}, False),
        ({"trainer.something_new": 3}, True),
        ({f"{keys.ROLLOUT}.quantization": "fp8"}, True),
    ],
    ids=str,
)
def test_it_says_beforehand_if_no_trial_can_settle_it(change, can_be_recorded):
    before = ask(change)
    assert (before.verdict, "No record" in before.reasons[0]) == (CANNOT_VOUCH, not can_be_recorded)
    record({}, 30000)
    record(change, 30000)
    assert verdicts(change) == [W if can_be_recorded else CANNOT_VOUCH]


def test_what_a_key_costs_is_added_to_the_estimate():
    record(NOT_CHECKPOINTED, 37000)
    same, heavier, plain = changed(judge_with_runs(), [NOT_CHECKPOINTED, NOT_CHECKPOINTED | {SHARE: 0.6}, {SHARE: 0.6}])
    assert (same.peak > 37000, heavier.verdict, plain.verdict) == (True, F, W)


def test_a_run_of_short_sequences_without_checkpointing_is_no_approval_at_the_caps():
    long_caps = {keys.RESPONSE: 1536, keys.MODEL_LENGTH: 2048}
    record(long_caps | NOT_CHECKPOINTED, 30000, mean_tokens=200)
    assert verdicts(long_caps | NOT_CHECKPOINTED, mean_tokens=200) == [W]
    assert verdicts(long_caps, long_caps | NOT_CHECKPOINTED) == [W, A]


@pytest.mark.parametrize(("mean", "verdict"), [(1000, W), (None, F)])
def test_what_a_key_saves_counts_only_if_the_lengths_were_recorded(mean, verdict):
    large_batch = {LIGER: True, BATCH: 48}
    record(large_batch, 29000, mean_tokens=mean)
    assert verdicts(large_batch, large_batch | {BATCH: 96}, {BATCH: 48}, mean_tokens=1000) == [verdict, F, F]


def test_runs_of_a_model_that_only_model_config_describes_count_too():
    shapes = {"hidden_size": 576, "num_hidden_layers": 30, "num_attention_heads": 9, "intermediate_size": 1536}
    config = write("config.json", json.dumps(shapes | {"vocab_size": 49152}))
    record({MODEL: "/gone/actor"})
    record({}, 30000)
    assert judged({MODEL: "/gone/actor"}, own=own_suite(Path("runs")), model_config=config).verdict == F


def test_a_failure_vouches_for_nothing_and_counts_only_against_its_recipe():
    record({LIGER: True})
    record({keys.TENSOR_PARALLEL: 2, SHARE: 0.97})
    assert verdicts({LIGER: True}, {keys.TENSOR_PARALLEL: 2}, {}) == [F, CANNOT_VOUCH, W]


def test_a_recorded_trial_settles_every_size_that_was_never_measured():
    launch = {MODEL: SMALL, keys.RESPONSE: 8192, keys.MODEL_LENGTH: 8704, keys.SAMPLES: 8, keys.LORA_RANK: 512}
    launch |= {keys.UPDATE.dynamic: True, keys.UPDATE.tokens: 40000, keys.SEQUENCES: 2048, keys.BATCHED_TOKENS: 65536}
    assert len(judged(launch, gpu="H200").obstacles) == 6
    record(launch | {keys.STEPS: 2}, 90000, 143771, mean_tokens=3000)
    assert verdicts(launch, gpu="H200") == [W]


def test_an_imported_table_keeps_the_keys_that_all_its_runs_share(cli):
    header = "model_id,gpu_count,vllm_gpu_memory_utilization,actor_micro_batch,max_model_len,device_capacity_mib"
    rows = [f"{MEDIUM},2,{share},8,1024,81920,{81920 * share + 2000:.0f},no,True" for share in (0.5, 0.9)]
    cli("import-runs", write("runs.csv", [f"{header},peak_mib,oom,{LIGER}", *rows]), "--output", "lab")
    judge = judge_of(words(), gpu="A100-80GB", own=load_suite("lab"))
    plain, liger = changed(judge, [{SHARE: 0.88}, {SHARE: 0.7, LIGER: True}])
    assert (plain.verdict != W, liger.verdict) == (True, W)
    assert plain.peak == judged({SHARE: 0.88}, gpu="A100-80GB").peak


def test_with_own_runs_more_never_turns_a_refusal_into_an_approval():
    draw = random.Random(0)
    ladders = {
        keys.RESPONSE: [128, 512, 1024, 4096],
        BATCH: [1, 4, 8, 32],
        keys.OLD_LOG_PROB.per_gpu: [2, 8, 32],
        keys.TRAIN_BATCH: [256, 1024, 4096],
    }
    choices = ladders | {SHARE: [0.4, 0.5, 0.6], LIGER: [False, True], keys.UPDATE.dynamic: [False, False, True]}
    choices |= {MODEL: [SMALL, MEDIUM], keys.GPUS: [2, 4]}

    def random_launch():
        return {name: draw.choice(values) for name, values in choices.items()}

    for peak in [None, None, 39500, *range(25000, 34000, 1000)]:
        record(random_launch(), peak, mean_tokens=draw.choice([None, 200, 600]))
    judge, lost = judge_with_runs(), 0
    launches = [judge.launches[0].changed(random_launch()) for _ in range(40)]
    for mean in (300, AT_CAPS):
        for key, ladder in ladders.items():
            steps = [launch.changed({key: value}) for value in ladder for launch in launches]
            lost += approvals_lost(judge.judge(steps, [mean] * len(steps)), len(launches))
    means = [mean for mean in (50, 200, 600, 1000, AT_CAPS) for _ in launches]
    assert approvals_lost(judge.judge(launches * 5, means), len(launches)) > 0
    assert lost > 10


def approvals_lost(judgements, count):
    """How many approvals are lost from each group of so many launches to the next. None may be gained."""
    approved = [one.verdict == W for one in judgements]
    groups = [approved[start : start + count] for start in range(0, len(approved), count)]
    pairs = [pair for lower, higher in pairwise(groups) for pair in zip(lower, higher, strict=True)]
    assert (False, True) not in pairs
    return pairs.count((True, False))


def test_any_column_of_a_labs_suite_may_be_blank_or_absent():
    """An answer, or an error that names the suite: never a traceback."""
    lab = copy_suite("core")
    edit(lab / "outcomes.csv", lambda frame: frame.assign(steps="many", max_completed_run_peak_mib=""))
    table = lab / "configurations.csv"
    whole = pd.read_csv(table, dtype=str, keep_default_na=False)
    optional = ["total_training_steps", "accelerator", "algorithm", "adaptation", "max_num_seqs", "rollout_tp_size"]
    for change in (whole.drop(columns=optional), whole.assign(**dict.fromkeys(optional, ""), lora_rank="high")):
        change.to_csv(table, index=False)
        assert ask(data=lab).verdict == W
    whole.assign(vllm_gpu_memory_utilization=[""] * 9 + [0.5] * (len(whole) - 9)).to_csv(table, index=False)
    assert "vllm_gpu_memory_utilization" in judge_of(words(), own=load_suite(lab)).caveats[0]
    whole.drop(columns="actor_micro_batch").to_csv(table, index=False)
    with pytest.raises(RlvrambenchError, match="actor_micro_batch"):
        ask(data=lab)
