"""Find a model's shapes: by its id, by the name in its path, or in its Hugging Face config.json. Always offline."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import PathLike, read_json_object, shown
from rlvrambench.suite.architectures import COLUMNS, LONGEST, Shape, bundled_models, complete
from rlvrambench.text import listing, printable, quote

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
_LAYOUTS = ("llama", "mistral", "granite", "qwen2", "qwen3", "phi3", "gemma2")  # whose parameters are counted exactly
_LARGEST_SHAPE = 10**7
_HUB_ID = re.compile(r"(?:[^/.~][^/]*/)?[^/]+")
_HUB_CACHE = re.compile(r"(?:^|/)models--([^/]+?)--([^/]+)(?:/snapshots(?:/[^/]+)?)?$")


@dataclass(frozen=True)
class Model:
    """A model that was found.

    Attributes:
        id: Its id in a table or, for a config.json, the name that it was asked for by.
        shape: A value for each of `architectures.COLUMNS`.
        max_position_embeddings: The longest sequence that it takes, if that is known.
        found_by: What was used: its `id`, the `name` that its path ends in, or its `config`.json.
        source: That, as a sentence for the user.
        caveats: Sentences on what the counts may miss.
    """

    id: str
    shape: Shape
    max_position_embeddings: int | None
    found_by: Literal["id", "name", "config"]
    source: str
    caveats: tuple[str, ...] = ()


def find_model(name: str, own: Mapping[str, Shape] | None = None) -> Model | None:
    """Find a model. A config.json in the folder `name` comes first, and then `by_name`.

    Args:
        name: An id, a local path or a path in the Hub's cache, as VERL's `model.path` takes.
        own: A suite's own architectures, which go before the bundled ones.

    Returns:
        The model, or None if it is unknown.

    Raises:
        RlvrambenchError: The folder's config.json is damaged, or is not that of a dense text decoder.
    """
    # Unlike Path's methods, these two do not raise for an unknown user, or a name that is too long or forbidden.
    config = Path(os.path.expanduser(name), "config.json")  # noqa: PTH111
    if name and os.path.isfile(config):  # noqa: PTH113
        return read_config(config, name)
    return by_name(name, own)


def by_name(name: str, own: Mapping[str, Shape] | None = None) -> Model | None:
    """Find a model in the tables, in any case of letters, without looking at the disk.

    Args:
        name: An id; or a path, whose last part or whose folder in the Hub's cache names the model.
        own: A suite's own architectures, which go before the bundled ones.

    Returns:
        The model, or None if no table has it or the name fits models of different shapes.
    """
    tables = {"the suite's architectures.csv": own or {}, "the bundled table": bundled_models()}
    for where, table in tables.items():
        for model_id in table:
            if _plain(model_id) == _plain(name):
                return _from_table(model_id, table, "id", f"The shapes of {printable(model_id)} are from {where}.")
    for table in tables.values():
        if named := _named_in_path(name, table):
            source = f"{quote(name, 200)} was taken to be {printable(named)}, by its name."
            return _from_table(named, table, "name", source)
    return None


def _plain(name: str) -> str:
    """A name without the apostrophe that keeps a spreadsheet from running '@org/model', in one case."""
    return name.removeprefix("'").casefold()


def _named_in_path(name: str, table: Mapping[str, Shape]) -> str | None:
    path = _plain(name).replace("\\", "/").removesuffix("/config.json").rstrip("/")
    if cached := _HUB_CACHE.search(path):
        path = "/".join(cached.groups())
    last = path.rpartition("/")[2].replace("___", ".")  # ModelScope's cache spells a point so
    with_owner, without_owner = [], []
    for model_id in filter(_HUB_ID.fullmatch, table):  # a suite may list a model under a path, such as .../actor
        owner, _, short = _plain(model_id).rpartition("/")
        if f"/{path}".endswith(f"/{owner}/{short}") or last in (f"{owner}--{short}", f"{owner}_{short}"):
            with_owner.append(model_id)
        elif last == short:
            without_owner.append(model_id)
    fitting = with_owner or without_owner
    return fitting[0] if fitting and all(table[other] == table[fitting[0]] for other in fitting) else None


def _from_table(model_id: str, table: Mapping[str, Shape], found_by: Literal["id", "name"], source: str) -> Model:
    row = table[model_id]
    longest = row.get(LONGEST) or bundled_models().get(model_id, {}).get(LONGEST)
    return Model(model_id, {name: row[name] for name in COLUMNS}, int(longest) if longest else None, found_by, source)


def read_config(path: PathLike, name: str | None = None) -> Model:
    """Read a model's shapes from its config.json.

    Args:
        path: The file, or the folder that holds it.
        name: What to call the model. By default, `path`.

    Returns:
        The model.

    Raises:
        RlvrambenchError: The file is missing or damaged, or is not that of a dense text decoder.
    """
    file = Path(path, "config.json") if Path(path).is_dir() else Path(path)
    config = read_json_object(file)
    family = str(config.get("model_type") or "").strip().lower()
    who = f"{shown(file)}: {quote(family) if family else 'this model'}"
    _require_dense_decoder(config, family, who)
    fields = _SHAPES | {key: column for key, column in _OPTIONAL.items() if config.get(key) is not None}
    if bad := [key for key in fields if not _is_size(config.get(key), _LARGEST_SHAPE)]:
        raise RlvrambenchError(f"{who} needs a positive whole number for {listing(bad)}")
    given = {column: config[key] for key, column in fields.items()} | {
        "tied_embeddings": config.get("tie_word_embeddings", family.startswith("gemma")),
        "qkv_bias": family == "qwen2" or config.get("attention_bias", False),
        "fused_projections": family == "phi3",
    }
    caveats = [] if family in _LAYOUTS else ["This kind of model's layers were counted as if they were Llama's."]
    if config.get("quantization_config"):
        caveats.append("The checkpoint is quantized, but its weights were counted in full.")
    return Model(
        id=name or os.fspath(path),
        shape=complete(given, family),
        max_position_embeddings=config[LONGEST] if _is_size(config.get(LONGEST), 2**31) else None,
        found_by="config",
        source=f"The model's shapes were read from {shown(file)}.",
        caveats=tuple(caveats),
    )


def _is_size(value: Any, largest: int) -> bool:
    return type(value) is int and 0 < value <= largest


def _require_dense_decoder(config: dict[str, Any], family: str, who: str) -> None:
    has_experts = any(_EXPERTS.fullmatch(key) and value not in (None, 0, 1) for key, value in config.items())
    if has_experts or "moe" in family:
        raise RlvrambenchError(f"{who} is a mixture of experts; only dense decoders can be estimated")
    if any(_OTHER_MODALITIES.fullmatch(key) and value is not None for key, value in config.items()):
        raise RlvrambenchError(f"{who} is multimodal; only dense text decoders can be estimated")
    classes = str(config.get("architectures") or "CausalLM")
    if config.get("is_encoder_decoder") or not re.search("CausalLM|LMHeadModel", classes):
        raise RlvrambenchError(f"{who} is not a decoder-only language model")
