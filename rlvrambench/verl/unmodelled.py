"""The keys of VERL 0.4 to 0.9.1 that bear on GPU memory in a way that no estimate follows.

Each has its *usual* values: those of the measured runs, and the defaults of other releases that ask no more memory.
At a usual value the key changes nothing, which is how a whole config file can be approved. A `*` stands for any
text, dots included, and the first pattern that matches a key is the one that counts.
"""

from dataclasses import dataclass
from typing import Any

from rlvrambench.verl import keys
from rlvrambench.verl.keys import ACTOR, MODEL_SECTION, REF, ROLLOUT, in_section


@dataclass(frozen=True)
class Unmodelled:
    """One key, or a pattern of them.

    Attributes:
        pattern: The key.
        usual: Its usual values, with text in lower case; None if any value will do. Null is always usual.
        what: What another value brings in, to complete 'Never measured: ...'; empty if the key says it all.
    """

    pattern: str
    usual: tuple[Any, ...] | None
    what: str = ""


def _usually(section: str, leaves: str, *usual: Any, what: str = "") -> list[Unmodelled]:
    return [Unmodelled(name, usual, what) for name in in_section(section, leaves)]


def _dormant(section: str, leaves: str) -> list[Unmodelled]:
    """Keys that act only once another key has left its usual values, or for which every value is covered."""
    return [Unmodelled(name, None) for name in in_section(section, leaves)]


_OTHER_TRAINER = "a trainer other than FSDP"
_ASYNCHRONOUS = "asynchronous training"

_OTHER_MODELS = [
    *_usually("", keys.CRITIC, False, what="a critic"),
    *_usually("", "reward_model.enable reward.reward_model.enable", False, what="a reward model"),
    *_usually("distillation", "enabled", False, what="a teacher model"),
    *_dormant("", "critic.* reward_model.* reward.reward_model.*"),
    *_dormant(
        "distillation", "n_gpus_per_node nnodes teacher_key teacher_model.* teacher_models.* distillation_loss.*"
    ),
    *_usually("distillation", "*", what="a teacher model"),
]

_TRAINER = [
    *_usually("", "model_engine", "dp", what=_OTHER_TRAINER),
    *_usually("actor_rollout_ref", "hybrid_engine", True, what="generation on GPUs of its own"),
    *_usually("actor_rollout_ref", "*.megatron.* *.veomni.* *.torchtitan.* *.mindspeed.*", what=_OTHER_TRAINER),
    *_usually("trainer", "device", "cuda", what="a device that is no GPU"),
    *_usually("trainer", "v1.trainer_mode", "sync", what=_ASYNCHRONOUS),
    *_usually("", "async_training.*", what=_ASYNCHRONOUS),
    *_usually("rollout", "nnodes n_gpus_per_node total_rollout_steps", what=_ASYNCHRONOUS),
    *_dormant("trainer", "use_v1 use_legacy_worker_impl v1.sync.* v1.colocate_async.* v1.separate_async.*"),
    *_usually("data", "gen_batch_size"),
    *_usually("ray_kwargs.ray_init", "*"),  # its environment variables can set PyTorch's allocator
    *_usually("skip", "*.enable", False),
    *_dormant("skip", "*"),
    # These add the reference pass, which is always counted.
    *_dormant("", f"algorithm.use_kl_in_reward {ACTOR}.use_kl_loss"),
]

_MODEL = [
    *_usually("", keys.REMOVE_PADDING, True, what="padded batches"),
    *_usually("", keys.CHECKPOINTING, True, what="training without checkpointing"),
    *_usually(MODEL_SECTION, "enable_activation_offload use_fused_kernels use_liger", False),
    *_usually(MODEL_SECTION, "tiled_mlp.enabled mtp.enable lora.merge", False),
    *_usually(MODEL_SECTION, "target_modules", "all-linear"),
    *_usually(MODEL_SECTION, "lora.rank", 0),
    *_usually(MODEL_SECTION, "model_type", "language_model"),
    *_usually(MODEL_SECTION, "exclude_modules target_parameters lora_adapter_path lora.adapter_path"),
    *_usually(MODEL_SECTION, "override_config.attn_implementation", "flash_attention_2"),
    *_usually(MODEL_SECTION, "override_config.attention_dropout override_config.*_pdrop", 0),
    *_usually(MODEL_SECTION, "local_path hf_config local_hf_config_path"),
    *_usually(MODEL_SECTION, "external_lib hf_config_path override_config.* gradient_checkpointing_kwargs.*"),
    *_dormant(MODEL_SECTION, "fused_kernel_options.* tiled_mlp.* mtp.* lora.*"),
]


