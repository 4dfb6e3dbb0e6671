import pytest

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import ACTOR, MODEL_SECTION, ROLLOUT
from rlvrambench.lab.verl.unmodelled import KeyClass, classify, is_usual, may_keep_text, unusual_keys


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


def test_the_keys_that_differ_from_the_measured_recipe():
    unusual = {f"{MODEL_SECTION}.use_liger": "True", f"{ROLLOUT}.name": "SGLang", f"{ACTOR}.use_torch_compile": None}
    others = {keys.SHARE: 0.9, keys.BATCHED_TOKENS: 4096, f"{ACTOR}.strategy": "fsdp2", "data.seed": 1, "new.key": 1}
    assert unusual_keys(unusual | others) == dict(zip(unusual, (True, "sglang", None), strict=True))


def test_text_may_be_kept_only_under_a_key_that_is_listed_by_name():
    assert all(map(may_keep_text, (keys.MODEL, f"{ROLLOUT}.name", f"{ACTOR}.strategy")))
    secrets = ("critic.api_key", "ray_kwargs.ray_init.runtime_env.env_vars.HF_TOKEN", "trainer.wandb_proxy", "mine")
    assert not any(map(may_keep_text, secrets))
