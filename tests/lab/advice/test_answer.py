"""The whole answer, and its report.

forced_lengths.csv has runs whose every response was forced to its cap, measured by Ondřej Kobza and Jan Šedivý.
public_runs.csv restates settings and outcomes that others made public: VERL's device-tuning table
(verl-project/verl) and the logs of Rabenda/verl_customize. None of those has a measured peak.
"""

import csv
import json
import random
import re
import shlex

import pandas as pd
import pytest
from helpers import ROOT, A, F, W, write
from lab.advice.asking import BATCH, CANNOT_VOUCH, LARGE, MEDIUM, RUN, SMALL, ask, changed, judge_of, judged, words
from lab.verl_launches import config_file, whole_config
from omegaconf import OmegaConf

from rlvrambench import RlvrambenchError, advise, load_suite
from rlvrambench.lab.advice.estimate import FITTED_TERMS, Estimator, bundled_runs
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, MODEL, ROLLOUT, SHARE
from rlvrambench.predictors.builtin.stage_model_2 import PRIORS
from rlvrambench.suite.folder import BUNDLED

REASONING = {
    MODEL: "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B",
    keys.GPUS: 4,
    keys.RESPONSE: 4096,
    keys.MODEL_LENGTH: 4608,
    BATCH: 32,
}


def runs_in(name):
    with (ROOT / "tests/lab/advice" / name).open() as file:
        return list(csv.DictReader(file))


def keys_of(run):
    first_key = {key.column: name for name, key in reversed(keys.KEYS.items())}
    given = {name: run[column] for column, name in first_key.items() if pd.notna(run.get(column))}
    algorithm = "gae" if run["algorithm"] == "PPO" else "grpo"
    return given | {keys.ALGORITHM: algorithm, keys.LORA_RANK: 0 if run["adaptation"] == "full" else 64}


@pytest.mark.parametrize(("name", "least"), list(zip(BUNDLED, (0.8, 0.85, 0.65, 0.65), strict=True)))
def test_approvals_of_the_bundled_runs_at_their_caps(name, least):
    runs, approved = load_suite(name).measured_runs(), {W: [], A: [], F: []}
    for (model, capacity), group in runs.groupby(["model_id", "device_capacity_mib"]):
        judge = judge_of(words({MODEL: model}), gpu={40960: "A100-40GB", 65520: "MI250X"}[capacity])
        for state, one in zip(
            group.observed_state, changed(judge, map(keys_of, group.to_dict("records"))), strict=True
        ):
            approved[state].append(one.verdict == W)
    print(name, {state: f"{sum(each)} of {len(each)}" for state, each in approved.items()})  # for docs/lab/advise.md
    assert approved[F]
    assert not any(approved[F] + approved[A])
    assert sum(approved[W]) >= least * len(approved[W])
    manual = " ".join((ROOT / "docs/lab/advise.md").read_text(encoding="utf-8").split())
    assert f"{sum(approved[W])} of {len(approved[W])} in `{name}`" in manual


@pytest.mark.parametrize("run", runs_in("forced_lengths.csv"))
def test_with_forced_lengths_the_mean_gives_the_updates_peak(run):
    advice = advise(run["overrides"], gpu=run["gpu"], mean_tokens=int(run["mean_tokens"]))
    error = advice.stages["actor_update"] - int(run["actor_update_peak_mib"])
    print(f"{error:+,.0f} MiB")  # for docs/lab/advise.md
    assert -500 <= error <= 2500


def test_the_stored_terms_are_those_of_a_fit_to_the_bundled_runs():
    fitted = Estimator(bundled_runs())
    terms = pd.DataFrame(fitted.terms, [*fitted.devices.astype(int), "other"], list(PRIORS))
    stored = pd.read_csv(FITTED_TERMS, index_col="device_mib")
    assert stored.to_numpy() == pytest.approx(fitted.terms, rel=1e-4, abs=1e-4), terms.to_csv(
        index_label="device_mib", float_format="%.7g"
    )


def test_no_public_run_is_approved_and_those_that_failed_are_past_the_limit():
    for run in runs_in("public_runs.csv"):
        advice = advise(run["overrides"], gpu=run["gpu"])
        at_caps = advice.margin_limit_mib - advice.peak_at_caps_mib
        print(run["outcome"], f"headroom {advice.headroom_mib:+,.0f} MiB, {at_caps:+,.0f} at the caps")
        assert advice.verdict == CANNOT_VOUCH
        assert advice.headroom_mib < 0 or run["outcome"] == "reported_working"


