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
from omegaconf import OmegaConf

from rlvrambench import RlvrambenchError, advise, load_suite
from rlvrambench.lab.advice.judge import AT_CAPS
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, MODEL, ROLLOUT, SHARE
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


@pytest.mark.parametrize(("name", "least"), list(zip(BUNDLED, (0.8, 0.9, 0.65, 0.65), strict=True)))
def test_approvals_of_the_bundled_runs_at_their_caps(name, least):
    runs, approved = load_suite(name).measured_runs(), {W: [], A: [], F: []}
    for (model, capacity), group in runs.groupby(["model_id", "device_capacity_mib"]):
        judge = judge_of(words({MODEL: model}), gpu={40960: "A100-40GB", 65520: "MI250X"}[capacity])
        for state, one in zip(
            group.observed_state, changed(judge, map(keys_of, group.to_dict("records"))), strict=True
        ):
            approved[state].append(one.verdict == W)
    print(name, {state: f"{sum(each)} of {len(each)}" for state, each in approved.items()})  # for docs/advise.md
    assert approved[F]
    assert not any(approved[F])
    assert sum(approved[W]) >= least * len(approved[W])


@pytest.mark.parametrize("run", runs_in("forced_lengths.csv"))
def test_with_forced_lengths_the_mean_gives_the_updates_peak(run):
    judge = judge_of(run["overrides"], gpu=run["gpu"], mean_tokens=int(run["mean_tokens"]))
    error = judge.answers(judge.launches)[0].estimate.stage_peaks[0, -1] - int(run["actor_update_peak_mib"])
    print(f"{error:+,.0f} MiB")  # for docs/advise.md
    assert abs(error) < 2500


def test_public_runs_against_the_margin_limit():
    fits = {"out_of_memory": [], "reported_working": []}
    for run in runs_in("public_runs.csv"):
        judge = judge_of(run["overrides"], gpu=run["gpu"])
        (one,) = judge.answers(judge.launches)
        headroom = judge.device.capacity_mib - 2048 - one.peak
        print(run["outcome"], one.verdict, f"headroom {headroom:+,.0f} MiB")  # for docs/advise.md
        assert one.verdict != W or run["outcome"] == "reported_working"
        fits[run["outcome"]].append(headroom >= 0 and not one.share_too_small)
    assert fits["out_of_memory"] == [False, False]
    assert sum(fits["reported_working"]) >= 3


def test_a_launch_that_fits_only_with_short_sequences():
    advice = ask(REASONING)
    assert (advice.verdict, advice.mean_tokens, advice.trial) == (A, None, None)
    assert advice.peak_mib < advice.margin_limit_mib < advice.device_mib < advice.peak_at_caps_mib
    at_most = ask(REASONING, mean_tokens=advice.max_mean_tokens)
    assert (at_most.verdict, at_most.max_mean_tokens) == (W, advice.max_mean_tokens)
    assert at_most.peak_at_caps_mib == advice.peak_at_caps_mib
    assert judged(REASONING, mean_tokens=advice.max_mean_tokens + 1).verdict == A
    at_caps = judged(REASONING, mean_tokens=4608)
    assert (at_caps.verdict, at_caps.peak) == (F, advice.peak_at_caps_mib)
    assert judged(REASONING, *advice.suggestions[0]["overrides"], mean_tokens=4608).verdict == W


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
@pytest.mark.parametrize(("gpu", "mean"), [("A100-40GB", AT_CAPS), ("MI250X", 700)])
def test_more_never_turns_a_refusal_into_an_approval(key, ladder, gpu, mean):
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
    judge = judge_of(words({MODEL: f"{SMALL},{MEDIUM},{LARGE}"}), gpu=gpu, mean_tokens=mean)
    approved = iter(
        [one.verdict == W for one in changed(judge, [run | {key: step} for run in runs for step in ladder])]
    )
    ladders = [[next(approved) for _ in ladder] for _ in runs]
    assert all(steps == sorted(steps, reverse=True) for steps in ladders)
    assert any(steps[0] and not steps[-1] for steps in ladders)


def test_an_approval_names_the_defaults_and_releases_that_would_undo_it():
    tight = {SHARE: ask({SHARE: 0.9}).suggestions[0]["overrides"][0].removeprefix(f"{SHARE}=")}
    advice = ask(tight, without=[keys.REMOVE_PADDING])
    assert (advice.verdict, advice.pins) == (W, [f"{keys.REMOVE_PADDING}=True", f"{keys.SEQUENCES}=256"])
    assert judged(tight | {keys.SEQUENCES: 1024}).verdict != W
    assert ask(tight, *advice.pins).pins == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({}, set()),
        ({MODEL: LARGE, keys.GPUS: 4, keys.OFFLOAD: True, SHARE: 0.6, keys.LORA_RANK: 256}, {"0.7.1"}),
        ({keys.LORA_RANK: 0, keys.GPUS: 4, BATCH: 16}, {"0.9.0"}),
        ({keys.MODEL_LENGTH: 600}, {"600"}),
    ],
)
def test_caveats_on_costlier_releases_and_a_short_model_length(change, named):
    advice = ask(change)
    assert advice.verdict == W
    assert {word for word in ("0.7.1", "0.9.0", "600") if word in " ".join(advice.caveats)} == named


def test_a_sweep_is_answered_for_its_worst_launch():
    advice = ask({BATCH: "8,128"})
    assert [launch["verdict"] for launch in advice.sweep] == [W, CANNOT_VOUCH]
    assert (advice.verdict, advice.peak_mib) == (CANNOT_VOUCH, pytest.approx(judged({BATCH: 128}).peak))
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
    assert {f"{keys.STEPS}=2", "trainer.save_freq=-1", "trainer.resume_mode=disable"} <= set(advice.trial)
    assert (advice.max_mean_tokens, ask(change, *advice.trial).start_errors) == (None, [])
    text = cli("advise", "--gpu", "A100-40GB", *words(change)).out
    command = text[text.index("rlvrambench record") :].partition("\n\n")[0]
    assert shlex.split(command.replace("\\\n", "")) == ["rlvrambench", "record", "--", "bash", "run.sh", *advice.trial]


def test_the_manuals_example_starts_and_prints_what_the_manual_shows(cli):
    page = (ROOT / "docs/advise.md").read_text(encoding="utf-8")
    command, shown = re.search("```sh\n(.*?)```.*?```text\n(.*?)```", page, re.DOTALL).groups()
    arguments = shlex.split(command.replace("\\\n", " "))[1:]
    assert cli(*arguments).out.startswith(shown.removesuffix("...\n"))
    assert cli(*arguments, "--format", "json").json["start_errors"] == []


def test_users_text_stays_text(cli):
    write("run.json", json.dumps(RUN | {"new\x1b[2J": 1, f"{ROLLOUT}.name": "\x1b[2J"}))
    text = cli("advise", "--gpu", "\x1b[2J", "--device-mib", 81920, "run.json", "--verbose").out
    assert ("\x1b" in text, text.count("\\x1b")) == (False, 3)
