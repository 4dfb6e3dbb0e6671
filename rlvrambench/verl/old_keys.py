"""The keys of VERL 0.9.1 that bear on memory, with its defaults and the values of the measured runs."""

import re
from dataclasses import dataclass
from typing import Any

from rlvrambench.files.values import Kind

_M, _A, _R, _REF = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout", "ref"))

MODEL = f"{_M}.path"
GPUS, NODES, STEPS = "trainer.n_gpus_per_node", "trainer.nnodes", "trainer.total_training_steps"
SHARE, TENSOR_PARALLEL = f"{_R}.gpu_memory_utilization", f"{_R}.tensor_model_parallel_size"
FREE_CACHE, MODEL_LENGTH = f"{_R}.free_cache_engine", f"{_R}.max_model_len"
OFFLOAD, SHARD_GROUP = f"{_A}.fsdp_config.param_offload", f"{_A}.fsdp_config.fsdp_size"
PROMPT, RESPONSE = "data.max_prompt_length", "data.max_response_length"
ALGORITHM, LORA_RANK = "algorithm.adv_estimator", f"{_M}.lora_rank"
STRATEGY = f"{_A}.strategy"
DYNAMIC_BATCH, TOKEN_BUDGET = f"{_A}.use_dynamic_bsz", f"{_A}.ppo_max_token_len_per_gpu"
MICRO_BATCH = f"{_A}.ppo_micro_batch_size_per_gpu"
SCORING_BATCHES = (f"{_R}.log_prob_micro_batch_size_per_gpu", f"{_REF}.log_prob_micro_batch_size_per_gpu")


@dataclass(frozen=True)
class Key:
    """`kind` None is text. A value outside `measured` is a caveat or, with `unmeasured`, a refusal."""

    kind: Kind | None
    default: Any = None
    column: str = ""
    measured: tuple[Any, ...] = ()
    unmeasured: str = ""


KEYS = {
    MODEL: Key(None, column="model_id"),
    GPUS: Key(Kind.SIZE, 8, "gpu_count"),
    NODES: Key(Kind.SIZE, 1, measured=(1,), unmeasured="several nodes"),
    SHARE: Key(Kind.SHARE, 0.5, "vllm_gpu_memory_utilization"),
    TENSOR_PARALLEL: Key(Kind.SIZE, 2, "rollout_tp_size", (1,), "tensor parallelism"),
    FREE_CACHE: Key(Kind.SWITCH, True, "free_cache_engine"),
    f"{_R}.max_num_seqs": Key(Kind.SIZE, 256, "max_num_seqs"),
    f"{_R}.n": Key(Kind.SIZE, 1, "rollout_n"),
    OFFLOAD: Key(Kind.SWITCH, False, "parameter_offload"),
    f"{_A}.fsdp_config.optimizer_offload": Key(Kind.SWITCH, False, "optimizer_offload", (False,)),
    PROMPT: Key(Kind.SIZE, 512, "max_prompt_length"),
    RESPONSE: Key(Kind.SIZE, 512, "max_response_length"),
    "data.train_batch_size": Key(Kind.SIZE, 1024, "train_batch_size"),
    ALGORITHM: Key(None, "gae", "algorithm", ("grpo",), "PPO, or any algorithm but GRPO"),
    LORA_RANK: Key(Kind.COUNT, 0, "adaptation"),
    # VERL has no default for these, so `overrides` works one out.
    MODEL_LENGTH: Key(Kind.SIZE, column="max_model_len"),
    STEPS: Key(Kind.SIZE, column="total_training_steps"),
    MICRO_BATCH: Key(Kind.SIZE, column="actor_micro_batch"),
    SCORING_BATCHES[0]: Key(Kind.SIZE, column="rollout_logprob_micro_batch"),
    SCORING_BATCHES[1]: Key(Kind.SIZE, column="ref_logprob_micro_batch"),
    # The older spellings of those three, which count over all GPUs.
    **{key.removesuffix("_per_gpu"): Key(Kind.SIZE) for key in (MICRO_BATCH, *SCORING_BATCHES)},
    DYNAMIC_BATCH: Key(Kind.SWITCH, False, measured=(False,)),
    TOKEN_BUDGET: Key(Kind.SIZE, 16384),
    SHARD_GROUP: Key(None, "-1"),
    # The rest of the measured recipe.
    f"{_R}.layered_summon": Key(Kind.SWITCH, False, measured=(True,)),
    f"{_R}.load_format": Key(None, "dummy", measured=("safetensors",)),
    f"{_A}.use_kl_loss": Key(Kind.SWITCH, False, measured=(True,)),
    f"{_A}.entropy_coeff": Key(Kind.SHARE, 0, measured=(0,)),
    f"{_REF}.fsdp_config.param_offload": Key(Kind.SWITCH, False, measured=(True,)),
    f"{_A}.fsdp_config.model_dtype": Key(None, "fp32", measured=("fp32", "float32")),
    f"{_M}.use_remove_padding": Key(Kind.SWITCH, True, "", (True,), "padded batches"),
    f"{_M}.enable_gradient_checkpointing": Key(Kind.SWITCH, True, "", (True,), "training without checkpointing"),
    f"{_A}.fsdp_config.reshard_after_forward": Key(Kind.SWITCH, True, "", (True,), "weights that stay gathered"),
    STRATEGY: Key(None, "fsdp", "", ("fsdp", "fsdp2"), "a trainer other than FSDP"),
    "model_engine": Key(None, "dp", "", ("dp",), "a trainer other than FSDP"),
    f"{_R}.name": Key(None, "vllm", "", ("vllm",), "an engine other than vLLM"),
    f"{_R}.pipeline_model_parallel_size": Key(Kind.SIZE, 1, "", (1,), "pipeline parallelism"),
    "critic.enable": Key(Kind.SWITCH, False, "", (False,), "a critic"),
    "reward_model.enable": Key(Kind.SWITCH, False, "", (False,), "a reward model"),
    "reward.reward_model.enable": Key(Kind.SWITCH, False, "", (False,), "a reward model"),
}

