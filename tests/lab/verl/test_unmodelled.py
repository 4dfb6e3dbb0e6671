import pytest

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, ROLLOUT
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, is_usual


@pytest.mark.parametrize(
    ("name", "key_class"),
    [
        (keys.SHARE, KeyClass.MODELLED),
        (f"{ACTOR}.ppo_micro_batch_size", KeyClass.MODELLED),
        ("critic.ppo_micro_batch_size_per_gpu", KeyClass.UNMODELLED),
        ("critic.model.path", KeyClass.UNMODELLED),
        ("reward_model.model.fsdp_config.param_offload", KeyClass.UNMODELLED),
        ("actor_rollout_ref.ref.fsdp_config.param_offload", KeyClass.UNMODELLED),
        (f"{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes", KeyClass.UNMODELLED),
        (f"{ACTOR}.optim.lr", KeyClass.HARMLESS),
        ("trainer.experiment_name", KeyClass.HARMLESS),
        ("critic.optim.lr", KeyClass.HARMLESS),
        ("ray_kwargs.ray_init.runtime_env.env_vars.WANDB_API_KEY", KeyClass.HARMLESS),
        ("ray_kwargs.ray_init.runtime_env.env_vars.VLLM_MAX_TOKENS_PER_EXPERT", KeyClass.UNMODELLED),
        ("trainer.n_gpu_per_node", KeyClass.UNKNOWN),
        (f"{ROLLOUT}.something_new", KeyClass.UNKNOWN),
        ("Runtime", KeyClass.UNKNOWN),
    ],
)
def test_each_key_has_a_class(name, key_class):
    assert classify(name) is key_class


def test_a_value_is_usual_however_it_is_spelt():
    assert all(is_usual(f"{ROLLOUT}.ignore_eos", value) for value in (False, "False", "false", 0, "0.0", None, ""))
    assert not any(is_usual(f"{ROLLOUT}.ignore_eos", value) for value in (True, "TRUE", 1, "maybe"))
    assert not is_usual(f"{ROLLOUT}.something_new", None)
