import pytest

from rlvrambench.verl import keys
from rlvrambench.verl.keys import ACTOR, ROLLOUT, parse_value
from rlvrambench.verl.settings import columns_of, with_verl_defaults
from rlvrambench.verl.unmodelled import Bearing, classify, is_usual


@pytest.mark.parametrize(
    ("name", "bearing"),
    [
        (keys.SHARE, Bearing.MODELLED),
        (f"{ACTOR}.ppo_micro_batch_size", Bearing.MODELLED),
        ("critic.ppo_micro_batch_size_per_gpu", Bearing.UNMODELLED),
        ("critic.model.path", Bearing.UNMODELLED),
        ("reward_model.model.fsdp_config.param_offload", Bearing.UNMODELLED),
        ("actor_rollout_ref.ref.fsdp_config.param_offload", Bearing.UNMODELLED),
        (f"{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes", Bearing.UNMODELLED),
        (f"{ACTOR}.optim.lr", Bearing.HARMLESS),
        ("trainer.experiment_name", Bearing.HARMLESS),
        ("trainer.n_gpu_per_node", Bearing.UNKNOWN),
        (f"{ROLLOUT}.something_new", Bearing.UNKNOWN),
        ("Runtime", Bearing.UNKNOWN),
    ],
)
def test_each_key_has_a_class(name, bearing):
    assert classify(name) is bearing


def test_a_value_is_usual_however_it_is_spelt():
    assert all(is_usual(f"{ROLLOUT}.ignore_eos", value) for value in (False, "False", "false", 0, "0.0", None, ""))
    assert not any(is_usual(f"{ROLLOUT}.ignore_eos", value) for value in (True, "TRUE", 1, "maybe"))
    assert not is_usual(f"{ROLLOUT}.something_new", None)


def test_columns_follow_from_the_keys_that_are_given():
    given = {keys.GPUS: 4, keys.NODES: 2, keys.UPDATE.overall: 32, keys.LORA_RANK: 0, keys.UPDATE.tokens: 9000}
    expected = {"gpu_count": 8, "node_count": 2, "actor_micro_batch": 4, "lora_rank": 0, "adaptation": "full"}
    assert columns_of(given) == expected
    budgets = {"actor_max_tokens_per_gpu": 9000, "logprob_max_tokens_per_gpu": 9000}
    assert columns_of(given | {keys.UPDATE.dynamic: True}) == expected | budgets


def test_the_rollouts_own_length_counts():
    assert columns_of(with_verl_defaults({keys.ROLLOUT_RESPONSE: 4096}))["max_response_length"] == 4096
    assert columns_of(with_verl_defaults({keys.RESPONSE: 128}))["max_response_length"] == 128


def test_values_are_typed():
    assert parse_value(keys.MODEL_DTYPE, "BFloat16") == "bf16"
    assert parse_value(keys.OFFLOAD, "True") is True
    assert parse_value(keys.MODEL_LENGTH, "null") is None
    with pytest.raises(ValueError, match="whole number"):
        parse_value(keys.GPUS, "2.5")
