"""A lab's own runs: the ceilings and floors that they set."""

import random
import re

import pandas as pd
import pytest
from helpers import ROOT, A, F, W, edit, write
from lab.advice.asking import (
    BATCH,
    CANNOT_VOUCH,
    LARGE,
    LIGER,
    MEDIUM,
    RUN,
    SMALL,
    ask,
    changed,
    judge_of,
    judged,
    ran,
    words,
)
from lab.verl_launches import config_file, whole_config

from rlvrambench import advise, load_suite
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, MODEL_SECTION, ROLLOUT, SHARE

OURS = {"gpu": "H100", "data": "runs"}
LIMIT = 81559 - 2048
ENTROPY = {f"{ACTOR}.entropy_coeff": 0.001}
FUSED = {f"{MODEL_SECTION}.use_fused_kernels": True}
PPO = {keys.ALGORITHM: "gae", "critic.model.path": MEDIUM, "critic.ppo_micro_batch_size_per_gpu": 4}
OOM = {"status": "out_of_memory", "steps": 0, "mean_tokens": None, "mean_response_tokens": None}


def verdicts(base, changes):
    return [one.verdict for one in changed(judge_of(words(base), **OURS), changes)]


def test_a_trial_approves_what_is_no_heavier_and_nothing_else():
    ran("trial", ENTROPY)
    lighter = [{}, {BATCH: 4}, {keys.RESPONSE: 256}, {keys.TRAIN_BATCH: 512}, {SHARE: 0.4}, {keys.SEQUENCES: 64}]
    assert verdicts(ENTROPY, lighter) == [W] * 6
    others = [{BATCH: 16}, {keys.PROMPT: 513}, {SHARE: 0.51}, {SHARE: 0.12}, {keys.GPUS: 4}, {LIGER: True}]
    others += [{keys.OFFLOAD: True}, {f"{ACTOR}.use_kl_loss": True}, {f"{ACTOR}.entropy_coeff": 0.002}]
    assert set(verdicts(ENTROPY, others)) == {CANNOT_VOUCH}
    assert judged(ENTROPY | {keys.MODEL: SMALL}, **OURS).verdict == CANNOT_VOUCH
    assert judged(ENTROPY, gpu="H200", data="runs").verdict == CANNOT_VOUCH


def test_a_trial_approves_a_saved_config_that_refers_to_a_whole_section():
    ran("trial", ENTROPY)
    saved = {name: value for name, value in whole_config("0.9.1", RUN | ENTROPY).items() if "rollout.mtp." not in name}
    saved[f"{ROLLOUT}.mtp"] = f"${{oc.select:{MODEL_SECTION}.mtp, null}}"
    assert advise([config_file("config.yaml", saved)], **OURS).verdict == W
    assert advise(["config.yaml", f"{MODEL_SECTION}.mtp.enable=True"], **OURS).verdict == CANNOT_VOUCH


def test_the_answer_is_the_bound_and_names_its_run(cli):
    ran("trial", ENTROPY, peak_mib=60000)
    advice = ask(ENTROPY, **OURS)
    added = 8 * (512 - 100) * 1.1  # MiB for each token that full prompts add to the update
    assert advice.peak_at_caps_mib == pytest.approx(60000 + added + 500, abs=500)
    assert 60000 <= advice.peak_mib == max(advice.stages.values()) == pytest.approx(sum(advice.parts.values()))
    assert re.search(r"trial\.json.*60,000.*0\.9\.1", advice.reasons[0]) and advice.trial is None
    cli("import-runs", "runs", "--output", "lab")
    from_suite = ask(ENTROPY, gpu="H100", data="lab")
    assert (from_suite.approved_by, from_suite.peak_at_caps_mib) == (advice.approved_by, advice.peak_at_caps_mib)
    assert advice.approved_by == load_suite("lab").queries.target_configuration_id[0]


def test_a_trial_that_completed_is_never_called_a_failure():
    heavy = {keys.MODEL: LARGE, keys.GPUS: 1, SHARE: 0.7}
    assert judged(heavy, gpu="H100").verdict == F
    ran("trial", heavy, peak_mib=72000)
    assert judged(heavy, **OURS).verdict == W
    ran("trial", heavy, peak_mib=72000, response=100)
    assert judged(heavy, **OURS).verdict == A


@pytest.mark.parametrize(
    ("change", "peak", "key"),
    [({}, 78000, keys.PROMPT), ({keys.UPDATE.dynamic: True}, 78200, keys.UPDATE.tokens), ({}, 79400, SHARE)],
)
def test_where_only_the_additions_pass_the_limit_it_names_the_key_to_lower(change, peak, key):
    ran("trial", FUSED | change, peak_mib=peak)
    advice = ask(FUSED | change, **OURS)
    assert (advice.verdict, f"Lower {key}" in advice.reasons[0]) == (A, True)
    assert key == SHARE or judged(FUSED | change, *advice.suggestions[0]["overrides"], **OURS).verdict == W


