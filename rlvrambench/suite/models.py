"""Models' shapes and parameter counts, found by id, by path or in a config.json. Always offline."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import DATA, PathLike, read_json_object, shown
from rlvrambench.files.table import check_key
from rlvrambench.files.values import Kind, require_filled
from rlvrambench.suite.columns import Schema, typed_frame
from rlvrambench.suite.folder import SuiteFolder, raise_problems
from rlvrambench.text import did_you_mean, listing, printable, quote

LORA_RANK = 64

SHAPES = ("hidden_size", "layers", "attention_heads", "intermediate_size", "vocab_size")
COUNTS = (
    "parameters",
    "lora_r64_parameters",
    "largest_layer_parameters",
    "largest_tensor_parameters",
    "non_layer_parameters",
)
SWITCHES = ("tied_embeddings", "qkv_bias", "fused_projections")
COLUMNS: Schema = {
    **dict.fromkeys((*SHAPES, "kv_heads", "head_dim", *COUNTS), Kind.SIZE),
    **dict.fromkeys(SWITCHES, Kind.SWITCH),
}
LONGEST = "max_position_embeddings"  # the longest sequence that a model takes; no task has it
_FAMILY = "model_type"  # likewise

Shape = dict[str, Any]


def complete(given: Mapping[str, Any], model_type: str = "") -> Shape:
    """A value for each of COLUMNS, from SHAPES and any others. A count that is given is kept."""
    hidden, layers, heads, inner, vocab = (int(given[name]) for name in SHAPES)
    kv_heads, head_dim = int(given.get("kv_heads", heads)), int(given.get("head_dim", hidden // heads))
    tied, bias, fused = (bool(given.get(name, False)) for name in SWITCHES)
    query_width, key_width = heads * head_dim, kv_heads * head_dim

    attention = 2 * hidden * (query_width + key_width)
    biases = query_width + 2 * key_width if bias else 0
    feed_forward = 3 * hidden * inner
    norms = 2 * hidden + {"qwen3": 2 * head_dim, "gemma2": 2 * hidden}.get(model_type, 0)
    layer = attention + biases + feed_forward + norms
    embeddings = vocab * hidden * (1 if tied else 2)
    outside_layers = embeddings + hidden  # with the last norm

    # An adapter has rank x (inputs + outputs) parameters, and one side of every projection is `hidden` wide.
    projections = 4 if fused else 7
    adapted_widths = projections * hidden + 2 * query_width + 2 * key_width + 3 * inner
    derived = {
        "kv_heads": kv_heads,
        "head_dim": head_dim,
        "parameters": layers * layer + outside_layers,
        "lora_r64_parameters": LORA_RANK * layers * adapted_widths,
        "largest_layer_parameters": layer,
        "largest_tensor_parameters": hidden * max(vocab, inner),
        "non_layer_parameters": outside_layers,
    }
    return {
        name: bool(given.get(name, False)) if name in SWITCHES else int(given.get(name, derived.get(name)))
        for name in COLUMNS
    }


def _read_rows(folder: SuiteFolder, name: str) -> list[dict[str, Any]]:
    """The filled cells of each row of a table of models."""
    schema = {**COLUMNS, LONGEST: Kind.SIZE}
    table = folder.table(name, ("model_id", *SHAPES), schema)
    check_key(table, "model_id")
    for column in SHAPES:
        require_filled(table, column)
    rows = typed_frame(table, schema).to_dict("records")
    raise_problems(table)
    return [{str(column): value for column, value in row.items() if pd.notna(value)} for row in rows]


def load_architectures(folder: SuiteFolder) -> dict[str, Shape]:
    """A folder's architectures.csv, by model id: COLUMNS, and LONGEST where it is given."""
    rows = _read_rows(folder, "architectures.csv")
    return {row["model_id"]: complete(row) | {LONGEST: row.get(LONGEST)} for row in rows}


@cache
def measured_models() -> dict[str, Shape]:
    """The architectures of the models that the bundled suites ran, by model id."""
    return load_architectures(SuiteFolder(DATA))


