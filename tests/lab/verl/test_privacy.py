"""What may leave a lab."""

import pytest
from helpers import write

from rlvrambench.lab.verl.keys import ACTOR, ALGORITHM, MODEL, MODEL_SECTION, ROLLOUT
from rlvrambench.lab.verl.privacy import WITHHELD, shareable

VARIABLES = "ray_kwargs.ray_init.runtime_env.env_vars"


@pytest.mark.parametrize(
    ("key", "value", "shared"),
    [
        (MODEL, "Qwen/Qwen2.5-3B", "Qwen/Qwen2.5-3B"),
        (MODEL, "/home/alice/models/Qwen2.5-3B/", "Qwen2.5-3B"),
        (MODEL, "~alice/net", "net"),
        (MODEL, "alice/net", "net"),  # it is a folder here
        (MODEL, r"C:\Users\alice\net", "net"),
        (MODEL, "/home/alice/hub/models--Qwen--Qwen2.5-3B/snapshots/aa8e7253", "Qwen/Qwen2.5-3B"),
        (MODEL, "${oc.env:HOME,hunter2}/Qwen2.5-3B", "Qwen2.5-3B"),
        (MODEL, "/models/${oc.env:NAME,hunter2}", WITHHELD),
        (MODEL, "s3://id:pass/word@bucket/model", "model"),
        (MODEL, "s3://id:pass/word@bucket", "bucket"),
        (MODEL, "https://hunter2@host", "host"),
        (MODEL, "s3://id:pass?word@bucket/model", WITHHELD),
        (MODEL, "https://host/model?key=hunter2/more", "model"),
        (MODEL, "https://host/model#hunter2/more", "model"),
        (f"{MODEL_SECTION}.lora_adapter_path", "/home/alice/adapter", "adapter"),
        (f"{MODEL_SECTION}.hf_config_path", "/home/alice/config", "config"),
        ("critic.model.path", "/home/alice/value", "value"),
        (f"{MODEL_SECTION}.external_lib", "alice.patches", WITHHELD),
        ("critic.model.external_lib", "alice.patches", WITHHELD),
        (f"{ROLLOUT}.name", "sglang", "sglang"),
        (f"{ROLLOUT}.name", "hunter2", WITHHELD),
        (ALGORITHM, "alices_estimator", WITHHELD),
        (f"{ACTOR}.qat.mode", "w4a16", "w4a16"),
        (f"{ROLLOUT}.cudagraph_capture_sizes", [8, 16], [8, 16]),
        (f"{MODEL_SECTION}.target_modules", ["q_proj", "v_proj"], ["q_proj", "v_proj"]),
        (f"{MODEL_SECTION}.target_modules", "['q_proj', 'hunter2']", WITHHELD),
        (f"{ROLLOUT}.engine_kwargs.vllm.hf_token", "hunter2", WITHHELD),
        (f"{VARIABLES}.PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", "expandable_segments:True"),
        (f"{VARIABLES}.WANDB_API_KEY", "hunter2", "left out"),
        (f"{VARIABLES}.our_service_token", 1234, "left out"),
        (f"{VARIABLES}.PIN", 1234, WITHHELD),
        ("mine.keys", [1, {"a": "hunter2"}], WITHHELD),
        ("mine.model_path", "/home/hunter2", WITHHELD),
        ("mine.limit", float("inf"), WITHHELD),
        ("mine.size", 3, 3),
        ("trainer.total_epochs", 15, 15),
        ("trainer.experiment_name", "hunter2", "left out"),
    ],
)
def test_what_is_kept(key, value, shared):
    write("alice/net/weights", "")
    once = shareable({key: value})
    assert once.get(key, "left out") == shared
    assert shareable(once) == once
