"""Find a model's shapes: in the table, or in its Hugging Face config.json. Always offline."""

import os
import re
from pathlib import Path
from typing import Any

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike, read_json_object, shown
from rlvrambench.suite.architectures import complete
from rlvrambench.text import did_you_mean, listing, quote
from rlvrambench.verl.old_keys import MODEL

_SHAPES = {
    "hidden_size": "hidden_size",
    "num_hidden_layers": "layers",
    "num_attention_heads": "attention_heads",
    "intermediate_size": "intermediate_size",
    "vocab_size": "vocab_size",
}
_OPTIONAL = {"num_key_value_heads": "kv_heads", "head_dim": "head_dim"}
_EXPERTS = re.compile(r"(num|n)_(local_|routed_)?experts|moe_num_experts")
_OTHER_MODALITIES = re.compile(r"(vision|audio|text|thinker)_config|visual|audio_processor|mm_vision_tower")
_LAYOUTS = ("llama", "mistral", "granite", "qwen2", "qwen3", "phi3")  # whose parameters are counted exactly


def read_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The architecture in a config.json or a model folder, and caveats about it."""
    path = path / "config.json" if path.is_dir() else path
    config = read_json_object(path)
    family = str(config.get("model_type") or "").strip().lower()
    who = f"{shown(path)}: {quote(family) if family else 'this model'}"
    classes = str(config.get("architectures") or "CausalLM")
    if any(_EXPERTS.fullmatch(key) and value not in (None, 0, 1) for key, value in config.items()) or "moe" in family:
        raise RlvrambenchError(f"{who} is a mixture of experts; only dense decoders can be estimated")
    if any(_OTHER_MODALITIES.fullmatch(key) and value is not None for key, value in config.items()):
        raise RlvrambenchError(f"{who} is multimodal; only dense text decoders can be estimated")
    if config.get("is_encoder_decoder") or not re.search("CausalLM|LMHeadModel", classes):
        raise RlvrambenchError(f"{who} is not a decoder-only language model")
    fields = _SHAPES | {key: name for key, name in _OPTIONAL.items() if config.get(key) is not None}
    if bad := [key for key in fields if type(config.get(key)) is not int or not 0 < config[key] <= 10**7]:
        raise RlvrambenchError(f"{who} needs a positive whole number for {listing(bad)}")
    shape = {name: config[key] for key, name in fields.items()} | {
        "tied_embeddings": config.get("tie_word_embeddings", family.startswith("gemma")),
        "qkv_bias": family == "qwen2" or config.get("attention_bias", False),
        "fused_projections": family == "phi3",
    }
    caveats = [] if family in _LAYOUTS else ["This kind of model's layers were counted as if they were Llama's."]
    if config.get("quantization_config"):
        caveats.append("The checkpoint is quantized, but its weights were counted in full.")
    return complete(shape, family), caveats


def find_model(
    name: str | None, config: PathLike | None, known: dict[str, dict[str, Any]]
) -> tuple[str, dict[str, Any], list[str]]:
    """The model's name, its architecture and caveats."""
    if config is not None:
        return name or os.fspath(config), *read_config(Path(config))
    if not name:
        raise RlvrambenchError(f"name the model: pass {MODEL}=..., or --model-config")
    folder = Path(os.path.expanduser(name))  # noqa: PTH111 (the Path method raises for an unknown user)
    if (folder / "config.json").is_file():
        return name, *read_config(folder)
    for model, shape in known.items():
        if name.casefold() == model.casefold():
            return model, shape, []
    for model, shape in known.items():
        if folder.name.casefold() == model.rpartition("/")[2].casefold():
            return model, shape, [f"{quote(name)} was taken to be {model}, by its name."]
    raise RlvrambenchError(
        f"the model {quote(name)} is not in the table, and is no folder with a config.json. "
        f"Pass its config.json with --model-config. The table has {listing(known)}{did_you_mean(name, known, 0.8)}"
    )