@pytest.mark.parametrize(
    ("run", "fields", "in_the_way"),
    [
        ({}, {"response": 480}, "averaged 480 of the 512"),
        ({}, {"mean_response_tokens": None}, "not recorded"),
        ({BATCH: 4}, {}, f"{BATCH}=4"),
        ({LIGER: True}, {}, f"{LIGER}=True"),
        ({keys.MINI_BATCH: 256, BATCH: 128}, {}, "accumulates"),
        ({keys.MODEL: SMALL}, {}, SMALL),
        ({}, {"device_capacity_mib": 143771}, "143,771"),
    ],
)
def test_what_keeps_a_record_from_settling_a_launch_is_named(run, fields, in_the_way):
    ran("trial", ENTROPY | run, **fields)
    advice = ask(ENTROPY, **OURS)
    assert (advice.verdict, in_the_way in " ".join(advice.reasons)) == (CANNOT_VOUCH, True)


def test_responses_are_full_if_max_model_len_cuts_them_short():
    short = ENTROPY | {keys.RESPONSE: 2048}
    ran("trial", short, response=1024 - 100)
    assert verdicts(short, [{}, {keys.MODEL_LENGTH: 2048}]) == [W, CANNOT_VOUCH]


def test_a_short_run_with_entropy_does_not_approve_twice_its_micro_batch():
    launch = ENTROPY | {keys.RESPONSE: 1536, keys.MODEL_LENGTH: 2048}
    ran("short", launch | {BATCH: 16}, response=200)
    assert verdicts(launch, [{BATCH: 16}, {BATCH: 32}]) == [CANNOT_VOUCH] * 2


def test_a_run_that_never_updated_the_actor_approves_nothing(caplog):
    ran("warm-up", PPO | {keys.WARMUP: 10})
    advice = ask(PPO | {keys.WARMUP: 10}, **OURS)
    assert advice.verdict == CANNOT_VOUCH and f"{keys.WARMUP}=0" in advice.trial
    assert "never updated" in caplog.text and "1 run" in advice.caveats[0]


def test_one_update_leaves_the_optimizers_state_to_be_added():
    full = {keys.LORA_RANK: 0, keys.MODEL: LARGE, keys.GPUS: 8}
    bounds = []
    for steps in (2, 1):
        ran("trial", full | {keys.STEPS: steps}, steps=steps)
        bounds.append(judged(full, **OURS).peak_at_caps)
    assert bounds[1] - bounds[0] > 8 * 7.6e9 / 8 / 2**20


def test_a_critic_is_bounded_only_as_it_was_set():
    ran("trial", PPO | {"critic.model.enable_activation_offload": True})
    critic = PPO | {"critic.model.enable_activation_offload": True}
    same = [{}, {"critic.ppo_micro_batch_size_per_gpu": 2}, {"critic.optim.lr": 0.1}]
    others = [{"critic.ppo_micro_batch_size_per_gpu": 8}, {"critic.model.path": LARGE}, {keys.CRITIC: False}]
    assert verdicts(critic, same + others) == [W] * 3 + [CANNOT_VOUCH] * 3
    assert judged(PPO, **OURS).verdict == CANNOT_VOUCH


def test_plain_overrides_match_a_run_of_any_release_and_a_whole_config_only_its_own():
    ran("trial", release="0.8.0")
    advice = ask(**OURS)
    assert (advice.verdict, advice.release, advice.approved_by != "estimate") == (W, "0.8.0", True)
    assert verdicts({}, [{BATCH: 16}]) == [CANNOT_VOUCH]  # it would be approved, if the lab showed no older release
    by_release = {name: advise(whole_config(name, RUN), **OURS).approved_by for name in ("0.7.1", "0.8.0", "0.9.1")}
    assert by_release == {"0.7.1": None, "0.8.0": advice.approved_by, "0.9.1": "estimate"}


def test_an_unset_key_has_the_default_of_the_runs_release():
    ran("trial", {keys.SEQUENCES: 512}, release="0.8.0")  # whose default is 1,024
    assert verdicts({}, [{}, {keys.SEQUENCES: 512}]) == [CANNOT_VOUCH, W]


def test_even_a_record_that_is_left_out_shows_the_labs_release():
    ran("killed", release="0.7.0", status="unfinished")
    assert judged(**OURS).verdict == CANNOT_VOUCH