# These change memory in ways that the estimate does not follow, so setting one is a caveat.
UNMODELLED = (
    *(f"{_M}.{key}" for key in ("enable_activation_offload", "use_fused_kernels", "use_liger", "target_modules")),
    *(f"{_M}.lora.{key}" for key in ("rank", "merge")),
    *(f"{_A}.{key}" for key in ("ulysses_sequence_parallel_size", "calculate_entropy")),
    *(f"{_A}.fsdp_config.{key}" for key in ("offload_policy", "forward_prefetch")),
    *(f"{_R}.{key}" for key in ("enforce_eager", "max_num_batched_tokens", "dtype", "quantization")),
    *(f"{_R}.{key}" for key in ("data_parallel_size", "prompt_length", "response_length", "multi_turn.enable")),
    *(f"{part}.log_prob_{key}" for part in (_R, _REF) for key in ("use_dynamic_bsz", "max_token_len_per_gpu")),
    f"{_R}.checkpoint_engine.update_weights_bucket_megabytes",
)

# Any key under these sections means that the trainer is not FSDP.
OTHER_TRAINER = re.compile(r"actor_rollout_ref\.(?:actor|ref)\.(megatron|veomni|torchtitan)\.")

# VERL's own keys that look like one above. They are no typing mistake, and are ignored.
LOOKALIKE = re.compile(
    r"(critic|reward|reward_model|distillation|ray_kwargs)\..*"
    r"|actor_rollout_ref\.(actor|ref)\.(optim\.total_training_steps|fsdp_config\.strategy)"
    r"|actor_rollout_ref\.actor\.(ppo_mini_batch_size|use_remove_padding)"
    r"|actor_rollout_ref\.ref\.(strategy|fsdp_config\.(optimizer_offload|reshard_after_forward|fsdp_size|model_dtype))"
    r"|actor_rollout_ref\.rollout\.(n_gpus_per_node|expert_parallel_size)"
    r"|data\.(gen|val)_batch_size"
)
