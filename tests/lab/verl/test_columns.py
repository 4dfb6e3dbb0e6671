import pandas as pd
import pytest

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import assumed_values, columns_of, keys_not_in_columns, launch_columns, launch_values
from rlvrambench.lab.verl.keys import OLD_LOG_PROB, REF_LOG_PROB, UPDATE
from rlvrambench.lab.verl.launch import launch_of
from rlvrambench.suite.columns import with_defaults


def whole(config, max_position_embeddings=32768):
    return launch_columns(launch_values(launch_of(config), max_position_embeddings))


def test_columns_follow_from_the_keys_that_are_given():
    given = {keys.GPUS: 4, keys.NODES: 2, UPDATE.overall: 32, keys.LORA_RANK: 0, UPDATE.tokens: 9000}
    expected = {"gpu_count": 8, "node_count": 2, "lora_rank": 0}
    assert columns_of(given) == expected | {"actor_micro_batch": 4}
    budgets = {"actor_max_tokens_per_gpu": 9000, "logprob_max_tokens_per_gpu": 9000}
    assert columns_of(given | {UPDATE.dynamic: True}) == expected | budgets


def test_a_tables_own_counts_stand_in_for_keys():
    assert columns_of({UPDATE.overall: 32}) == {}
    assert columns_of({UPDATE.overall: 32}, gpu_count=8) == {"actor_micro_batch": 4}
    assert columns_of({keys.GPUS: 4}, node_count=2) == {"gpu_count": 8, "node_count": 2}


@pytest.mark.parametrize(
    ("given", "hidden"),
    [
        ({keys.RESPONSE: 512, keys.ROLLOUT_RESPONSE: 512, UPDATE.per_gpu: 4}, []),
        ({keys.RESPONSE: 512, keys.ROLLOUT_RESPONSE: 1024}, [keys.RESPONSE]),
        ({UPDATE.overall: 32}, [UPDATE.overall]),
        ({UPDATE.tokens: 9000}, [UPDATE.tokens]),
        ({UPDATE.tokens: 9000, UPDATE.dynamic: False}, []),
        ({UPDATE.dynamic: True, REF_LOG_PROB.dynamic: False}, [REF_LOG_PROB.dynamic]),
    ],
)
def test_the_keys_that_no_column_shows(given, hidden):
    assert keys_not_in_columns(given, columns_of(given)) == {name: given[name] for name in hidden}


@pytest.mark.parametrize(
    ("estimator", "critic", "is_ppo"),
    [("gae", None, True), ("grpo", True, True), ("gae", False, False), ("grpo", None, False), ("rloo", None, False)],
)
def test_ppo_is_a_run_with_a_critic(estimator, critic, is_ppo):
    algorithm = whole({keys.ALGORITHM: estimator, keys.CRITIC: critic})["algorithm"]
    assert (algorithm.lower() in ("ppo", "gae")) == is_ppo


def test_the_rollouts_own_length_counts():
    assert whole({keys.ROLLOUT_RESPONSE: 4096})["max_response_length"] == 4096
    assert whole({keys.RESPONSE: 128})["max_response_length"] == 128


def test_an_unset_max_model_len_is_the_longest_that_the_model_takes():
    assert whole({})["max_model_len"] == 32768
    assert whole({}, None)["max_model_len"] == 1024
    assert whole({keys.MAX_POSITIONS: 131072})["max_model_len"] == 131072
    assert whole({keys.MAX_POSITIONS: 131072, keys.MODEL_LENGTH: 2048})["max_model_len"] == 2048


def test_a_budget_covers_the_other_log_prob_pass():
    mixed = {UPDATE.dynamic: True, REF_LOG_PROB.dynamic: False, REF_LOG_PROB.per_gpu: 64}
    assert whole(mixed)["logprob_max_tokens_per_gpu"] == 64 * 1024
    assert whole(mixed | {REF_LOG_PROB.per_gpu: 2})["logprob_max_tokens_per_gpu"] == 16384
    assert "logprob_max_tokens_per_gpu" not in whole(mixed | {OLD_LOG_PROB.dynamic: False})


@pytest.mark.parametrize("batching", [{UPDATE.dynamic: True, UPDATE.tokens: 9000}, {UPDATE.overall: 32}])
def test_a_launch_and_a_table_of_its_keys_give_the_same_columns(batching):
    given = batching | {keys.GPUS: 4, keys.LORA_RANK: 32, keys.ALGORITHM: "rloo", keys.PROMPT: 300, keys.RESPONSE: 900}
    given |= {keys.TRAIN_BATCH: 256, keys.MODEL_LENGTH: 2048, keys.STEPS: 5, keys.TENSOR_PARALLEL: 2}
    (imported,) = with_defaults(pd.DataFrame([columns_of(given)])).to_dict("records")
    advised = whole(given)
    shared = imported.keys() & advised.keys()
    assert {"actor_micro_batch", "ref_logprob_micro_batch", "adaptation", "algorithm"} <= shared
    assert {name: imported[name] for name in shared} == {name: advised[name] for name in shared}


def test_only_what_was_not_given_is_assumed():
    launch = launch_of({keys.GPUS: 4, UPDATE.overall: 16})
    assumed = assumed_values(launch, launch_values(launch))
    assert (assumed[keys.STEPS], assumed[OLD_LOG_PROB.per_gpu], assumed[keys.SHARE]) == (100, 4, 0.5)
    assert not {keys.GPUS, UPDATE.per_gpu, UPDATE.tokens} & assumed.keys()
