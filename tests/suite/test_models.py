import json

import pandas as pd
import pytest
from helpers import ROOT, write

from rlvrambench import RlvrambenchError
from rlvrambench.suite.models import COLUMNS, by_name, complete, read_config, require_model

TABLE = pd.read_csv(ROOT / "data/models.csv", keep_default_na=False).to_dict("records")
SMALL = {"hidden_size": 64, "layers": 2, "attention_heads": 4, "intermediate_size": 128, "vocab_size": 1000}


def config_of(row):
    names = ("model_type", "hidden_size", "head_dim", "intermediate_size", "vocab_size", "max_position_embeddings")
    return {name: row[name] for name in names} | {
        "num_hidden_layers": row["layers"],
        "num_attention_heads": row["attention_heads"],
        "num_key_value_heads": row["kv_heads"],
        "tie_word_embeddings": row["tied_embeddings"],
    }


def test_every_bundled_model_counts_to_its_published_size():
    assert len(TABLE) == 56
    for row in TABLE:
        counted = read_config(write("config.json", json.dumps(config_of(row))))
        assert (counted.shape["parameters"], counted.caveats) == (row["parameters"], ())
        for name in (row["model_id"], *row["also"].split()):
            model = by_name(name.upper())
            assert (model.id, model.found_by, model.shape) == (name, "id", counted.shape)
            assert model.caps_logits == counted.caps_logits == ("gemma-2" in name)
            assert model.max_position_embeddings == counted.max_position_embeddings == row["max_position_embeddings"]


def test_the_measured_models_keep_their_counts():
    for row in pd.read_csv(ROOT / "data/architectures.csv").to_dict("records"):
        assert by_name(row["model_id"]).shape == {name: row[name] for name in COLUMNS}


@pytest.mark.parametrize(
    "path",
    [
        "Qwen2.5-7B",
        "/data/models/Qwen2.5-7B/",
        "~nobody-here/qwen2.5-7b",
        "D:\\models\\Qwen2.5-7B",
        "/hub/models--Qwen--Qwen2.5-7B/snapshots/0a1b2c",
        "/hub/models--Qwen--Qwen2.5-7B",
        "/modelscope/Qwen/Qwen2___5-7B",
        "/models/Qwen_Qwen2.5-7B",
    ],
)
def test_a_path_names_its_model(path):
    model = by_name(path)
    assert (model.id, model.found_by) == ("Qwen/Qwen2.5-7B", "name")
    assert "was taken to be Qwen/Qwen2.5-7B, by its name" in model.source


@pytest.mark.parametrize("name", ["", "/", "Qwen3-8B-AWQ", "/Qwen3-8B/draft", "Qwen/Qwen3-30B-A3B", "x" * 5000, "a\0b"])
def test_a_near_name_is_not_guessed(name):
    assert by_name(name) is None


def test_a_config_file_goes_before_the_folders_name():
    write("Qwen3-8B/config.json", json.dumps(config_of(TABLE[0])))
    model = require_model("Qwen3-8B")
    assert (model.found_by, model.shape["parameters"]) == ("config", TABLE[0]["parameters"])
    assert "Qwen3-8B/config.json" in model.source
    write("Qwen3-8B/config.json", json.dumps(config_of(TABLE[0]) | {"num_experts": 8}))
    with pytest.raises(RlvrambenchError, match="mixture of experts"):
        require_model("Qwen3-8B")


def test_a_suites_own_models_go_first_and_an_ambiguous_name_finds_none():
    own = {"Qwen/Qwen3-8B": complete(SMALL), "a/net": complete(SMALL), "b/net": complete(SMALL | {"layers": 3})}
    assert by_name("/data/Qwen3-8B", own).shape["layers"] == 2
    assert by_name("/data/b/net", own).shape["layers"] == 3
    assert by_name("/data/net", own) is None
    assert by_name("/two/actor", {"/one/actor": complete(SMALL)}) is None


def test_a_config_file_says_whether_logits_are_capped():
    for family, cap, expected in (("llama", 30.0, True), ("gemma2", None, False)):
        config = config_of(TABLE[0]) | {"model_type": family, "final_logit_softcapping": cap}
        assert read_config(write("config.json", json.dumps(config))).caps_logits is expected


@pytest.fixture
def no_cache(monkeypatch, tmp_path):
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "nobody"))


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_an_unknown_model_is_found_in_the_hugging_face_cache(no_cache, monkeypatch, tmp_path, variable, below):
    monkeypatch.setenv(variable, str(tmp_path / "cache"))
    folder = tmp_path / "cache" / below / "models--lab--net"
    for revision, row in (("aaa", TABLE[0]), ("bbb", TABLE[1]), ("ccc", TABLE[3])):
        write(folder / f"snapshots/{revision}/config.json", json.dumps(config_of(row)))
    write(folder / "refs/main", "bbb")
    model = require_model("lab/net")
    assert (model.id, model.found_by, model.shape["parameters"]) == ("lab/net", "config", TABLE[1]["parameters"])
    assert by_name("lab/net") is None  # so that an import's fingerprint does not depend on the cache


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (
            "mixture of experts",
            "Qwen/Qwen3-30B-A3B /m/Qwen1.5-MoE-A2.7B/ mistralai/Mixtral-8x7B-v0.1 openai/gpt-oss-20b",
        ),
        (
            "mixture of experts",
            "deepseek-ai/DeepSeek-V3 deepseek-ai/DeepSeek-R1-0528 allenai/OLMoE-1B-7B zai-org/GLM-4.5-Air",
        ),
        (
            "vision",
            "Qwen/Qwen2.5-VL-7B-Instruct /hub/models--OpenGVLab--InternVL3-2B/snapshots/0a google/gemma-3-4b-it",
        ),
        (
            "--model-config",
            "deepseek-ai/DeepSeek-R1-0528-Qwen3-8B /data/moe/net lab/vllm-net lab/llama3b google/gemma-3-1b-it",
        ),
        ("--model-config", "x" * 5000 + " a\0b"),
    ],
    ids=lambda value: value[:20],
)
def test_only_a_model_that_could_be_estimated_is_asked_for_its_config(no_cache, kind, names):
    for name in names.split():
        with pytest.raises(RlvrambenchError, match=kind) as caught:
            require_model(name)
        assert ("not modelled" in str(caught.value)) != ("--model-config" in str(caught.value))
