"""A secret in any text of a config or an export reaches no record, no suite and no withheld copy."""

import json
import random
from pathlib import Path

import pandas as pd
import pytest
from helpers import edit, write
from lab.importing.samples import CONFIG, LAUNCH, MODEL, VERL, record, table
from lab.verl_launches import config_file, whole_config

from rlvrambench import load_suite
from rlvrambench.lab.recording.job import read_config
from rlvrambench.lab.verl.keys import TYPED_KEYS
from rlvrambench.lab.verl.releases import RELEASES

SECRET = "hunter2"
VARIABLES = "ray_kwargs.ray_init.runtime_env.env_vars"
FORMS = ["{}", "/home/{}/net", "s3://id:{}/x@bucket/net", "https://host/net?key={}/x", "~{}/net", "a b={0} c.d={0}/net"]
NEW_KEYS = [f"{VARIABLES}.WANDB_API_KEY", f"{VARIABLES}.OURS", "actor_rollout_ref.rollout.engine_kwargs.vllm.x"]
NEW_KEYS += ["critic.ours", "trainer.ours", f"{MODEL}.path", f"{MODEL}.lora_adapter_path", "algorithm.adv_estimator"]


def planted(draw, release, number):
    """Secrets under some keys. A model's path has one anywhere but in its last part."""
    can_hold_text = [key for key in whole_config(release) if not (key in TYPED_KEYS and TYPED_KEYS[key].kind)]
    keys = [*NEW_KEYS, *draw.sample(can_hold_text, 60)]
    return {key: draw.choice(FORMS[key.endswith("path") :]).format(f"{SECRET}{number}") for key in keys}


def assert_nowhere(*folders):
    files = [path for folder in folders for path in Path(folder).iterdir()]
    assert files and not [path for path in files if SECRET in path.read_text(encoding="utf-8").lower()]


@pytest.mark.parametrize("seed", range(4))
def test_in_a_config(cli, seed):
    draw = random.Random(seed)
    for number in range(3):
        release = draw.choice(RELEASES)
        config = whole_config(release, LAUNCH | {"critic.enable": True}) | planted(draw, release, number)
        config |= {"trainer.nnodes": 1, "mine.list": [1, SECRET], "mine.copy": f"${{oc.env:NAME,{SECRET}}}"}
        record(number, config=read_config(config_file("run.yaml", config)).values)
    assert "3 runs gave" in cli("import-runs", "runs", "--output", "lab").out
    cli("withhold", "--data", "lab", "--output", "public")
    assert_nowhere("runs", "lab", "public")


@pytest.mark.parametrize("seed", range(4))
def test_in_an_export(cli, seed):
    rows = [planted(random.Random(seed), "0.9.1", number) | {"Notes": SECRET} for number in range(2)]
    runs = VERL.iloc[[0, 0]].reset_index(drop=True).assign(**pd.DataFrame(rows))
    outcome = cli("import-runs", write("runs.csv", runs.to_csv()), "--output", "lab")
    assert "2 runs gave 1 configuration" in outcome.out and SECRET not in outcome.err
    cli("withhold", "--data", "lab", "--output", "public")
    assert_nowhere("lab", "public")


def test_in_a_record_that_0_3_0_wrote(cli):
    write(f"home/{SECRET}/net/config.json", json.dumps(CONFIG))
    record("older", {f"{MODEL}.path": f"home/{SECRET}/net", f"{MODEL}.external_lib": f"{SECRET}.patches"})
    cli("import-runs", "runs", "--output", "lab")
    cli("withhold", "--data", "lab", "--output", "public")
    assert_nowhere("lab", "public")
    assert table().query("model_id == 'net'").shape[0] == 1


def test_in_a_suite_that_0_3_0_wrote(cli):
    cli("import-runs", write("runs.csv", VERL.to_csv()), "--output", "lab")
    Path("lab/manifest.json").unlink()
    path = f"/home/{SECRET}/net"
    header = "model_id,hidden_size,layers,attention_heads,intermediate_size,vocab_size"
    write("lab/architectures.csv", [header, f"{path},64,2,4,96,99", f"/home/{SECRET}/unused,64,2,4,96,99"])
    cells = {
        "model_id": path,
        "model_family": path,
        "recipe_variant": f"driver 535 {VARIABLES}.wandb_api_key=a b={SECRET} {MODEL}.use_liger=true",
        "verl_keys": json.dumps({f"{MODEL}.hf_config_path": path, f"{MODEL}.external_lib": SECRET}),
    }
    edit("lab/configurations.csv", lambda frame: frame.assign(**cells))
    cli("withhold", "--data", "lab", "--output", "public")
    assert_nowhere("public")
    (task,) = load_suite("public").tasks()
    expected = ["net", 64, f"driver 535 {MODEL}.use_liger=true"]
    assert task.targets[["model_id", "hidden_size", "recipe_variant"]].iloc[0].tolist() == expected
