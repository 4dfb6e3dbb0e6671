import json
import random

import pandas as pd
import pytest
from helpers import ROOT, F, W, copy_suite, edit, write

from rlvrambench import RlvrambenchError, advise
from rlvrambench.advice import verdict
from rlvrambench.advice.devices import Device, choose_device
from rlvrambench.advice.judge import Judge
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.verl import keys
from rlvrambench.verl.launch import Launch, read_request

CANNOT_VOUCH = "cannot_vouch"
QWEN = [f"Qwen/Qwen2.5-{size}B-Instruct" for size in (1.5, 3, 7)]
RECIPE = {keys.ALGORITHM: "grpo", keys.LORA_RANK: 64, keys.TENSOR_PARALLEL: 1}
RECIPE |= {keys.LAYERED_SUMMON: True, keys.LOAD_FORMAT: "safetensors", keys.REMOVE_PADDING: True}
RUN = RECIPE | {keys.MODEL: QWEN[1], keys.GPUS: 2, keys.MODEL_LENGTH: 1024}
BATCH = keys.UPDATE.per_gpu
SMOL = {
    "model_type": "llama",
    "hidden_size": 576,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}


def ask(changes=(), device=40960, **options):
    return advise(
        RUN | dict(changes), **({"gpu": device} if isinstance(device, str) else {"device_mib": device}), **options
    )


def words(settings):
    return [f"{name}={value}" for name, value in settings.items()]


@pytest.fixture
def no_suggestions(monkeypatch):
    """The search is most of the time that a refusal takes, and has its own tests."""
    monkeypatch.setattr(verdict, "suggestions", lambda *_: [])


def launch_of(run):
    first_key = {key.column: name for name, key in reversed(keys.KEYS.items())}
    given = {name: run[column] for column, name in first_key.items() if pd.notna(run.get(column))} | RECIPE
    algorithm = "gae" if run["algorithm"] == "PPO" else "grpo"
    return Launch(given | {keys.ALGORITHM: algorithm, keys.LORA_RANK: 0 if run["adaptation"] == "full" else 64})


def test_it_is_consistent_with_the_measurements():
    folders = [ROOT / "data" / name for name in BUNDLED]
    runs = pd.concat(pd.read_csv(f / "configurations.csv").merge(pd.read_csv(f / "outcomes.csv")) for f in folders)
    approved = {W: [], F: []}
    runs = runs[runs.observed_state.isin(approved)].drop_duplicates("configuration_id")
    for (model, capacity, state), group in runs.groupby(["model_id", "device_capacity_mib", "observed_state"]):
        judge = Judge(read_request({keys.MODEL: model}), Device(capacity), None, None)
        approved[state] += [
            one.verdict == W for one in judge.judge([launch_of(run) for run in group.to_dict("records")])
        ]
    print({state: (sum(each), len(each)) for state, each in approved.items()})  # the figures of docs/advise.md
    assert (sum(approved[F]), len(approved[F]) > 100) == (0, True)
    assert sum(approved[W]) >= 0.95 * len(approved[W])


def random_run(draw):
    settings = {
        keys.MODEL: draw.choice(QWEN),
        keys.GPUS: draw.choice([1, 2, 4, 8]),
        keys.SHARE: draw.randint(50, 90) / 100,
        BATCH: draw.choice([1, 4, 16, 32]),
        keys.OFFLOAD: draw.random() < 0.4,
        keys.FREE_CACHE: draw.random() < 0.8,
        keys.UPDATE.dynamic: draw.random() < 0.1,
    }
    return settings, draw.choice([40960, 49152, 65520, 81920, "H100"])