@cache
def bundled_models() -> dict[str, Shape]:
    """Every architecture that comes with the package, under each of its ids: COLUMNS, LONGEST and its family."""
    models = {}
    for row in _read_rows(SuiteFolder(DATA), "models.csv"):
        shape = complete(row | {"fused_projections": row["model_type"] == "phi3"}, row["model_type"])
        for model_id in (row["model_id"], *row["also"].split()):
            models[model_id] = (
                shape | measured_models().get(model_id, {}) | {LONGEST: row[LONGEST], _FAMILY: row["model_type"]}
            )
    return models


_REQUIRED_FIELDS = {
    "hidden_size": "hidden_size",
    "num_hidden_layers": "layers",
    "num_attention_heads": "attention_heads",
    "intermediate_size": "intermediate_size",
    "vocab_size": "vocab_size",
}
_OPTIONAL_FIELDS = {"num_key_value_heads": "kv_heads", "head_dim": "head_dim"}
_EXPERTS = re.compile(r"(num|n)_(local_|routed_)?experts|moe_num_experts")
_OTHER_MODALITIES = re.compile(r"(vision|audio|text|thinker)_config|visual|audio_processor|mm_vision_tower")
_NOT_MODELLED = "which is not modelled; only dense text decoders can be estimated"
_NOT_MODELLED_BY_NAME = {
    "a mixture of experts": re.compile(
        r"[-_]a\d+(\.\d+)?b|\dx\d+b|moe(?![a-z])|mixtral|gpt-oss|llama-4|kimi-k2|moonlight|minimax-|glm-4\.[567](?!v)|dbrx"
        r"|qwen3-(coder-)?next|deepseek-(coder-)?(v[234]|r1)(?!.*(distill|qwen|llama))"
    ),
    "a vision or multimodal model": re.compile(
        r"vlm?\d*(?![a-z])|vision|llava|[-_]omni(?![a-z])|pixtral|paligemma|idefics|qvq|minicpm-[vo]|glm-4[.\d]*v|multimodal"
        r"|gemma-3n?-e?(2|4|12|27)b|qwen3\.5"
    ),
}
_LAYOUTS = ("llama", "mistral", "granite", "qwen2", "qwen3", "phi3", "gemma2")  # whose parameters are counted exactly
_LARGEST_SHAPE = 10**7
_HUB_ID = re.compile(r"(?:[^/.~][^/]*/)?[^/]+")
HUB_CACHE_FOLDER = re.compile(r"(?:^|/)models--([^/]+?)--([^/]+)(?:/snapshots(?:/[^/]+)?)?$")


@dataclass(frozen=True)
class Model:
    """A model that was found."""

    id: str  # its id in a table or, for a config.json, the name that it was asked for by
    shape: Shape  # a value for each of COLUMNS
    max_position_embeddings: int | None  # the longest sequence that it takes, if that is known
    found_by: Literal["id", "name", "config"]  # `name` is the one that its path ends in
    source: str  # that, as a sentence for the user
    caveats: tuple[str, ...] = ()  # sentences on what the counts may miss
    caps_logits: bool = False  # as Gemma 2 does, which holds further copies of them


def require_model(name: str, own: Mapping[str, Shape] | None = None) -> Model:
    """The model of an id or a path, from its folder, a table or the Hugging Face cache; or else an error."""
    if model := local_model(name) or by_name(name, own) or cached_model(name):
        return model
    if "$" in name:
        raise RlvrambenchError(f"the model is {quote(name)}; put in its value, since nothing is expanded here")
    for kind, pattern in _NOT_MODELLED_BY_NAME.items():
        if pattern.search(_path_to_model(name).rpartition("/")[2]):
            raise RlvrambenchError(f"by its name, {quote(name, 200)} is {kind}, {_NOT_MODELLED}")
    raise RlvrambenchError(
        f"the model {quote(name, 200)} is not in the table or the Hugging Face cache, and is no folder with a "
        f"config.json. Pass its config.json with --model-config"
        f"{did_you_mean(name, [*(own or {}), *bundled_models()], 0.8)}"
    )