@pytest.mark.parametrize(
    ("release", "change", "cause"),
    [
        ("0.9.1", {f"{ROLLOUT}.name": "sglang"}, "SGLang"),
        ("0.8.0", {}, "0.8.0 ignores"),
        ("0.9.1", {keys.NODES: 2}, "several nodes"),
        ("0.9.1", {f"{MODEL_SECTION}.external_lib": "ours"}, "external_lib"),
    ],
)
def test_it_says_beforehand_if_no_trial_can_approve(release, change, cause):
    reason = advise(whole_config(release, RUN | change), gpu="H100").reasons[0]
    assert reason.startswith("No trial can approve") and cause in reason


def test_withheld_text_is_never_taken_to_be_the_same():
    ran("trial", {f"{MODEL_SECTION}.external_lib": "ours"})
    assert judged({f"{MODEL_SECTION}.external_lib": "ours"}, **OURS).verdict == CANNOT_VOUCH


@pytest.mark.parametrize(
    ("fields", "label"), [(OOM, F), ({"peak_mib": 81200}, A), ({"peak_mib": 81200, "status": "unfinished"}, A)]
)
def test_a_run_that_did_not_fit_is_a_floor(fields, label):
    ran("bad", **fields)
    assert verdicts({}, [{}, {BATCH: 16}, {SHARE: 0.6}, {keys.GPUS: 1}, {keys.MODEL_LENGTH: 2048}]) == [label] * 5
    assert judged({keys.MODEL: LARGE}, gpu="A100-40GB", data="runs").verdict == label
    assert verdicts({}, [{LIGER: True}, {keys.TRAIN_BATCH: 512}]) == [CANNOT_VOUCH] * 2
    assert judged(gpu="H200", data="runs").verdict == W


def test_a_lighter_launch_than_a_failure_is_left_to_the_estimate():
    ran("bad", {BATCH: 32}, **OOM)
    assert ask({BATCH: 32}, **OURS).suggestions and ask(**OURS).approved_by == "estimate"


def test_a_lighter_twin_with_other_keys_stands_in_the_way_until_a_trial_does_not():
    ran("twin", FUSED | {BATCH: 4}, **OOM)
    advice = ask(**OURS)
    assert (advice.verdict, advice.outlook, "twin.json" in advice.reasons[0]) == (CANNOT_VOUCH, "near", True)
    ran("trial")
    assert judged(**OURS).verdict == W


def test_a_second_and_worse_run_keeps_a_launch_refused():
    ran("first", peak_mib=80000, response=100)
    ran("second", response=500, **OOM | {"mean_tokens": 600, "mean_response_tokens": 500})
    assert ask(mean_tokens=200, **OURS).verdict == F


def test_a_floor_outweighs_a_heavier_run_that_fitted():
    ran("bad", **OOM)
    ran("good", {BATCH: 16})
    assert verdicts({}, [{BATCH: 4}, {}, {BATCH: 16}]) == [W, F, F]


def test_a_peak_that_may_be_another_jobs_is_no_floor():
    ran("busy", problems=["A GPU was busy: 30000 MiB were in use before the start, by another job."], **OOM)
    assert judged(**OURS).verdict == W


def test_a_share_too_small_for_vllms_start_is_cured_by_a_clearly_higher_one_alone():
    ran("bad", {SHARE: 0.12}, failing_stage="vllm_start", **OOM)
    changes = [{SHARE: 0.12}, {SHARE: 0.12, BATCH: 1}, {SHARE: 0.13}, {SHARE: 0.3}]
    assert verdicts({}, changes) == [F, F, CANNOT_VOUCH, W]


def test_a_launch_needs_as_much_more_than_the_estimate_as_a_lighter_run_did():
    assert judged({SHARE: 0.7}, gpu="H100").verdict == W
    ran("surprising", peak_mib=76000, response=200)
    assert judged({SHARE: 0.7}, **OURS).peak_at_caps > 76000 + 0.19 * 81559


def test_a_table_of_runs_sets_floors_and_no_ceiling(cli):
    runs = pd.DataFrame([RUN | {LIGER: True, SHARE: 0.5, keys.PROMPT: 512, keys.RESPONSE: 512}] * 2).assign(
        **{BATCH: [8, 16], "oom": [False, True], "peak_mib": 50000}
    )
    cli("import-runs", write("runs.csv", runs.to_csv()), "--output", "runs", "--set", "device_capacity_mib=81559")
    assert verdicts({LIGER: True}, [{}, {BATCH: 16, f"{ACTOR}.use_kl_loss": True}]) == [CANNOT_VOUCH, F]