@pytest.mark.parametrize(
    "lever", [keys.SHARE, keys.MODEL, keys.PROMPT, keys.RESPONSE, BATCH, "num_hidden_layers", "hidden_size"]
)
def test_more_never_turns_a_refusal_into_an_approval(no_suggestions, lever):
    draw, crossings = random.Random(lever), 0
    ladders = {keys.SHARE: [0.5, 0.7, 0.85], keys.MODEL: QWEN, BATCH: [1, 16, 64], "num_hidden_layers": [8, 32, 64]}
    wide = SMOL | {"hidden_size": 3072, "intermediate_size": 12288}
    for _ in range(8):
        (settings, device), approvals = random_run(draw), []
        for value in ladders.get(lever, [256, 4096, 8192]):
            config = write("config.json", json.dumps(wide | {lever: value})) if lever in SMOL else None
            advice = ask(settings | ({} if config else {lever: value}), device, model_config=config)
            approvals.append(advice.verdict == W)
        assert approvals == sorted(approvals, reverse=True), (settings, device)
        crossings += len(set(approvals)) == 2
    assert crossings


def test_each_suggestion_is_complete_and_gives_what_it_says():
    draw, verdicts = random.Random(0), []
    for _ in range(12):
        settings, device = random_run(draw)
        settings |= {keys.ALGORITHM: "grpo", keys.LORA_RANK: draw.choice([0, 64, 64, 64])}
        settings |= {keys.TENSOR_PARALLEL: draw.choice([1, 1, 2]), keys.OLD_LOG_PROB.overall: draw.choice([16, 256])}
        where = {"gpu": device} if isinstance(device, str) else {"device_mib": device}
        advice = advise(settings, **where)
        for suggestion in advice.suggestions:
            again = advise([*words(settings), *suggestion["overrides"]], **where)
            assert (again.verdict, again.peak_mib) == (suggestion["verdict"], pytest.approx(suggestion["peak_mib"]))
            assert (again.pins, again.headroom_mib > 0) == ([], True)
            assert again.verdict == W or advice.verdict == CANNOT_VOUCH
            if share := dict(word.split("=") for word in suggestion["overrides"]).get(keys.SHARE):
                assert float(share) > again.least_share + 0.0499
            verdicts.append(again.verdict)
    assert verdicts.count(W) >= 5
    assert CANNOT_VOUCH in verdicts


def test_the_suggested_share_is_the_highest_that_is_approved():
    share = float(ask({keys.SHARE: 0.85}).suggestions[0]["overrides"][0].removeprefix(f"{keys.SHARE}="))
    assert ask({keys.SHARE: share + 0.01}).verdict != W


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({keys.ALGORITHM: "gae", "critic.model.lora_rank": 64, keys.GPUS: 8}, "PPO"),
        ({keys.ALGORITHM: "rloo"}, "this algorithm"),
        ({keys.TENSOR_PARALLEL: 2}, "tensor parallelism"),
        ({keys.NODES: 2}, "several nodes"),
        ({keys.LORA_RANK: 0, keys.MODEL: QWEN[2], keys.GPUS: 8}, "full training of a model of 7.6B"),
        ({keys.RESPONSE: 8192}, "a length of 8,704"),
        ({"actor_rollout_ref.rollout.name": "sglang"}, "other than vLLM"),
        ({"actor_rollout_ref.actor.megatron.param_offload": True}, "other than FSDP"),
    ],
)
def test_what_was_never_measured_gets_a_rough_estimate_only(change, reason):
    advice = ask(change, "H200")
    assert (advice.verdict, advice.outlook, len(advice.reasons)) == (CANNOT_VOUCH, "well_under", 1)
    assert reason in advice.reasons[0]
    assert advice.suggestions == []


def test_full_training_is_approved_where_it_was_measured():
    advice = ask({keys.LORA_RANK: 0, keys.MODEL: QWEN[0], keys.GPUS: 4})
    assert (advice.verdict, advice.nearest_run["adaptation"]) == (W, "full")
    reference_on_gpu = {keys.LORA_RANK: 0, keys.MODEL: QWEN[0], f"{keys.REF}.fsdp_config.forward_only": False}
    assert ask(reference_on_gpu).verdict == CANNOT_VOUCH
    assert ask(reference_on_gpu | {"trainer.use_legacy_worker_impl": "auto"}).verdict == W


