"""The keys of VERL 0.4 to 0.9.1 that are known not to bear on GPU memory.

They name files, logs and schedules, or weigh the loss. A `*` stands for any text, dots included. The sections that
hold modelled keys are listed leaf by leaf, so that a misspelt or new key there is never taken to be harmless.
"""

from rlvrambench.verl.keys import ACTOR, MODEL_SECTION, REF, ROLLOUT, in_section

_LEAVES = {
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
    REF: "rollout_n load_weight optim.* fsdp_config.seed",
    ROLLOUT: """
        temperature top_k top_p repetition_penalty do_sample seed val_kwargs.* calculate_log_probs logprobs_mode
        disable_log_stats skip_tokenizer_init scheduling_policy over_sample_rate n_gpus_per_node trace.* prometheus.*
        server.* agent.num_workers skip_dump_dir moe_load_balance_metrics_interval router_config_path
        engine_kwargs.vllm.swap_space engine_kwargs.vllm.disable_mm_preprocessor_cache
    """,
}


HARMLESS = tuple(name for section, leaves in _LEAVES.items() for name in in_section(section, leaves))
