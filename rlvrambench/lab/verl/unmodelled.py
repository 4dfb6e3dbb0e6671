"""The other keys of VERL 0.4 to 0.9.1: those that bear on GPU memory but are in no estimate, and the harmless ones.

A key that bears on memory has its *usual* values: those of the measured runs, and the defaults of other releases that
ask no more memory. At a usual value it changes nothing, which is how a whole config file can be approved. In the
tables a `*` stands for any text, dots included, and the first pattern that matches a key is the one that counts.
"""

import fnmatch
import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import Enum
from functools import cache, lru_cache
from typing import Any

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, KEYS, MODEL_SECTION, REF, ROLLOUT, in_section
from rlvrambench.text import squash


@dataclass(frozen=True)
class Unmodelled:
    """One key, or a pattern of them."""

    pattern: str
    usual: tuple[Any, ...] | None  # with text in lower case; None if any value will do. Blank is always usual
    what: str = ""  # what another value brings in, to complete 'Never measured: ...'; empty if the key says it all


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
    # These add the reference pass, which the estimate always counts.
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

_UNMODELLED = (*_OTHER_MODELS, *_TRAINER, *_MODEL, *_ACTOR, *_REFERENCE, *_ROLLOUT)
_LISTED_KEYS = (*KEYS, *(rule.pattern for rule in _UNMODELLED if "*" not in rule.pattern))
USUAL_WORDS = frozenset(value for rule in _UNMODELLED for value in rule.usual or () if isinstance(value, str))


# These name files, logs and schedules, or weigh the loss. The sections that hold modelled keys are listed leaf by leaf,
# so that a misspelt or new key there is never taken to be harmless.
_HARMLESS_BY_SECTION = {
    "": """
        hydra.run.* hydra.sweep.* hydra.output_subdir hydra.verbose hydra.mode hydra.searchpath hydra.job.chdir
        hydra.job.name hydra.job_logging.* hydra.hydra_logging.* hydra/job_logging hydra/hydra_logging
        _target_ *._target_ ray_init.* ray_kwargs.ray_init.num_cpus ray_kwargs.timeline_json_file
        ray_kwargs.ray_init.address ray_kwargs.ray_init.include_dashboard ray_kwargs.ray_init._temp_dir
        ray_kwargs.ray_init.object_store_memory ray_kwargs.ray_init.runtime_env.py_executable
        custom_reward_function.* reward_manager.* sandbox_fusion.* transfer_queue.* global_profiler.*
        *.profiler.* *.profile.* actor_rollout_ref.nccl_timeout
    """,
    "data": """
        train_files val_files train_max_samples val_max_samples val_batch_size tokenizer use_shm trust_remote_code
        prompt_key reward_fn_key image_key video_key audio_key image_patch_size mm_processor_kwargs.*
        return_raw_input_ids return_raw_chat return_full_prompt return_multi_modal_inputs shuffle validation_shuffle
        seed dataloader_num_workers filter_overlong_prompts filter_overlong_prompts_workers truncation custom_cls.*
        datagen.* sampler.* apply_chat_template_kwargs.* tool_config_path function_tool_path continuous_token.*
    """,
    "trainer": """
        project_name experiment_name logger log_val_generations rollout_data_dir validation_data_dir total_epochs
        balance_batch save_freq test_freq val_before_train val_only critic_warmup resume_mode resume_from_path
        default_hdfs_dir default_local_dir del_local_ckpt_after_load max_actor_ckpt_to_keep max_critic_ckpt_to_keep
        esi_redundant_time ray_wait_register_center_timeout checkpoint_callback_class wandb_proxy profile_steps
        controller_nsight_options.* worker_nsight_options.* npu_profile.* v1.sampler.*
    """,
    "algorithm": """
        gamma lam norm_adv_by_std_in_grpo kl_penalty kl_ctrl.* use_pf_ppo pf_ppo.* filter_groups.*
        rollout_correction.* rollout_is rollout_is_* gdpo_reward_keys gdpo_reward_weights
    """,
    "reward": "custom_reward_function.* num_workers reward_manager.* sandbox_fusion.* reward_kwargs.*",
    "reward_model": """
        reward_manager reward_kwargs.* overlong_buffer.* sandbox_fusion.* launch_reward_fn_async num_workers
        use_reward_loop reward_loop_*
    """,
    MODEL_SECTION: "custom_chat_template tokenizer_path trust_remote_code use_shm lora_alpha",
    ACTOR: """
        ppo_epochs shuffle data_loader_seed rollout_n grad_clip clip_ratio clip_ratio_low
        clip_ratio_high clip_ratio_c tau_pos tau_neg kl_loss_coef loss_agg_mode loss_scale_factor policy_loss.*
        checkpoint.* use_rollout_log_probs freeze_vision_tower load_weight fsdp_config.seed
    """,
    f"{ACTOR}.optim": """
        lr lr_* min_lr min_lr_* warmup_style decay_type num_cycles use_checkpoint_opt_param_scheduler
        total_training_steps zero_indexed_step weight_decay weight_decay_incr_style betas eps clip_grad grad_clip
    """,
    "critic": "cliprange_value fsdp.seed",  # beside those that are like the actor's
    REF: "rollout_n load_weight optim.* fsdp_config.seed",
    ROLLOUT: """
        temperature top_k top_p repetition_penalty do_sample seed val_kwargs.* calculate_log_probs logprobs_mode
        disable_log_stats skip_tokenizer_init scheduling_policy over_sample_rate n_gpus_per_node trace.* prometheus.*
        server.* agent.num_workers skip_dump_dir moe_load_balance_metrics_interval router_config_path
        engine_kwargs.vllm.swap_space engine_kwargs.vllm.disable_mm_preprocessor_cache
    """,
}
_HARMLESS = tuple(name for section, leaves in _HARMLESS_BY_SECTION.items() for name in in_section(section, leaves))