def test_a_rough_estimate_that_is_over_comes_with_changes(cli):
    large = RUN | {keys.MODEL: "Qwen/Qwen3-32B", keys.LORA_RANK: 0, keys.GPUS: 8, keys.TENSOR_PARALLEL: 2}
    advice = ask(large, "H100")
    assert (advice.verdict, advice.outlook) == (CANNOT_VOUCH, "over")
    assert advice.suggestions[0]["peak_mib"] < advice.margin_limit_mib
    text = cli("advise", "--gpu", "H100", *words(large)).out
    assert text.startswith("Verdict: cannot_vouch; the rough estimate is over")
    assert "still cannot be vouched for" in text


def test_a_named_device_starts_from_its_vendors():
    named, bare = ask(device="H100"), ask(device=81559)
    assert (named.device_mib, named.gpu, bare.gpu) == (81559, "H100", None)
    assert named.peak_mib < bare.peak_mib
    assert "NVIDIA's measured device of 40,960" in " ".join(named.caveats)
    assert "AMD's measured device of 65,520" in " ".join(ask(device="MI300X").caveats)
    assert "device of 81,559" in " ".join(bare.caveats)
    measured = ask(device="A100-40GB")
    assert measured.peak_range_mib == ask().peak_range_mib
    assert named.peak_range_mib[1] - named.peak_mib > measured.peak_range_mib[1] - measured.peak_mib


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("h100", "H100"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB"),
        ("a100_40g", "A100-40GB"),
        ("NVIDIA GeForce RTX 4090", "RTX4090"),
        ("L40S 48GB", "L40S"),
    ],
)
def test_a_gpu_as_people_name_it(typed, name):
    assert choose_device(typed, None).name == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--gpu", "A100"), "several sizes"),
        (("--gpu", "H100 NVL"), "unknown GPU"),
        (("--gpu", "H20 141GB"), "unknown GPU"),
        (("--device-mib", 40), "in MiB"),
        (("--gpu", "H100", "--device-mib", 40960), "either"),
        (("--gpu", "H100", f"{keys.MODEL}=someone/else"), "--model-config"),
        (("--gpu", "H100", f"{keys.MODEL}=$MODEL"), "nothing is expanded"),
    ],
)
def test_a_device_or_model_that_is_not_clear(cli, options, message):
    assert message in cli("advise", f"{keys.MODEL}={QWEN[0]}", *options, code=1).err


def test_options_and_hydras_flags_come_anywhere(cli):
    first, *rest = words(RUN)
    flags = ["-cp=/home/verl/trainer/config", "--config-name", "ppo_trainer", "-m"]
    launcher = ["python3", "-m", "verl.trainer.main_ppo"]
    answer = cli("advise", *launcher, first, "--device-mib", 40960, *flags, *rest, "--format", "json").json
    assert answer == ask().to_dict()
    assert "--gpu NAME" in cli("advise", "-h").out


def test_the_report_is_one_screen_with_the_fix_first(cli):
    run = RUN | {keys.SHARE: 0.9}
    advice, text = ask(run), cli("advise", "--gpu", "A100-40GB", *words(run)).out
    phrases = [
        F,
        advice.suggestions[0]["overrides"][0],
        f"{advice.peak_mib:,.0f} MiB (95% range",
        "log_probs",
        "Nearest",
    ]
    places = [text.index(phrase) for phrase in phrases]
    assert places == sorted(places)
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 80
    assert sum(advice.parts.values()) == pytest.approx(advice.stages[advice.limiting_stage])
    assert max(advice.stages.values()) == advice.peak_mib
    assert f"{keys.NODES}=1" not in text
    assert f"{keys.NODES}=1" in cli("advise", "--gpu", "A100-40GB", "--verbose", *words(run)).out


