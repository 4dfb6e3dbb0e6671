"""Config files, and the references in them."""

import json
from pathlib import Path

import pytest
from helpers import write
from lab.verl_launches import fault, read
from omegaconf import OmegaConf

from rlvrambench import RlvrambenchError
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.config import read_flat_config
from rlvrambench.lab.verl.keys import ACTOR, GPUS, ROLLOUT, SHARE

HIGH = f"{SHARE}=0.98"

SAVED = """\
# @package _global_
data:
  train_files: ${oc.env:HOME}/train.parquet
  max_response_length: 2048
actor_rollout_ref:
  actor: {use_dynamic_bsz: true, optim: {lr: 1e-6}}
  model: {override_config: {}, mtp: {enable: false}}
  rollout:
    name: ???
    mtp: ${oc.select:actor_rollout_ref.model.mtp, null}
    response_length: ${oc.select:data.max_response_length,512}
    log_prob_use_dynamic_bsz: ${..actor.use_dynamic_bsz}
    max_model_len: null
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_overrides_apply_to_a_saved_config_before_it_is_resolved(encoding):
    path = write("my run/.hydra/config.yaml", SAVED.replace("\n", "\r\n").encode(encoding))
    launch = read([f"{keys.RESPONSE}=4096", path])
    lengths = dict.fromkeys((keys.RESPONSE, keys.ROLLOUT_RESPONSE), 4096)
    assert launch.given == lengths | dict.fromkeys((keys.UPDATE.dynamic, keys.OLD_LOG_PROB.dynamic), True)


def test_lines_printed_before_a_config_are_skipped_with_a_warning(caplog):
    printed = ["INFO 05-01 12:00:00 [__init__.py:239] Detected platform: cuda.", "Training on 2 GPUs"]
    assert read(write("run.yaml", [*printed, "trainer:", "  n_gpus_per_node: 2"])).given == {GPUS: 2}
    assert "skipped 2 lines before the config" in caplog.text
    assert read(write("own.yaml", ["COUNT: 2", "trainer:", "  n_gpus_per_node: ${COUNT}"])).given == {GPUS: 2}


def test_other_forms_of_a_config():
    nested = {"trainer": {"n_gpus_per_node": 2}, SHARE: 0.98}
    files = [
        write("tabs.json", json.dumps(nested, indent="\t")),
        write("overrides.yaml", [f"- {GPUS}=2", f"- {HIGH}"]),
        write("no_suffix", [f"{SHARE}: 0.98", "trainer: {<<: &a {n_gpus_per_node: 2}}"]),
    ]
    for given in (*files, nested, OmegaConf.create(nested)):
        assert read(given).given == {GPUS: 2, SHARE: 0.98}


@pytest.mark.parametrize(
    "value",
    [
        "${oc.env:SECRET}",
        "${oc.decode:'${oc.env:SECRET}'}",
        "${oc.select:a,${oc.env:SECRET}}",
        "${${r}:SECRET}",
        "${e}",
        "${spy:1}",
    ],
)
def test_a_config_runs_no_code_and_reads_no_environment(monkeypatch, value):
    monkeypatch.setenv("SECRET", "7")
    calls = []
    OmegaConf.register_new_resolver("spy", calls.append, replace=True)
    config = {"r": "oc.env", "e": "${oc.env:SECRET}", "trainer": {"nnodes": value}}
    for given in (write("run.json", json.dumps(config)), OmegaConf.create(config)):
        assert "is not run" in fault(given)
    assert calls == []


ALIASES = ["a0: &a0 [x, x]", *(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(60))]
DOUBLING = ["a0: xx", *(f"a{n + 1}: ${{a{n}}}${{a{n}}}" for n in range(60)), "trainer: {nnodes: '${a60}'}"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ALIASES, "past the limit"),
        ("a: &a [*a]", "past the limit"),
        ("a: " + "[" * 100, "past the limit"),
        (DOUBLING, "longer than the limit"),
        ("a: " + "x" * 2**20, "limit of 1 MiB"),
        ("a: !!python/object/apply:os.mkdir [ran]", "not valid YAML"),
        (["trainer:", "  nnodes: 1", "  nnodes: 2"], "duplicate key nnodes"),
        (["trainer:", "  nnodes: 1", "Finished the run", "data: {}"], "line 4 is not valid YAML or JSON"),
        ("a: ${b", "not a config"),
        ("", "holds no config"),
        ("python3 -m verl.trainer.main_ppo a=1", "holds no config"),
        (b"\0\1\2", "not a config"),
        (["a: !!str 1", "b: !!timestamp x"], "tag"),
        *(
            (f"a: !!{tag} x", "run.yaml")
            for tag in ("timestamp", "int", "float", "bool", "set", "omap", "python/name:x")
        ),
        *((f"a: {value}", "not a config") for value in ("!!int ''", "!!timestamp 2020-13-01", "0x" + "f" * 5000)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_config_files(content, message):
    assert message in fault(write("run.yaml", content))
    assert not Path("ran").exists()


RESOLVED = """\
data: {max_prompt_length: 512, max_response_length: 2048}
actor_rollout_ref:
  actor: {use_dynamic_bsz: false}
  rollout: {prompt_length: 100, response_length: 2048, log_prob_use_dynamic_bsz: false}
"""


@pytest.mark.parametrize("length", [256, 8192])
def test_an_override_reaches_the_copies_in_a_resolved_config(length, caplog):
    path = write("run.yaml", RESOLVED)
    given = read([path, f"{keys.RESPONSE}={length}", f"{keys.PROMPT}=64", f"{keys.UPDATE.dynamic}=True"])
    assert (given[keys.ROLLOUT_RESPONSE], given[keys.OLD_LOG_PROB.dynamic]) == (length, True)
    assert given[keys.ROLLOUT_PROMPT] == 100  # no copy: the script set it
    assert keys.ROLLOUT_RESPONSE in caplog.text
    assert keys.ROLLOUT_PROMPT not in caplog.text


def test_a_copy_that_is_overridden_itself_keeps_its_value(caplog):
    given = read([write("run.yaml", RESOLVED), f"{keys.ROLLOUT_RESPONSE}=64", f"{keys.RESPONSE}=4096"]).given
    assert (given[keys.ROLLOUT_RESPONSE], caplog.text) == (64, "")


def test_a_saved_config_as_flat_keys():
    assert read_flat_config(write("config.yaml", SAVED)) == {
        "data.train_files": "${oc.env:HOME}/train.parquet",
        keys.RESPONSE: 2048,
        keys.UPDATE.dynamic: True,
        f"{ACTOR}.optim.lr": 1e-6,
        f"{keys.MODEL_SECTION}.mtp.enable": False,
        f"{ROLLOUT}.name": None,
        f"{ROLLOUT}.mtp.enable": False,
        keys.ROLLOUT_RESPONSE: 2048,
        keys.OLD_LOG_PROB.dynamic: True,
        keys.MODEL_LENGTH: None,
    }
    with pytest.raises(RlvrambenchError):
        read_flat_config(write("overrides.yaml", [f"- {HIGH}"]))