def local_model(path: str) -> Model | None:
    """The model of the config.json in a folder, or None if there is none."""
    # Unlike Path's methods, these two do not raise for an unknown user, or a name that is too long or forbidden.
    config = Path(os.path.expanduser(path), "config.json")  # noqa: PTH111
    return read_config(config, path) if path and os.path.isfile(config) else None  # noqa: PTH113


def cached_model(model_id: str) -> Model | None:
    """The model of an id whose config.json has been downloaded to this machine's Hugging Face cache, or None."""
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model_id):
        return None
    folder = _hub_cache() / f"models--{model_id.replace('/', '--')}"
    try:
        config = folder / "snapshots" / (folder / "refs/main").read_text(encoding="ascii").strip() / "config.json"
    except (OSError, ValueError):
        return None
    return read_config(config, model_id) if os.path.isfile(config) else None  # noqa: PTH113


def _hub_cache() -> Path:
    """Where huggingface_hub keeps its downloads: the first of its variables that is set decides."""
    below = {"HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": "", "HF_HOME": "hub", "XDG_CACHE_HOME": "huggingface/hub"}
    folders = (f"{os.environ[name]}/{rest}" for name, rest in below.items() if os.environ.get(name))
    return Path(os.path.expandvars(os.path.expanduser(next(folders, "~/.cache/huggingface/hub"))))  # noqa: PTH111


def by_name(name: str, own: Mapping[str, Shape] | None = None) -> Model | None:
    """Look an id, or the end of a path, up in a suite's own table and then the bundled one, without using the disk."""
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


def _path_to_model(name: str) -> str:
    """A path in one spelling, which ends in the model's name. A folder in the Hub's cache becomes its id."""
    path = _plain(name).replace("\\", "/").removesuffix("/config.json").rstrip("/")
    cached = HUB_CACHE_FOLDER.search(path)
    return "/".join(cached.groups()) if cached else path


def _named_in_path(name: str, table: Mapping[str, Shape]) -> str | None:
    path = _path_to_model(name)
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
    row, bundled = table[model_id], bundled_models().get(model_id, {})
    shape, longest = {name: row[name] for name in COLUMNS}, row.get(LONGEST) or bundled.get(LONGEST)
    caps_logits = bundled.get(_FAMILY) == "gemma2"
    return Model(model_id, shape, int(longest) if longest else None, found_by, source, caps_logits=caps_logits)


def read_config(path: PathLike, name: str | None = None) -> Model:
    """The model of a config.json, or of the folder that holds one. Only a dense text decoder is taken."""
    file = Path(path, "config.json") if Path(path).is_dir() else Path(path)
    config = read_json_object(file)
    family = str(config.get("model_type") or "").strip().lower()
    who = f"{shown(file)}: {quote(family) if family else 'this model'}"
    _require_dense_decoder(config, family, who)
    fields = _REQUIRED_FIELDS | {key: column for key, column in _OPTIONAL_FIELDS.items() if config.get(key) is not None}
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
        caps_logits=bool(config.get("final_logit_softcapping", family == "gemma2")),
    )


def _is_size(value: Any, largest: int) -> bool:
    return type(value) is int and 0 < value <= largest


def _require_dense_decoder(config: dict[str, Any], family: str, who: str) -> None:
    has_experts = any(_EXPERTS.fullmatch(key) and value not in (None, 0, 1) for key, value in config.items())
    if has_experts or "moe" in family:
        raise RlvrambenchError(f"{who} is a mixture of experts, {_NOT_MODELLED}")
    if any(_OTHER_MODALITIES.fullmatch(key) and value is not None for key, value in config.items()):
        raise RlvrambenchError(f"{who} is multimodal, {_NOT_MODELLED}")
    classes = str(config.get("architectures") or "CausalLM")
    if config.get("is_encoder_decoder") or not re.search("CausalLM|LMHeadModel", classes):
        raise RlvrambenchError(f"{who} is not a decoder-only language model")