# Environment variables that hold a credential, a place or a setting of a tracker or a log.
_HARMLESS_VARIABLE = re.compile(
    r"(WANDB|MLFLOW|SWANLAB|COMET|NEPTUNE|CLEARML|TENSORBOARD|HF|HUGGINGFACE|HUGGING_FACE|AWS|AZURE|OPENAI|GIT)_.*"
    r"|(.*_)?(KEY|APIKEY|TOKEN|SECRETS?|PASS|PASSWD|PASSWORD|CREDENTIALS?|AUTH|PROXY|URL|URI|DIR|HOME|USER|USERNAME)(_ID)?"
    r"|.*LOG(GING)?_LEVEL|PATH|PYTHONUNBUFFERED|TOKENIZERS_PARALLELISM|NCCL_DEBUG|RAY_DEDUP_LOGS|HYDRA_FULL_ERROR"
)

_WORDS = {"true": True, "false": False, **dict.fromkeys(("", "null", "none", "nan", "[]", "{}", "???"))}


class KeyClass(Enum):
    """What is known of a key's effect on memory."""

    MODELLED = "modelled"
    UNMODELLED = "bears on memory, but is not modelled"
    HARMLESS = "known not to bear on memory"
    UNKNOWN = "unknown"


@cache
def _matcher(*patterns: str) -> re.Pattern[str]:
    """A section's pattern also matches the section itself, which is a key when it is empty or null."""
    with_sections = {*patterns, *(pattern.removesuffix(".*") for pattern in patterns)}
    return re.compile("|".join(fnmatch.translate(pattern) for pattern in sorted(with_sections)))


@lru_cache(maxsize=4096)
def classify(name: str) -> KeyClass:
    """The class of a whole dotted key. No part of one is enough, so the critic's never pass for the actor's."""
    if name in KEYS:
        return KeyClass.MODELLED
    like_actors = name.replace("critic.model.", f"{MODEL_SECTION}.", 1).replace("critic.", f"{ACTOR}.", 1)
    if any(map(_matcher(*_HARMLESS).match, {name, like_actors})) or _HARMLESS_VARIABLE.fullmatch(variable_of(name)):
        return KeyClass.HARMLESS
    return KeyClass.UNKNOWN if rule_for(name) is None else KeyClass.UNMODELLED


def variable_of(name: str) -> str:
    """The environment variable that a key sets, in upper case; empty for any other key."""
    return name.partition("env_vars.")[2].upper()


@lru_cache(maxsize=4096)
def rule_for(name: str) -> Unmodelled | None:
    """The first entry in the table of unmodelled keys that matches this one, if any does."""
    return next((rule for rule in _UNMODELLED if _matches(name, rule.pattern)), None)


def _matches(name: str, pattern: str) -> bool:
    return bool(_matcher(pattern).match(name)) if "*" in pattern else name == pattern


def plain_value(value: Any) -> Any:
    """A value, typed or as text, in one spelling: None for null or empty, a bool, a float, or text in lower case."""
    text = str(value).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    try:
        return float(text)
    except ValueError:
        return text


def is_usual(name: str, value: Any) -> bool:
    """Whether an unmodelled key, at this value, leaves memory as it was in the measured runs. Blank is usual."""
    rule = rule_for(name)
    if rule is None or rule.usual is None:
        return rule is not None
    if value is None and any(usual is True for usual in rule.usual):
        value = False  # VERL reads a null switch as off
    return plain_value(value) in (None, *rule.usual)


_FIRST_KEY_OF_COLUMN = {key.column: name for name, key in reversed(keys.KEYS.items())} | {"adaptation": keys.LORA_RANK}


def near_miss(name: str) -> str | None:
    """The key that bears on memory and that an unknown name may stand for: misspelt, misplaced, or as our column."""
    if name.lower() in _FIRST_KEY_OF_COLUMN:
        return _FIRST_KEY_OF_COLUMN[name.lower()]
    name = name[:200]
    alike = [key for key in _LISTED_KEYS if _is_alike(name, key)]
    return max(alike, key=lambda key: _likeness(name, key), default=None)


def _is_alike(name: str, key: str) -> bool:
    section, _, leaf = name.rpartition(".")
    key_section, _, key_leaf = key.rpartition(".")
    leaf_likeness = _likeness(leaf, key_leaf)
    beside = section == key_section

    lacks_its_section = key.endswith(f".{name}")
    misplaced = leaf_likeness >= 0.9 and len(squash(key_leaf)) > 7
    misspelt = leaf_likeness >= 0.75 and (beside or _likeness(name, key) >= 0.88)
    cut_short = beside and len(squash(leaf)) > 4 and squash(key_leaf).startswith(squash(leaf))
    return lacks_its_section or misplaced or misspelt or cut_short


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, squash(one), squash(other)).ratio()