def _fsdp_worker(section: str) -> list[Unmodelled]:
    """What the actor and the reference model have in common. Releases differ on which level holds some keys."""
    fsdp = f"{section}.fsdp_config"
    on_both_levels = [
        rule
        for level in (section, fsdp)
        for rule in (
            *_usually(level, "strategy", "fsdp", "fsdp2", what=_OTHER_TRAINER),
            *_usually(level, "ulysses_sequence_parallel_size", 1, what="sequence parallelism"),
            *_usually(level, "use_torch_compile", True),
            *_usually(level, "entropy_checkpointing entropy_from_logits_with_chunking pad_to_length qat.enable", False),
            *_usually(level, "router_replay.mode", "disabled"),
            *_dormant(level, "entropy_from_logits_chunk_size pad_to_length_bucket qat.* router_replay.*"),
        )
    ]
    return [
        *on_both_levels,
        *_usually(fsdp, "fsdp_size", -1, what="sharding over only some GPUs"),
        *_usually(fsdp, "reshard_after_forward", True, what="weights that stay gathered"),
        *_usually(fsdp, "dtype mixed_precision.param_dtype", "bfloat16", "bf16"),
        *_usually(fsdp, "mixed_precision.reduce_dtype mixed_precision.buffer_dtype", "float32", "fp32"),
        *_usually(fsdp, "offload_policy grad_offload forward_prefetch use_orig_params full_determinism", False),
        *_usually(fsdp, "use_no_sync_for_gradient_accumulation", False),
        *_usually(fsdp, "wrap_policy.min_num_params", 0),
        *_usually(fsdp, "*max_token_len_per_gpu *micro_batch_size_per_gpu use_dynamic_bsz"),
        *_usually(fsdp, "use_fused_kernels use_remove_padding"),
        *_usually(fsdp, "wrap_policy.* mixed_precision.*"),
        *_dormant(fsdp, "turbo_config.*"),
    ]


_ACTOR = [
    *_fsdp_worker(ACTOR),
    *_usually(ACTOR, "entropy_coeff calculate_entropy", 0, what="entropy in the update"),
    *_usually(ACTOR, "calculate_sum_pi_squared use_prefix_grouper use_fused_kernels", False),
    *_usually(ACTOR, "use_remove_padding", True, what="padded batches"),
    *_usually(ACTOR, "kl_loss_type", "low_var_kl", "kl", "abs", "mse", "k1", "k2", "k3", "k1+", "k2+", "k3+"),
    *_usually(ACTOR, "ppo_infer_micro_batch_size_per_gpu ppo_infer_max_token_len_per_gpu"),
    *_dormant(ACTOR, "sum_pi_squared_checkpointing ppo_mini_batch_size"),
    *_usually(ACTOR, "fsdp_config.forward_only", False),
    *_usually(ACTOR, "optim.optimizer", "adamw", "adam"),
    *_usually(ACTOR, "optim.optimizer_impl", "torch.optim"),
    *_usually(ACTOR, "optim.*"),
]

_REFERENCE = [
    *_fsdp_worker(REF),
    *_usually(REF, "model.*", what="a reference model of its own"),
    # FSDP keeps the reference model's weights on the CPU, whatever the next three say. From 0.7 this one decides that.
    *_usually(REF, "fsdp_config.forward_only", True),
    *_dormant(REF, "fsdp_config.param_offload fsdp_config.optimizer_offload fsdp_config.model_dtype"),
]

_ROLLOUT = [
    *_usually(ROLLOUT, "name", "vllm", what="an engine other than vLLM"),
    *_usually(ROLLOUT, "mode", "sync", "async"),
    *_usually(ROLLOUT, "dtype", "bfloat16", "bf16"),
    *_usually("", keys.LOAD_FORMAT, "safetensors", "auto", "dummy", "dummy_dtensor", "dummy_megatron"),
    *_usually(ROLLOUT, "pipeline_model_parallel_size", 1, what="pipeline parallelism"),
    *_usually(ROLLOUT, "data_parallel_size expert_parallel_size moe_tensor_parallel_size", 1),
    *_usually(ROLLOUT, "nnodes", 0, what="generation on GPUs of its own"),
    *_usually("", keys.BATCHED_TOKENS, 8192),
    *_usually(ROLLOUT, "enforce_eager", True, False),
    *_usually(ROLLOUT, "enable_sleep_mode enable_chunked_prefill enable_prefix_caching", True),
    *_usually(ROLLOUT, "ignore_eos", False, what="responses that all fill their cap"),
    *_usually(ROLLOUT, "multi_turn.enable", False, what="several turns"),
    *_usually(ROLLOUT, "agent.default_agent_loop", "single_turn_agent", what="several turns"),
    *_usually(ROLLOUT, "multi_stage_wake_up full_determinism enable_rollout_routing_replay use_fire_sampling", False),
    *_usually(ROLLOUT, "disaggregation.enabled mtp.enable qat.enable skip.enable skip_rollout", False),
    *_usually(ROLLOUT, "checkpoint_engine.backend", "naive"),
    *_usually(ROLLOUT, "checkpoint_engine.update_weights_bucket_megabytes update_weights_bucket_megabytes", 512, 2048),
    *_usually(ROLLOUT, "quantization quantization_config_file cudagraph_capture_sizes chat_scheduler limit_images"),
    *_usually(ROLLOUT, "standalone_gpu_memory_utilization checkpoint_manager_class custom.*"),
    *_dormant(ROLLOUT, "multi_turn.* disaggregation.* mtp.* qat.* skip.* layer_name_map.* sglang_engine_mode"),
    *_dormant(ROLLOUT, "engine_kwargs.sglang.* engine_kwargs.trtllm.*"),
    *_usually(ROLLOUT, "engine_kwargs.* checkpoint_engine.* agent.*"),
]

UNMODELLED = (*_OTHER_MODELS, *_TRAINER, *_MODEL, *_ACTOR, *_REFERENCE, *_ROLLOUT)
