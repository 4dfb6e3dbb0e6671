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
from rlvrambench.suite.manifest import unchecked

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

Shape = dict[str, Any]


def complete(given: Mapping[str, Any], model_type: str = "") -> Shape:
    """A model's shapes, with the counts that follow from them.

    Args:
        given: SHAPES, and any other of COLUMNS. A given count is kept.
        model_type: As in the model's config.json. A few kinds have more norms in a layer than Llama has.

    Returns:
        A value for each of COLUMNS.
    """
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


def _read_rows(folder: Path, name: str, manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """The filled cells of each row of a table of models."""
    schema = {**COLUMNS, LONGEST: Kind.SIZE}
    table = open_table(folder, name, manifest, ("model_id", *SHAPES), schema)
    check_key(table, "model_id")
    for column in SHAPES:
        require_filled(table, column)
    rows = typed_frame(table, schema).to_dict("records")
    raise_problems(table)
    return [{str(column): value for column, value in row.items() if pd.notna(value)} for row in rows]


def load_architectures(folder: Path, manifest: dict[str, Any]) -> dict[str, Shape]:
    """Read a folder's architectures.csv.

    Args:
        folder: A suite's folder.
        manifest: Its manifest, to check the file against.

    Returns:
        By model id: COLUMNS, and LONGEST where it is given.

    Raises:
        SuiteError: The file is damaged.
    """
    rows = _read_rows(folder, "architectures.csv", manifest)
    return {row["model_id"]: complete(row) | {LONGEST: row.get(LONGEST)} for row in rows}


@cache
def measured_models() -> dict[str, Shape]:
    """The architectures of the models that the bundled suites ran, by model id."""
    return load_architectures(DATA, unchecked())


@cache
def bundled_models() -> dict[str, Shape]:
    """Every architecture that comes with the package, under each of its ids: COLUMNS and LONGEST."""
    models = {}
    for row in _read_rows(DATA, "models.csv", unchecked()):
        shape = complete(row | {"fused_projections": row["model_type"] == "phi3"}, row["model_type"])
        for model_id in (row["model_id"], *row["also"].split()):
            models[model_id] = shape | measured_models().get(model_id, {}) | {LONGEST: row[LONGEST]}
    return models
