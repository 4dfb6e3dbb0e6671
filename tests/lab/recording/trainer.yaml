# The shape of VERL's config, with the recipe of the measured runs.
actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-3B-Instruct
    lora_rank: 64
    use_liger: false
    use_remove_padding: true
  actor:
    _target_: verl.workers.config.FSDPActorConfig
    strategy: fsdp
    ppo_mini_batch_size: 32
    ppo_micro_batch_size_per_gpu: 8
    use_dynamic_bsz: false
    use_kl_loss: true
    optim:
      lr: 1e-6
    fsdp_config:
      param_offload: false
      optimizer_offload: false
  ref:
    log_prob_micro_batch_size_per_gpu: 8
    log_prob_use_dynamic_bsz: ${oc.select:actor_rollout_ref.actor.use_dynamic_bsz,false}
  rollout:
    name: vllm
    n: 4
    gpu_memory_utilization: 0.5
    tensor_model_parallel_size: 1
    load_format: safetensors
    layered_summon: true
    max_model_len: 1024
    max_num_seqs: 256
    prompt_length: ${data.max_prompt_length}
    response_length: ${oc.select:data.max_response_length,512}
    log_prob_micro_batch_size_per_gpu: 8
algorithm:
  adv_estimator: grpo
data:
  train_files: ~/data/gsm8k/train.parquet
  train_batch_size: 32
  max_prompt_length: 512
  max_response_length: 512
trainer:
  project_name: verl_examples
  default_local_dir: checkpoints/${trainer.project_name}
  logger: [console]
  nnodes: 1
  n_gpus_per_node: 2
  total_training_steps: 2