def test_users_text_stays_text(cli):
    write("run.json", json.dumps(RUN | {"new\x1b[2J": 1, "actor_rollout_ref.rollout.name": "\x1b[2J"}))
    text = cli("advise", "--gpu", "H100", "run.json", "--verbose").out
    assert ("\x1b" in text, text.count("\\x1b")) == (False, 2)


def test_a_local_model_folder():
    write("smol/config.json", json.dumps(SMOL))
    advice = ask({keys.MODEL: "smol"})
    assert (advice.parameters, advice.model_found_by, advice.verdict) == (134_515_008, "config", W)
    assert (
        "max_position_embeddings, which is not known" in ask({keys.MODEL: "smol", keys.MODEL_LENGTH: None}).reasons[0]
    )
    large = write("large.json", json.dumps(SMOL | {"hidden_size": 8192, "intermediate_size": 28672}))
    assert "the largest had 7.6B" in " ".join(ask(model_config=large).reasons)


def import_lab(cli, column, value):
    header = "model_id,gpu_count,vllm_gpu_memory_utilization,actor_micro_batch,max_model_len,device_capacity_mib"
    rows = [f"{QWEN[1]},2,{u},{b},1024,81920,{81920 * u + 9000:.0f},no,{value}" for u in (0.5, 0.7) for b in (4, 16)]
    runs = write("runs.csv", [f"{header},peak_mib,oom,{column}", *rows])
    cli("import-runs", runs, "--hold-out", "actor_micro_batch", "--output", "lab")


def test_a_labs_runs_teach_it_their_device(cli):
    import_lab(cli, "rollout_tp_size", 1)
    run = {keys.SHARE: 0.6, BATCH: 16, keys.STEPS: 1}
    before, after = ask(run, 81920), ask(run, 81920, data="lab")
    assert before.peak_mib > 64_000
    assert after.peak_mib == pytest.approx(81920 * 0.6 + 9000, abs=700)
    assert after.nearest_run["suite"] == "lab"
    json.dumps(after.to_dict(), allow_nan=False)


def test_what_a_lab_has_measured_can_be_approved(cli):
    import_lab(cli, "rollout_tp_size", 2)
    assert ask({keys.TENSOR_PARALLEL: 2}, 81920, data="lab").verdict == W


def test_what_only_ever_failed_in_a_lab_cannot(cli):
    header = "model_id,gpu_count,rollout_tp_size,vllm_gpu_memory_utilization,actor_micro_batch,max_model_len"
    rows = [f"{QWEN[1]},2,2,0.97,{batch},1024,81920,,yes" for batch in (4, 16)]
    cli("import-runs", write("runs.csv", [f"{header},device_capacity_mib,peak_mib,oom", *rows]), "--output", "lab")
    assert ask({keys.TENSOR_PARALLEL: 2}, 81920, data="lab").verdict == CANNOT_VOUCH


def test_any_column_of_a_labs_suite_may_be_blank_or_absent(no_suggestions):
    """An answer, or an error that names the suite: never a traceback."""
    lab = copy_suite("scale")
    edit(lab / "outcomes.csv", lambda frame: frame.assign(total_training_steps=""))
    assert ask(data=lab).verdict == W
    table = lab / "configurations.csv"
    whole = pd.read_csv(table, dtype=str, keep_default_na=False)
    optional = ["total_training_steps", "accelerator", "algorithm", "adaptation", "max_num_seqs", "rollout_tp_size"]
    for change in (whole.drop(columns=optional), whole.assign(**dict.fromkeys(optional, ""), lora_rank="high")):
        change.to_csv(table, index=False)
        assert ask(data=lab).verdict == W
    whole.assign(vllm_gpu_memory_utilization=["", *whole.vllm_gpu_memory_utilization[1:]]).to_csv(table, index=False)
    assert "1 run of lab, since it needs vllm_gpu_memory_utilization" in " ".join(ask(data=lab).caveats)
    whole.drop(columns="actor_micro_batch").to_csv(table, index=False)
    with pytest.raises(RlvrambenchError, match="cannot learn from lab: it needs actor_micro_batch"):
        ask(data=lab)
