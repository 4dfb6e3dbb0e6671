"""A launch like the measured ones, which VERL accepts, and ways to ask about changes to it."""

from lab.importing.samples import record
from lab.verl_launches import whole_config

from rlvrambench import advise
from rlvrambench.lab.advice.devices import choose_device
from rlvrambench.lab.advice.judge import Judge, worst_of
from rlvrambench.lab.advice.own_runs import read_data
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.launch import as_overrides, read_spec
from rlvrambench.lab.verl.privacy import shareable
from rlvrambench.suite.models import read_config, require_model

CANNOT_VOUCH = "cannot_vouch"
SMALL, MEDIUM, LARGE = (f"Qwen/Qwen2.5-{size}B-Instruct" for size in (1.5, 3, 7))
BATCH = keys.UPDATE.per_gpu
LIGER = f"{keys.MODEL_SECTION}.use_liger"
RUN = {
    keys.ALGORITHM: "grpo",
    keys.MODEL: MEDIUM,
    keys.LORA_RANK: 64,
    keys.GPUS: 2,
    keys.TENSOR_PARALLEL: 1,
    keys.LAYERED_SUMMON: True,
    keys.LOAD_FORMAT: "safetensors",
    keys.REMOVE_PADDING: True,
    keys.MODEL_LENGTH: 1024,
    f"{keys.ROLLOUT}.name": "vllm",
    BATCH: 8,
    keys.OLD_LOG_PROB.per_gpu: 8,
}
VERLS_DEFAULT_SYNC = {keys.LAYERED_SUMMON: False, keys.LOAD_FORMAT: "dummy"}


def words(changes=(), *more, without=()):
    launch = {name: value for name, value in (RUN | dict(changes)).items() if name not in without}
    return [*as_overrides(launch), *more]


def ask(changes=(), *more, without=(), gpu="A100-40GB", **options):
    return advise(words(changes, *more, without=without), gpu=gpu, **options)


def judge_of(overrides, gpu="A100-40GB", data=None, device_mib=None, model_config=None):
    lab = read_data(data)
    find_model = (lambda _: read_config(model_config)) if model_config else require_model
    return Judge(read_spec(overrides), choose_device(gpu, device_mib), find_model, lab)


def judged(changes=(), *more, without=(), **options):
    """The verdict and the estimate alone, without the searches that take most of an answer's time."""
    judge = judge_of(words(changes, *more, without=without), **options)
    return worst_of(judge.judge(judge.launches))


def changed(judge, changes):
    """The judgements of several changes to a judge's launch, all at once."""
    return judge.judge([judge.launches[0].changed(change) for change in changes])


def ran(name, changes=(), *, release="0.9.1", prompt=100, response=None, **fields):
    """Record a trial of RUN with these changes, on H100s. Its responses fill their cap, unless they are given."""
    config = whole_config(
        release, RUN | {keys.STEPS: 2, f"{keys.ROLLOUT}.ignore_eos": response is None} | dict(changes)
    )
    response = response or config[keys.RESPONSE]
    measured = {"steps": 2, "mean_tokens": prompt + response, "mean_response_tokens": response}
    return record(name, config=shareable(config), **{"gpu_count": config[keys.GPUS]} | measured | fields)
