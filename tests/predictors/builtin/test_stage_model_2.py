from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import F, W

from rlvrambench import load_suite, predict, score
from rlvrambench.errors import SuiteError
from rlvrambench.predictors.builtin.stage_model import StageModel
from rlvrambench.predictors.builtin.stage_model_2 import STAGES, StageModel2
from rlvrambench.predictors.builtin.staged.fit import NOISE_MIB
from rlvrambench.predictors.builtin.staged.runs import LIKE_DEVICE
from rlvrambench.states import FAILURE, WITHIN
from rlvrambench.suite.models import bundled_models, complete

A100, MI250X, H100 = 40960, 65520, 81559
QWEN_7B = bundled_models()["Qwen/Qwen2.5-7B-Instruct"]
BF16_MIB = 2 * QWEN_7B["parameters"] / 2**20  # the whole model
SHARD_MIB = 2 * BF16_MIB / 4  # in fp32, on one of four GPUs
RUN = QWEN_7B | {
    "gpu_count": 4,
    "actor_micro_batch": 4,
    "vllm_gpu_memory_utilization": 0.5,
    "max_prompt_length": 512,
    "max_response_length": 512,
    "device_capacity_mib": A100,
}


@cache
def measured():
    suites = map(load_suite, ("core", "scale", "hardware"))
    return pd.concat([suite.measured_runs() for suite in suites], ignore_index=True)


@cache
def fitted():
    return StageModel2(measured())


def estimate(model=None, **changes):
    return (model or fitted()).estimate(pd.DataFrame([RUN | changes]))


def part(stage, name, **changes):
    return estimate(**changes).parts[stage][name][0]


def added(stage, base, **changes):
    """The MiB by which some changes to a run raise one of its stages."""
    return (estimate(**base | changes).stage_peaks - estimate(**base).stage_peaks)[0, STAGES.index(stage)]


@pytest.mark.parametrize(("suite", "least"), [("core", 394), ("scale", 80), ("hardware", 158), ("frontier", 98)])
def test_it_reaches_its_targets_and_approves_no_failure(suite, least):
    result = score(predict("stage_model_2", suite=suite), suite=suite, resamples=0)
    assert result.overall.correct >= least
    assert result.overall.approved_memory_failure == 0
    if suite == "frontier":
        assert result.per_track["a100_full_training"].peak_mae_mib < 2000


def test_full_training_takes_sixteen_bytes_a_parameter_and_half_that_in_bf16():
    for dtype, shard in [("fp32", SHARD_MIB), ("bf16", SHARD_MIB / 2), ("torch.BFloat16", SHARD_MIB / 2)]:
        parts = estimate(lora_rank=0, model_dtype=dtype).parts["actor_update"]
        state = [parts[name][0] for name in ("trainer weights", "gradients", "optimizer state")]
        assert state == pytest.approx([shard, shard, 2 * shard])


def test_adams_step_needs_scratch_when_the_batch_is_small():
    tiny = {"lora_rank": 0, "gpu_count": 1, "actor_micro_batch": 1}
    assert estimate(**tiny).stage_peaks[0, -1] > 0.98 * 10 * BF16_MIB  # twenty bytes a parameter


def test_optimizer_offload_frees_adam_except_during_the_update():
    full = {"lora_rank": 0}
    assert part("generation", "optimizer state", **full) == pytest.approx(2 * SHARD_MIB)
    assert part("generation", "optimizer state", **full, optimizer_offload=True) == 0
    assert added("log_probs", full, optimizer_offload=True) == pytest.approx(-2 * SHARD_MIB)
    assert added("actor_update", full, optimizer_offload=True) == 0


@pytest.mark.parametrize("words", [{"adaptation": "full"}, {"adaptation": "Full", "lora_rank": 64}])
def test_full_training_is_rank_zero_or_named(words):
    assert estimate(**words).peak == estimate(lora_rank=0).peak > estimate(adaptation="LoRA").peak


def test_adapters_grow_with_their_rank():
    assert part("actor_update", "gradients", lora_rank=256) == pytest.approx(4 * part("actor_update", "gradients"))


def test_only_ppo_has_a_critic_which_has_its_own_offload_and_rank():
    for algorithm, shards in [("PPO", 3), ("gae", 3), ("grpo", 0), ("rloo", 0)]:
        assert part("generation", "critic", algorithm=algorithm) == pytest.approx(shards * SHARD_MIB)
    offloaded = {"algorithm": "gae", "critic_parameter_offload": True, "critic_optimizer_offload": True}
    assert part("generation", "critic", **offloaded) == 0
    assert estimate(**offloaded).stage_peaks[0, -1] > 5 * SHARD_MIB  # all of it is loaded, beside the actor
    assert part("generation", "critic", algorithm="gae", critic_lora_rank=8) < 1.01 * SHARD_MIB