def test_a_mean_moves_the_peak_that_is_shown_and_not_the_verdict():
    advice = ask(REASONING)
    assert (advice.verdict, advice.mean_tokens, advice.trial, advice.approved_by) == (A, None, None, None)
    assert advice.peak_mib < advice.margin_limit_mib < advice.device_mib < advice.peak_at_caps_mib
    at_most, past, at_caps = (
        ask(REASONING, mean_tokens=mean) for mean in (advice.max_mean_tokens, advice.max_mean_tokens + 1, 4608)
    )
    assert at_most.peak_mib <= advice.margin_limit_mib < past.peak_mib < at_caps.peak_mib == advice.peak_at_caps_mib
    assert {one.verdict for one in (at_most, past, at_caps)} == {A}
    assert judged(REASONING, *advice.suggestions[0]["overrides"]).verdict == W


@pytest.mark.parametrize("change", [REASONING, REASONING | {keys.TENSOR_PARALLEL: 2}])
def test_the_first_lines_do_not_reassure_where_the_caps_would_not_fit(cli, change):
    advice, text = ask(change), cli("advise", "--gpu", "A100-40GB", *words(change)).out
    first_lines = " ".join(text.split("\n\n")[0].split())
    assert advice.outlook == "over" and "well under" not in text and "Headroom    -" in text
    assert "caps" in first_lines and re.search("typical lengths|shorter than", first_lines)


def test_a_mean_past_the_caps_is_taken_to_be_the_caps():
    advice = ask(mean_tokens=5000)
    assert (advice.peak_mib, advice.max_mean_tokens) == (advice.peak_at_caps_mib, 1024)
    assert "5,000" in " ".join(advice.caveats)


@pytest.mark.parametrize("mean", [0, -1, float("nan"), float("inf"), "many", True])
def test_a_mean_that_is_no_length(mean):
    with pytest.raises(RlvrambenchError, match="mean"):
        ask(mean_tokens=mean)


@pytest.mark.parametrize(
    ("key", "ladder"),
    [
        (SHARE, [0.5, 0.7, 0.85]),
        (MODEL, [SMALL, MEDIUM, LARGE]),
        (keys.PROMPT, [256, 4096, 8192]),
        (BATCH, [1, 16, 64]),
    ],
)
@pytest.mark.parametrize("gpu", ["A100-40GB", "MI250X"])
def test_more_never_turns_a_refusal_into_an_approval(key, ladder, gpu):
    draw = random.Random(key)
    choices = {
        MODEL: [SMALL, MEDIUM, LARGE],
        keys.GPUS: [1, 2, 4, 8],
        SHARE: [0.5, 0.6, 0.7, 0.8],
        BATCH: [1, 4, 16, 32],
        keys.OFFLOAD: [False, True],
        keys.FREE_CACHE: [True, True, False],
        keys.UPDATE.dynamic: [False, False, True],
    }
    runs = [{name: draw.choice(values) for name, values in choices.items()} for _ in range(30)]
    judge = judge_of(words({MODEL: f"{SMALL},{MEDIUM},{LARGE}"}), gpu=gpu)
    approved = iter(
        [one.verdict == W for one in changed(judge, [run | {key: step} for run in runs for step in ladder])]
    )
    ladders = [[next(approved) for _ in ladder] for _ in runs]
    assert all(steps == sorted(steps, reverse=True) for steps in ladders)
    assert any(steps[0] and not steps[-1] for steps in ladders)


@pytest.mark.parametrize(("release", "verdict"), [("0.7.0", CANNOT_VOUCH), ("0.9.0", CANNOT_VOUCH), ("0.9.1", W)])
def test_the_estimate_approves_only_the_newest_release_and_names_it(release, verdict):
    advice = advise(config_file("run.yaml", whole_config(release, RUN)), gpu="H100")
    assert (advice.verdict, advice.release, advice.pins) == (verdict, release, [])
    assert advice.approved_by == ("estimate" if verdict == W else None)
    assert "0.9.1" in " ".join(advice.reasons) and "VERL 0." not in " ".join(advice.caveats)


def test_up_to_0_6_1_an_unset_model_length_is_the_prompt_plus_the_response():
    phi = {name: value for name, value in RUN.items() if name != keys.MODEL_LENGTH} | {
        MODEL: "microsoft/Phi-4-mini-instruct"
    }
    lengths = [
        advise(whole_config(release, phi), gpu="H100").assumed[keys.MODEL_LENGTH] for release in ("0.6.1", "0.7.1")
    ]
    assert lengths == [1024, 131072]


def test_a_sweep_is_answered_for_its_worst_launch_and_names_the_heaviest_that_runs(cli):
    sweep = {BATCH: "4,8,12,128", keys.GPUS: 4}
    advice = ask(sweep)
    assert [launch["verdict"] for launch in advice.sweep] == [W, W, W, CANNOT_VOUCH]
    assert [bool(launch["start_errors"]) for launch in advice.sweep] == [False, False, True, True]
    assert advice.sweep[-1]["peak_at_caps_mib"] == advice.peak_at_caps_mib == judged(sweep | {BATCH: 128}).peak_at_caps
    assert (advice.verdict, advice.heaviest_approved) == (CANNOT_VOUCH, [f"{BATCH}=8"])
    text = cli("advise", "--gpu", "A100-40GB", *words(sweep)).out
    assert text.startswith("Of 4 launches, 2 would start and be approved, and VERL would refuse 2.")
    assert f"refused {advice.peak_at_caps_mib:,.0f} MiB" in " ".join(text.split())
    assert ask(REASONING | {BATCH: "16,32"}).max_mean_tokens == ask(REASONING).max_mean_tokens


