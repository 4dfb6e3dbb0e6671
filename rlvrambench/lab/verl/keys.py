"""The keys of VERL that are modelled: each one's kind, default and configuration column."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlvrambench.files.values import Kind, is_blank, parse

MODEL_SECTION = "actor_rollout_ref.model"
ACTOR = "actor_rollout_ref.actor"
ROLLOUT = "actor_rollout_ref.rollout"
REF = "actor_rollout_ref.ref"

MODEL = f"{MODEL_SECTION}.path"
LORA_RANK = f"{MODEL_SECTION}.lora_rank"
MAX_POSITIONS = f"{MODEL_SECTION}.override_config.max_position_embeddings"
ALGORITHM = "algorithm.adv_estimator"
GPUS = "trainer.n_gpus_per_node"
NODES = "trainer.nnodes"
STEPS = "trainer.total_training_steps"
PROMPT = "data.max_prompt_length"
RESPONSE = "data.max_response_length"
TRAIN_BATCH = "data.train_batch_size"

SHARE = f"{ROLLOUT}.gpu_memory_utilization"
TENSOR_PARALLEL = f"{ROLLOUT}.tensor_model_parallel_size"
FREE_CACHE = f"{ROLLOUT}.free_cache_engine"
MODEL_LENGTH = f"{ROLLOUT}.max_model_len"
SEQUENCES = f"{ROLLOUT}.max_num_seqs"
SAMPLES = f"{ROLLOUT}.n"
LAYERED_SUMMON = f"{ROLLOUT}.layered_summon"
ROLLOUT_PROMPT = f"{ROLLOUT}.prompt_length"
ROLLOUT_RESPONSE = f"{ROLLOUT}.response_length"

OFFLOAD = f"{ACTOR}.fsdp_config.param_offload"
OPTIMIZER_OFFLOAD = f"{ACTOR}.fsdp_config.optimizer_offload"
MODEL_DTYPE = f"{ACTOR}.fsdp_config.model_dtype"

LOAD_FORMAT = f"{ROLLOUT}.load_format"
BATCHED_TOKENS = f"{ROLLOUT}.max_num_batched_tokens"
REMOVE_PADDING = f"{MODEL_SECTION}.use_remove_padding"
CHECKPOINTING = f"{MODEL_SECTION}.enable_gradient_checkpointing"
MINI_BATCH = f"{ACTOR}.ppo_mini_batch_size"
ENGINE = f"{ROLLOUT}.name"
WARMUP = "trainer.critic_warmup"
CRITIC = "critic.enable"
CRITIC_FSDP = "critic.fsdp"
OLDER_CRITIC_FSDP = "critic.model.fsdp_config"  # up to 0.7.1


@dataclass(frozen=True)
class Batching:
    """The keys that size the batches of one pass over the sequences."""

    per_gpu: str  # sequences in a micro-batch on one GPU
    overall: str  # its older spelling, which counts over all GPUs
    dynamic: str  # the switch that replaces both by a budget of tokens
    tokens: str  # that budget, on one GPU


def _log_prob_batching(section: str) -> Batching:
    return Batching(
        per_gpu=f"{section}.log_prob_micro_batch_size_per_gpu",
        overall=f"{section}.log_prob_micro_batch_size",
        dynamic=f"{section}.log_prob_use_dynamic_bsz",
        tokens=f"{section}.log_prob_max_token_len_per_gpu",
    )


UPDATE = Batching(
    per_gpu=f"{ACTOR}.ppo_micro_batch_size_per_gpu",
    overall=f"{ACTOR}.ppo_micro_batch_size",
    dynamic=f"{ACTOR}.use_dynamic_bsz",
    tokens=f"{ACTOR}.ppo_max_token_len_per_gpu",
)
OLD_LOG_PROB = _log_prob_batching(ROLLOUT)
REF_LOG_PROB = _log_prob_batching(REF)
PASSES = (UPDATE, OLD_LOG_PROB, REF_LOG_PROB)
CRITIC_UPDATE = Batching(*(name.replace(ACTOR, "critic") for name in vars(UPDATE).values()))


@dataclass(frozen=True)
class Key:
    """One modelled key."""

    kind: Kind | None  # None is text
    column: str  # the configuration column that it enters; `columns_of` says how, where several share one
    default: Any = None  # VERL 0.9.1's
    follows: str = ""  # the key whose value it takes when it is not given


KEYS = {
    MODEL: Key(None, "model_id"),
    LORA_RANK: Key(Kind.COUNT, "lora_rank", 0),
    ALGORITHM: Key(None, "algorithm", "gae"),
    GPUS: Key(Kind.SIZE, "gpu_count", 8),
    NODES: Key(Kind.SIZE, "node_count", 1),
    STEPS: Key(Kind.SIZE, "total_training_steps"),
    PROMPT: Key(Kind.SIZE, "max_prompt_length", 512),
    RESPONSE: Key(Kind.SIZE, "max_response_length", 512),
    TRAIN_BATCH: Key(Kind.SIZE, "train_batch_size", 1024),
    SHARE: Key(Kind.SHARE, "vllm_gpu_memory_utilization", 0.5),
    TENSOR_PARALLEL: Key(Kind.SIZE, "rollout_tp_size", 2),
    FREE_CACHE: Key(Kind.SWITCH, "free_cache_engine", True),
    MODEL_LENGTH: Key(Kind.SIZE, "max_model_len"),
    SEQUENCES: Key(Kind.SIZE, "max_num_seqs", 256),
    SAMPLES: Key(Kind.SIZE, "rollout_n", 1),
    LAYERED_SUMMON: Key(Kind.SWITCH, "layered_summon", False),
    ROLLOUT_PROMPT: Key(Kind.SIZE, "max_prompt_length", follows=PROMPT),
    ROLLOUT_RESPONSE: Key(Kind.SIZE, "max_response_length", follows=RESPONSE),
    OFFLOAD: Key(Kind.SWITCH, "parameter_offload", False),
    OPTIMIZER_OFFLOAD: Key(Kind.SWITCH, "optimizer_offload", False),
    MODEL_DTYPE: Key(None, "model_dtype", "fp32"),
    UPDATE.per_gpu: Key(Kind.SIZE, "actor_micro_batch"),
    UPDATE.overall: Key(Kind.SIZE, "actor_micro_batch"),
    UPDATE.dynamic: Key(Kind.SWITCH, "actor_max_tokens_per_gpu", False),
    UPDATE.tokens: Key(Kind.SIZE, "actor_max_tokens_per_gpu", 16384),
    OLD_LOG_PROB.per_gpu: Key(Kind.SIZE, "rollout_logprob_micro_batch"),
    OLD_LOG_PROB.overall: Key(Kind.SIZE, "rollout_logprob_micro_batch"),
    OLD_LOG_PROB.dynamic: Key(Kind.SWITCH, "logprob_max_tokens_per_gpu", follows=UPDATE.dynamic),
    OLD_LOG_PROB.tokens: Key(Kind.SIZE, "logprob_max_tokens_per_gpu", follows=UPDATE.tokens),
    REF_LOG_PROB.per_gpu: Key(Kind.SIZE, "ref_logprob_micro_batch"),
    REF_LOG_PROB.overall: Key(Kind.SIZE, "ref_logprob_micro_batch"),
    REF_LOG_PROB.dynamic: Key(Kind.SWITCH, "logprob_max_tokens_per_gpu", follows=UPDATE.dynamic),
    REF_LOG_PROB.tokens: Key(Kind.SIZE, "logprob_max_tokens_per_gpu", follows=UPDATE.tokens),
}

# These enter no id of a suite, so `classify` calls them unmodelled. The estimate reads them under the name in `column`;
# where that is empty, they change another column or are only checked.
ADVICE_KEYS = {
    LOAD_FORMAT: Key(None, "", "dummy"),
    REMOVE_PADDING: Key(Kind.SWITCH, "", True),
    CHECKPOINTING: Key(Kind.SWITCH, "", True),
    CRITIC: Key(Kind.SWITCH, ""),
    MAX_POSITIONS: Key(Kind.SIZE, ""),
    MINI_BATCH: Key(Kind.SIZE, "mini_batch_size", 256),
    BATCHED_TOKENS: Key(Kind.SIZE, "max_num_batched_tokens", 8192),
    f"{ROLLOUT}.enforce_eager": Key(Kind.SWITCH, "enforce_eager", False),
    "critic.model.lora_rank": Key(Kind.COUNT, "critic_lora_rank"),
    f"{OLDER_CRITIC_FSDP}.param_offload": Key(Kind.SWITCH, "critic_parameter_offload"),
    f"{OLDER_CRITIC_FSDP}.optimizer_offload": Key(Kind.SWITCH, "critic_optimizer_offload"),
    f"{CRITIC_FSDP}.param_offload": Key(Kind.SWITCH, "critic_parameter_offload"),
    f"{CRITIC_FSDP}.optimizer_offload": Key(Kind.SWITCH, "critic_optimizer_offload"),
}
TYPED_KEYS = KEYS | ADVICE_KEYS
ALWAYS_KEPT = [name for name in ADVICE_KEYS if name == CRITIC or not name.startswith("critic.")]  # by an import

_WEIGHT_TYPES = {"float32": "fp32", "32": "fp32", "bfloat16": "bf16", "float16": "fp16", "16": "fp16"}


def in_section(section: str, leaves: str) -> list[str]:
    """The whole keys of some names, separated by white space, under a section; an empty section is the top level."""
    return [f"{section}.{leaf}" if section else leaf for leaf in leaves.split()]


def has_critic(values: Mapping[str, Any]) -> bool:
    """As VERL decides it: by `critic.enable` if that is set, and otherwise by whether the estimator is GAE."""
    enabled = values.get(CRITIC)
    return bool(values[ALGORITHM] == "gae" if enabled is None else enabled)


def parse_value(name: str, text: str) -> Any:
    """The value of one of TYPED_KEYS, or None if it is blank or null. A ValueError's message follows the key's name."""
    kind = TYPED_KEYS[name].kind
    if kind is None:
        return None if is_blank(text) else _text_value(name, text.strip())
    number = parse(text, kind)
    if math.isnan(number):
        return None
    if kind is Kind.SWITCH:
        return bool(number)
    return number if kind is Kind.SHARE else int(number)


def _text_value(name: str, text: str) -> str:
    """Text in lower case, but for a path; and a type of weights in one of the spellings that VERL takes."""
    if name == MODEL:
        return text
    if name == MODEL_DTYPE:
        return _WEIGHT_TYPES.get(text.lower(), text.lower())
    return text.lower()