@pytest.mark.parametrize("data", ["0.3.0/runs", "0.3.0/lab"])
def test_what_0_3_0_stored_still_sets_floors(data):
    launch = [ROOT / "tests/lab/recording/trainer.yaml", f"{BATCH}=32"]
    assert advise(launch, gpu="A100-40GB", data=ROOT / "tests/stored" / data).verdict == F


def test_any_column_of_a_labs_suite_may_be_blank_or_absent(cli):
    ran("first")
    ran("second", {BATCH: 16}, peak_mib=51000)
    cli("import-runs", "runs", "--hold-out", "actor_micro_batch", "--output", "lab")
    write("lab/manifest.json", "{}")
    for table in ("configurations", "outcomes"):
        whole = pd.read_csv(f"lab/{table}.csv", dtype=str)
        for name in whole.columns.difference(["configuration_id", "observed_state"]):
            edit(f"lab/{table}.csv", lambda _, name=name, whole=whole: whole.assign(**{name: ["", whole[name][1]]}))
            assert judged({BATCH: 4}, gpu="H100", data="lab").verdict == W, name
        whole.to_csv(f"lab/{table}.csv", index=False)


# A simulated cluster

SIZES = {
    BATCH: [2, 4, 8, 16],
    keys.OLD_LOG_PROB.per_gpu: [4, 16],
    keys.UPDATE.tokens: [4096, 8192, 16384],
    keys.RESPONSE: [512, 1024, 2048],
    keys.PROMPT: [512, 1024],
    keys.MODEL_LENGTH: [2048, 4096],
    keys.TRAIN_BATCH: [256, 512],
    keys.SEQUENCES: [128, 256],
    SHARE: [0.3, 0.5, 0.7],
}
RECIPES = [ENTROPY, FUSED, {LIGER: True}, PPO, {keys.TENSOR_PARALLEL: 2}, {keys.UPDATE.dynamic: True} | ENTROPY]
PROMPT = 300


def true_peak(launch, response, hidden):
    """It rises with each size. Each key that the estimate does not follow has a cost, and one for each token."""
    length = PROMPT + min(response, launch[keys.RESPONSE], launch[keys.MODEL_LENGTH] - PROMPT)
    trained = (
        launch[keys.UPDATE.tokens] // length * length if launch.get(keys.UPDATE.dynamic) else launch[BATCH] * length
    )
    costs = [cost for (key, value), cost in hidden.items() if launch.get(key) == value]
    fixed, per_token = map(sum, zip(*costs, strict=True))
    update = max(trained * (0.9 + per_token), launch[keys.OLD_LOG_PROB.per_gpu] * length * 0.6) + 12000
    generation = launch[SHARE] * 81559 + 6000 + 4 * launch[keys.SEQUENCES]
    return max(update, generation) + fixed + launch[keys.TRAIN_BATCH]


@pytest.mark.parametrize("seed", range(6))
def test_against_a_simulated_cluster(seed):
    draw = random.Random(seed)
    hidden = {next(iter(recipe.items())): (draw.uniform(0, 15000), draw.uniform(0, 2)) for recipe in RECIPES}

    def any_launch():
        return RUN | draw.choice(RECIPES) | {name: draw.choice(values) for name, values in SIZES.items()}

    recorded = [any_launch() for _ in range(40)]
    for number, launch in enumerate(recorded):
        response = min(draw.choice([200, 900, 9000, 9000]), launch[keys.RESPONSE], launch[keys.MODEL_LENGTH] - PROMPT)
        ending = draw.choice([{}, {}, {}, {"status": "unfinished"}, {keys.WARMUP: 5}])
        peak = true_peak(launch, response, hidden) * (draw.uniform(0.3, 1) if ending else 1)
        fields = OOM if peak > 81559 else {"peak_mib": round(peak), "status": ending.get("status", "completed")}
        ran(number, launch | {keys.WARMUP: ending.get(keys.WARMUP, 0)}, prompt=PROMPT, response=response, **fields)

    def near(launch):
        return launch | {name: draw.choice(SIZES[name]) for name in draw.sample(list(SIZES), draw.randint(0, 2))}

    launches = [near(draw.choice(recorded)) for _ in range(150)]
    raised = [launch | {name: SIZES[name][-1]} for launch in launches for name in [draw.choice(list(SIZES))]]
    judge = judge_of(words(), **OURS)
    before, after = changed(judge, launches), changed(judge, raised)
    approved = [launch for launch, one in zip(launches + raised, before + after, strict=True) if one.verdict == W]
    assert all(one.limits_passed for one in before) and 20 < len(approved) < 280
    assert max(true_peak(launch, 9000, hidden) for launch in approved) <= LIMIT
    assert not [one.setup.launch for one, other in zip(before, after, strict=True) if one.verdict != W == other.verdict]