def test_overrides_a_command_and_a_file_get_the_same_advice():
    launch = RUN | {
        keys.RESPONSE: "${data.max_prompt_length}",
        f"{ACTOR}.optim.lr": 1e-6,
        f"{ROLLOUT}.ignore_eos": False,
    }
    launch |= {"trainer.experiment_name": "a run#2 x>y|z", "trainer.logger": ["console", "wandb"]}
    overrides = [f"{name}={json.dumps(value)}" for name, value in launch.items()]
    command = "python3 -m verl.trainer.main_ppo " + " \\\n".join(map(shlex.quote, overrides)) + ' "$@" 2>&1 | tee log'
    config = OmegaConf.from_dotlist(overrides)
    files = write("run.yaml", OmegaConf.to_yaml(config)), write("run.json", json.dumps(OmegaConf.to_container(config)))
    expected = advise(overrides, gpu="H100")
    for form in (command, *files, launch):
        assert advise(form, gpu="H100") == expected


def test_options_and_hydras_flags_come_anywhere(cli):
    first, *rest = words()
    flags = ["-cp=/home/verl/trainer/config", "--config-name", "ppo_trainer", "-m", "--mean-tokens", 300]
    launcher = ["python3", "-m", "verl.trainer.main_ppo"]
    answer = cli("advise", *launcher, first, "--gpu", "A100-40GB", *flags, *rest, "--format", "json").json
    assert answer == ask(mean_tokens=300).to_dict()
    assert "--gpu NAME" in cli("advise", "-h").out


def test_the_report_is_one_screen_with_the_fix_first(cli):
    advice, text = ask({SHARE: 0.9}), cli("advise", "--gpu", "A100-40GB", *words({SHARE: 0.9})).out
    phrases = [F, advice.suggestions[0]["overrides"][0], f"{advice.peak_mib:,.0f} MiB (95%", "log_probs", "Nearest"]
    places = [text.index(phrase) for phrase in phrases]
    assert places == sorted(places)
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 80
    assert sum(advice.parts.values()) == pytest.approx(advice.stages[advice.limiting_stage])
    assert max(advice.stages.values()) == advice.peak_mib


def test_verbose_lists_what_was_assumed_and_counts_what_was_ignored(cli):
    write("run.json", json.dumps(RUN | {f"trainer.npu_profile.option_{number}": 1 for number in range(700)}))
    text = cli("advise", "--gpu", "H100", "--verbose", "run.json").out
    assert f"{keys.NODES}=1" in text
    assert ("701" in text, len(text.splitlines()) < 60) == (True, True)


def test_start_errors_come_first_and_leave_the_verdict_to_memory(cli):
    launch = ["--gpu", "A100-40GB", *words({keys.TRAIN_BATCH: 64})]
    answer = cli("advise", *launch, "--format", "json").json
    ((cure,),) = [error["overrides"] for error in answer["start_errors"]]
    assert (answer["verdict"], cure) == (W, f"{keys.MINI_BATCH}=64")
    text = cli("advise", *launch, "--strict", code=1).out
    assert text.index(cure) < text.index(W)
    cli("advise", *launch, cure, "--strict")
    cli("advise", *launch, cure, f"{keys.NODES}=2", "--strict", code=1)


def test_the_trial_is_a_command_that_starts(cli):
    change = {keys.ALGORITHM: "rloo", keys.TRAIN_BATCH: 64}
    advice = ask(change)
    assert {f"{keys.STEPS}=2", "trainer.save_freq=-1", "trainer.critic_warmup=0", f"{ROLLOUT}.ignore_eos=True"} <= set(
        advice.trial
    )
    assert ask(change, *advice.trial).start_errors == []
    text = cli("advise", "--gpu", "A100-40GB", *words(change)).out
    command = text[text.index("rlvrambench record") :].partition("\n\n")[0]
    assert shlex.split(command.replace("\\\n", "")) == ["rlvrambench", "record", "--", "bash", "run.sh", *advice.trial]


def test_users_text_stays_text(cli):
    write("run.json", json.dumps(RUN | {"new\x1b[2J": 1, f"{ROLLOUT}.name": "\x1b[2J"}))
    text = cli("advise", "--gpu", "\x1b[2J", "--device-mib", 81920, "run.json", "--verbose").out
    assert ("\x1b" in text, text.count("\\x1b")) == (False, 4)