def test_tensor_parallelism_divides_vllms_weights_and_not_its_share():
    assert added("weight_sync", {"lora_rank": 0}, rollout_tp_size=4) == pytest.approx(-0.75 * BF16_MIB)
    assert added("generation", {"lora_rank": 0}, rollout_tp_size=4) == 0
    assert estimate(rollout_tp_size=4).least_share < estimate().least_share / 3


def test_without_layered_summon_a_lora_sync_gathers_the_whole_model():
    gathered = estimate(layered_summon=False)
    assert gathered.peak[0] > 3 * BF16_MIB  # vLLM's weights, and the whole model in fp32
    assert (STAGES[gathered.stage[0]], gathered.states[0]) == ("weight_sync", FAILURE)
    assert estimate().states[0] == WITHIN
    for nothing_to_gather in ({"lora_rank": 0}, {"gpu_count": 1}):
        assert added("weight_sync", nothing_to_gather, layered_summon=False) == 0


def test_the_least_share_holds_more_than_the_weights():
    barely = estimate(vllm_gpu_memory_utilization=0.36)  # 72 MiB more than the weights
    assert (barely.share_too_small[0], barely.states[0], STAGES[barely.stage[0]]) == (True, FAILURE, "vllm_start")
    assert estimate(enforce_eager=True).least_share < estimate().least_share < estimate(max_num_seqs=1024).least_share
    longer = estimate(max_model_len=1024 + 2**15).least_share - estimate().least_share
    assert longer[0] * 0.99 * A100 == pytest.approx(1792)  # 28 layers of 4 heads of 128, keys and values, in bf16


def test_no_completed_run_is_starved():
    assert not fitted().estimate(measured()[measured().observed_state != F]).share_too_small.any()


def test_a_token_budget_stands_for_the_micro_batch():
    batch = ("actor_update", "activations and logits")
    dynamic = {"actor_micro_batch": np.nan, "actor_max_tokens_per_gpu": 16 * 512}
    assert part(*batch, **dynamic) == part(*batch, actor_micro_batch=16)
    assert part(*batch, **dynamic, mini_batch_size=16, rollout_n=2) == part(*batch, actor_micro_batch=8)
    scoring = estimate(logprob_max_tokens_per_gpu=200_000)
    assert (STAGES[scoring.stage[0]], scoring.states[0]) == ("log_probs", FAILURE)


def test_a_long_run_meets_a_sequence_that_fills_its_cap():
    one = {"actor_micro_batch": 1, "max_response_length": 5632}
    short, long = (part("actor_update", "activations and logits", **one, total_training_steps=n) for n in (1, 100))
    assert long == pytest.approx(6 * short)


def test_a_named_device_starts_from_its_vendor_with_doubt_added():
    def held(**device):
        return part("generation", "memory not given back", parameter_offload=True, **device)

    assert held(device_capacity_mib=H100, **{LIKE_DEVICE: A100}) == held(device_capacity_mib=A100) < 500
    assert held(device_capacity_mib=H100, **{LIKE_DEVICE: MI250X}) == held(device_capacity_mib=MI250X) > SHARD_MIB
    assert held(device_capacity_mib=H100, **{LIKE_DEVICE: 12345}) == held(device_capacity_mib=H100) > SHARD_MIB
    assert held(device_capacity_mib=MI250X, **{LIKE_DEVICE: A100}) == held(device_capacity_mib=MI250X)
    assert estimate(device_capacity_mib=H100, **{LIKE_DEVICE: A100}).spread > 0.03 * H100 > estimate().spread


@pytest.mark.parametrize(
    "recipe",
    [{"lora_rank": 0}, {"algorithm": "PPO"}, {"rollout_tp_size": 2}, {"node_count": 2}, {"model_dtype": "bf16"}],
)
def test_a_recipe_is_doubted_until_a_source_has_it(recipe):
    roomy = recipe | {"gpu_count": 8, "device_capacity_mib": MI250X}
    guess = estimate(**roomy)
    run = pd.DataFrame([RUN | roomy | {"observed_state": W, "max_completed_run_peak_mib": guess.peak[0]}])
    taught = StageModel2(pd.concat([measured(), run], ignore_index=True))
    assert estimate(taught, **roomy).spread < 0.8 * guess.spread


