"""Launches for tests: reading one, and making random ones, of which most break some of VERL's start rules."""

import random

import pytest
import yaml
from helpers import write

from rlvrambench import RlvrambenchError
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.config import with_keys
from rlvrambench.lab.verl.keys import ACTOR, REF, ROLLOUT
from rlvrambench.lab.verl.launch import Launch, read_spec
from rlvrambench.lab.verl.releases import release_named

MODEL = "Qwen/Qwen2.5-1.5B-Instruct"
MICRO_BATCHES = (1, 2, 2, 3, 4, 4, 8, 8, 16, 64)

# Each key's chance of being set, and its values.
CHOICES = {
    keys.ALGORITHM: (0.9, ["grpo", "grpo", "grpo", "rloo", "gae"]),
    keys.GPUS: (0.9, [1, 2, 2, 3, 4, 4, 4, 6, 8]),
    keys.NODES: (0.05, [2, 3]),
    keys.TRAIN_BATCH: (0.7, [1, 6, 30, 64, 100, 256, 256, 512, 512, 1000]),
    keys.MINI_BATCH: (0.7, [4, 8, 16, 30, 32, 32, 64, 64, 512]),
    keys.SAMPLES: (0.7, [1, 2, 4, 5, 8]),
    keys.RESPONSE: (0.4, [256, 1024, 2048, 20000]),
    keys.LORA_RANK: (0.85, [64] * 12 + [0, 1024, "null"]),
    keys.LAYERED_SUMMON: (0.8, [True]),
    keys.LOAD_FORMAT: (0.9, ["safetensors"]),
    keys.TENSOR_PARALLEL: (0.9, [1, 1, 1, 1, 1, 2, 4]),
    keys.SHARE: (0.6, [0.4, 0.6, 0.9, 0.95]),
    keys.SEQUENCES: (0.1, [64, 1024]),
    keys.BATCHED_TOKENS: (0.1, [128, 512, 16384]),
    keys.REMOVE_PADDING: (0.1, [True, False, "null"]),
    keys.UPDATE.per_gpu: (0.85, MICRO_BATCHES),
    keys.UPDATE.overall: (0.12, [2, 8, 24, 32, "null"]),
    keys.UPDATE.dynamic: (0.25, [True, True, True, False, "null"]),
    keys.UPDATE.tokens: (0.2, [512, 4096, 32768]),
    keys.OLD_LOG_PROB.per_gpu: (0.85, MICRO_BATCHES),
    keys.OLD_LOG_PROB.overall: (0.08, [2, 32]),
    keys.OLD_LOG_PROB.dynamic: (0.05, [True, False]),
    keys.OLD_LOG_PROB.tokens: (0.05, [512, 32768]),
    keys.REF_LOG_PROB.per_gpu: (0.8, MICRO_BATCHES),
    keys.REF_LOG_PROB.overall: (0.08, [2, 32]),
    keys.REF_LOG_PROB.dynamic: (0.05, [True, False]),
    f"{ACTOR}.use_kl_loss": (0.6, [True]),
    "algorithm.use_kl_in_reward": (0.1, [True, False]),
    f"{ACTOR}.ulysses_sequence_parallel_size": (0.08, [2, 4]),
    f"{REF}.ulysses_sequence_parallel_size": (0.02, [1]),
    f"{ACTOR}.loss_agg_mode": (0.06, ["seq-mean-token-sum", "mean"]),
    f"{ROLLOUT}.name": (0.93, ["vllm"]),
    f"{ROLLOUT}.mode": (0.1, ["sync", "async"]),
    f"{ROLLOUT}.temperature": (0.15, [0, 0.7]),
    f"{ROLLOUT}.val_kwargs.do_sample": (0.2, [True]),
    f"{ROLLOUT}.data_parallel_size": (0.03, [2]),
    f"{ROLLOUT}.expert_parallel_size": (0.02, [2]),
    f"{ROLLOUT}.pipeline_model_parallel_size": (0.01, [2]),
    keys.CRITIC: (0.05, [True, False]),
    "critic.ppo_micro_batch_size_per_gpu": (0.6, MICRO_BATCHES),
    "critic.ppo_micro_batch_size": (0.1, [2, 32]),
    "critic.ppo_mini_batch_size": (0.1, [16, 2048]),
    "critic.use_dynamic_bsz": (0.05, [True, False]),
}


def read(given):
    (launch,) = read_spec(given).launches()
    return launch


def fault(given):
    with pytest.raises(RlvrambenchError) as caught:
        read_spec(given).launches()
    return str(caught.value)


def whole_config(release, changes=None, *, resolved=True):
    """By dotted key, a release's config with these values, as Hydra prints it or, if not `resolved`, as it saves it."""
    stock, changes = release_named(release), changes or {}
    launch = Launch(changes, release)
    copies = {name: launch[name] if resolved else f"${{{original}}}" for name, original in stock.originals.items()}
    return stock.defaults | copies | changes


def config_file(path, config):
    return write(path, yaml.safe_dump(with_keys({}, config)))


def random_launches(count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        chosen = {name: rng.choice(values) for name, (chance, values) in CHOICES.items() if rng.random() < chance}
        yield [f"{name}={value}" for name, value in ({keys.MODEL: MODEL} | chosen).items()]
