"""What may leave a lab. Records, imports and withheld copies all pass their text through `shareable`."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from rlvrambench.lab.verl.config import leaves
from rlvrambench.lab.verl.keys import TYPED_KEYS
from rlvrambench.lab.verl.releases import default_texts
from rlvrambench.lab.verl.unmodelled import USUAL_WORDS, KeyClass, classify, plain_value, variable_of
from rlvrambench.suite.models import HUB_CACHE_FOLDER

WITHHELD = "<withheld>"

# The choices that VERL, vLLM and PyTorch offer. Such a word is no secret, whichever key has it.
_KNOWN_WORDS = USUAL_WORDS | set(
    """
    gae grpo rloo remax opo gpg gdpo grpo_passk grpo_vectorized rloo_vectorized reinforce_plus_plus
    reinforce_plus_plus_baseline optimal_token_baseline tir_optimal_token_baseline
    vllm sglang sglang_async trtllm hf megatron veomni torchtitan mindspeed automodel npu cpu enable disable
    colocate_async separate_async tool_agent value_model hermes nccl nixl mooncake dummy_hf dtensor pt
    fp16 float16 half float fp8 fp8_e4m3 fp8_e5m2 int8 int4 awq gptq bitsandbytes torchao torch triton
    eager sdpa flash_attention_3 flex_attention flashinfer fa3 flash_attn xformers
    none piecewise full full_decode_only full_and_piecewise
    sgd adafactor adamw8bit _adamw muon torchao.optim bitsandbytes.optim
    q_proj k_proj v_proj o_proj qkv_proj gate_proj up_proj down_proj gate_up_proj lm_head embed_tokens
    """.split()  # noqa: SIM905
)
_MEMORY_VARIABLES = re.compile(
    r"PYTORCH_\w*(ALLOC_CONF|MEMORY_CACHING)|VLLM_(USE_V1|ATTENTION_BACKEND|ALLREDUCE_USE_SYMM_MEM)"
    r"|NCCL_(CUMEM_ENABLE|NVLS_ENABLE|BUFFSIZE|P2P_DISABLE)|TORCH_NCCL_AVOID_RECORD_STREAMS"
    r"|CUDA_(MODULE_LOADING|DEVICE_MAX_CONNECTIONS)|HSA_NO_SCRATCH_RECLAIM"
)
_MODEL_PATH_KEY = re.compile(r"\.(model\.path|model_path|\w*adapter_path|\w*hf_config_path|local_path)$")
_HUB_ID = re.compile(r"[^\W_][\w.-]*/[\w.-]+")
_INTERPOLATION = re.compile(r"\$\{.*\}", re.DOTALL)  # one that was not resolved may hold a secret as its default


def shareable(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's dotted keys, without any text that might be private.

    Text under a harmless key is left out. Under any other, it reads WITHHELD, so that the run passes for no usual one.
    """
    shared = {}
    for key, value in leaves(dict(config)):
        key_class, variable = classify(key), variable_of(key)
        if key_class is KeyClass.HARMLESS:
            if not variable and _is_number(value):
                shared[key] = value
        elif variable:
            is_known = _MEMORY_VARIABLES.fullmatch(variable) and (_is_number(value) or _is_plain_text(value))
            shared[key] = value if is_known or value is None else WITHHELD
        elif _is_public(plain_value(value) if key in TYPED_KEYS else value) or (key, str(value)) in default_texts():
            shared[key] = value
        elif isinstance(value, str) and key_class is not KeyClass.UNKNOWN and _MODEL_PATH_KEY.search(key):
            shared[key] = model_name(value)
        else:
            shared[key] = WITHHELD
    return shared


def _is_number(value: Any) -> bool:
    """A switch and null count as numbers."""
    return value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _is_plain_text(value: Any) -> bool:
    return isinstance(value, str) and "${" not in value


def _is_public(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_public, value))
    if not isinstance(value, str):
        return _is_number(value)
    if value.startswith("["):  # a list, as a table's cell has it
        words = re.findall(r"""[^\s,'"\[\]]+""", value.lower())
        return all(word in _KNOWN_WORDS or word.isdecimal() for word in words)
    return isinstance(plain_value(value), bool | None) or value.lower() in _KNOWN_WORDS


def model_name(path: str) -> str:
    """A hub's id as it is, and of any other path or URL only the last part."""
    if _HUB_ID.fullmatch(path) and not os.path.exists(path):  # noqa: PTH110 (Path's raises for a long name)
        return path
    place, *query = re.split(r"[?#]" if "://" in path else r"\?", _INTERPOLATION.sub(WITHHELD, path).replace("\\", "/"))
    if "@" in "".join(query):  # so that mark may be in a password
        return WITHHELD
    place = place.rpartition("@")[2] if ":" in place.rpartition("@")[0] else place  # without a login
    place = place.removesuffix("/config.json").rstrip("/")
    if cached := HUB_CACHE_FOLDER.search(place):
        return "/".join(cached.groups())
    last = place.rpartition("/")[2]
    return WITHHELD if WITHHELD in last or not last else last