def test_blank_cells_mean_the_measured_recipe():
    numbers = ("lora_rank", "node_count", "layered_summon", "actor_max_tokens_per_gpu", "rollout_tp_size", LIKE_DEVICE)
    blank = estimate(**dict.fromkeys(numbers, np.nan), algorithm="", adaptation=None, model_dtype=np.nan)
    assert (blank.peak, blank.spread) == (estimate().peak, estimate().spread)


def test_without_sources_it_answers_from_its_priors_with_wide_doubt():
    guess = estimate(StageModel2(measured()[:0]))
    assert guess.peak[0] == pytest.approx(estimate().peak[0], rel=0.1)
    assert guess.spread > 4 * estimate().spread


@pytest.mark.parametrize("cell", [{"actor_micro_batch": np.nan}, {"lora_rank": "high"}])
def test_a_cell_that_it_cannot_use_is_named(cell):
    with pytest.raises(SuiteError, match=next(iter(cell))):
        estimate(**cell)


def random_runs(count=3000):
    choices = {
        "gpu_count": [1, 2, 4, 8, 32],
        "actor_micro_batch": [1, 4, 16],
        "actor_max_tokens_per_gpu": [np.nan, np.nan, 8192],
        "vllm_gpu_memory_utilization": np.arange(30, 91) / 100,
        "parameter_offload": [False, True],
        "optimizer_offload": [False, True],
        "free_cache_engine": [True, True, False],
        "layered_summon": [False, True],
        "lora_rank": [0, 8, 64],
        "algorithm": ["grpo", "grpo", "gae"],
        "model_dtype": ["fp32", "bf16"],
        "rollout_tp_size": [1, 1, 2],
        "total_training_steps": [1, 100],
        "device_capacity_mib": [A100, MI250X, H100, 143771],
        LIKE_DEVICE: [np.nan, A100],
    }
    draw = np.random.default_rng(0)
    return pd.DataFrame(RUN | {name: draw.choice(values, count) for name, values in choices.items()})


def test_the_parts_add_up_to_each_stage():
    found = fitted().estimate(random_runs())
    assert tuple(found.parts) == STAGES
    for peaks, parts in zip(found.stage_peaks.T, found.parts.values(), strict=True):
        sizes = np.array(list(parts.values()))
        assert sizes.min() >= -1e-6
        assert sizes.sum(axis=0) == pytest.approx(peaks)
    assert found.probabilities.min() >= 0
    assert found.probabilities.sum(axis=1) == pytest.approx(1)


def resized(**shape):
    kept = ("hidden_size", "layers", "attention_heads", "kv_heads", "head_dim", "intermediate_size", "vocab_size")
    return complete({name: QWEN_7B[name] for name in kept} | shape)


@pytest.mark.parametrize(
    "ladder",
    [
        [{"vllm_gpu_memory_utilization": share / 100} for share in range(55, 95, 4)],
        [{"max_response_length": 2**power} for power in range(7, 15)],
        [{"actor_micro_batch": 2**power} for power in range(7)],
        [resized(layers=layers) for layers in range(4, 64, 4)],
        [resized(hidden_size=width) for width in range(512, 6000, 512)],
    ],
    ids=["share", "length", "micro-batch", "depth", "width"],
)
def test_more_never_turns_a_refusal_into_an_approval(ladder):
    runs = random_runs()
    approved = np.array([fitted().estimate(runs.assign(**step)).states == WITHIN for step in ladder])
    assert not (approved[1:] & ~approved[:-1]).any()
    assert (approved[0] & ~approved[-1]).sum() > 100


def test_on_a_bare_size_it_is_as_cautious_as_stage_model():
    knobs = ["gpu_count", "actor_micro_batch", "vllm_gpu_memory_utilization", "parameter_offload", "free_cache_engine"]
    runs = pd.DataFrame(RUN | random_runs()[knobs].to_dict("series"))
    runs = runs.assign(device_capacity_mib=H100, total_training_steps=100)
    ours, theirs = fitted().estimate(runs), StageModel(measured()).estimate(runs)
    assert (ours.peak > theirs.peak - NOISE_MIB).all()
    assert 500 < (ours.states == WITHIN).sum() <= (theirs.states == WITHIN).sum()


@pytest.mark.parametrize(("model_id", "needs"), [("", "model_id for every"), ("lab/own", "architecture of lab/own")])
def test_a_run_without_shapes_is_told_what_it_lacks(model_id, needs):
    with pytest.raises(SuiteError, match=needs):
        estimate(model_id=model_id, parameters=np.nan)
