"""Shapes of dense decoders, and the parameter counts that follow from them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from rlvrambench.files.bundled import DATA
from rlvrambench.files.ids import check_key
from rlvrambench.files.values import Kind, require_filled
from rlvrambench.suite.columns import Schema
from rlvrambench.suite.folder import open_table, raise_problems
from rlvrambench.suite.frames import typed_frame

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


def complete(given: Mapping[str, Any], extra_per_layer: int = 0) -> dict[str, Any]:
    """Every column of COLUMNS, from SHAPES and whatever else is given. A given count is kept."""
    hidden, layers, heads, inner, vocab = (int(given[name]) for name in SHAPES)
    kv_heads, head_dim = int(given.get("kv_heads", heads)), int(given.get("head_dim", hidden // heads))
    tied, bias, fused = (bool(given.get(name, False)) for name in SWITCHES)
    query, key = heads * head_dim, kv_heads * head_dim
    layer = 2 * hidden * (query + key) + 3 * hidden * inner + 2 * hidden + extra_per_layer
    layer += query + 2 * key if bias else 0
    outside = vocab * hidden * (1 if tied else 2) + hidden
    adapted_widths = 2 * query + 2 * key + 3 * inner + (4 if fused else 7) * hidden
    derived = {
        "kv_heads": kv_heads,
        "head_dim": head_dim,
        "parameters": layers * layer + outside,
        "lora_r64_parameters": LORA_RANK * layers * adapted_widths,
        "largest_layer_parameters": layer,
        "largest_tensor_parameters": hidden * max(vocab, inner),
        "non_layer_parameters": outside,
    }
    return {
        name: bool(given.get(name, False)) if name in SWITCHES else int(given.get(name, derived.get(name)))
        for name in COLUMNS
    }


def load_architectures(folder: Path, manifest: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A folder's architectures.csv, by model id. Raises SuiteError if it is damaged."""
    table = open_table(folder, "architectures.csv", manifest, ("model_id", *SHAPES), COLUMNS)
    check_key(table, "model_id")
    for name in SHAPES:
        require_filled(table, name)
    rows = typed_frame(table, COLUMNS).to_dict("records")
    raise_problems(table)
    return {
        row["model_id"]: complete({str(name): value for name, value in row.items() if pd.notna(value)}) for row in rows
    }


@cache
def bundled_models() -> dict[str, dict[str, Any]]:
    """The architectures that come with the package, by model id."""
    return load_architectures(DATA, {"files": {}})
