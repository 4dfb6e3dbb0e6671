"""Our start rules against VERL's own checks: python tests/benchmarks/verl_rules.py WHEEL [LAUNCHES [ADVISED]].

WHEEL is the file from `pip download --no-deps verl==0.9.1`. Its config is composed by Hydra, and given to its
`validate_config` and to the rollout's config class. The modules that those do not need are replaced by mocks.
The first ADVISED launches are also checked with each of `advise`'s suggestions added, which takes longer.
"""

import contextlib
import importlib
import io
import re
import sys
import tempfile
import types
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from unittest.mock import MagicMock

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

sys.path.insert(0, str(Path(__file__).parents[1]))
from lab.verl_launches import random_launches

from rlvrambench import advise
from rlvrambench.lab.verl.config import leaves
from rlvrambench.lab.verl.launch import read_spec
from rlvrambench.lab.verl.start_rules import start_errors

BARE_PACKAGES = (
    "verl verl.utils verl.utils.profiler verl.trainer.ppo verl.workers.rollout.vllm_rollout verl.workers.rollout"
)
MOCKED = """torch transformers verl.utils.fs verl.utils.model verl.utils.device verl.utils.import_utils
verl.single_controller.base verl.trainer.distillation verl.trainer.ppo.core_algos torch.nn vllm.outputs
verl.utils.vllm verl.utils.vllm.patch verl.utils.vllm.vllm_quant_utils verl.utils.qat.vllm_patch
verl.workers.rollout.vllm_rollout.weight_update_utils"""


def load_verl(root):
    """A function that gives VERL's reason to refuse some overrides, or None."""
    for name in BARE_PACKAGES.split():  # their __init__ files import torch and Ray
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")))]
    sys.modules.update({name: MagicMock() for name in MOCKED.split()})
    vars(sys.modules["verl.utils"]).update(hf_processor=MagicMock(), hf_tokenizer=MagicMock())
    sys.modules["transformers"].AutoConfig.from_pretrained().architectures = ["Qwen2ForCausalLM"]
    sys.modules["verl.trainer.ppo.core_algos"].AdvantageEstimator.GAE = "gae"
    sys.modules["verl.utils.profiler"].ProfilerConfig = importlib.import_module(
        "verl.utils.profiler.config"
    ).ProfilerConfig
    checks, needs = (importlib.import_module(name) for name in ("verl.utils.config", "verl.trainer.ppo.utils"))
    with initialize_config_dir(str(root / "verl/trainer/config"), version_base=None):
        config = compose("ppo_trainer")
    defaults = dict(leaves(OmegaConf.to_container(config)))

    def refusal(overrides):
        config.merge_with_dotlist(overrides)
        try:
            with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                checks.validate_config(config, needs.need_reference_policy(config), needs.need_critic(config))
                checks.omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
        except Exception as error:
            return str(error.__cause__ or error)
        finally:  # far quicker than a copy of the config for each launch
            for name in (override.partition("=")[0] for override in overrides):
                OmegaConf.update(config, name, defaults[name])
        return None

    return refusal


def errors_of(overrides):
    return start_errors(read_spec(overrides).launches()[0])


def without_figures(text):
    return re.sub(r"(?<![\d.])\d[\d,]*(?![\d.])", "N", text).replace("actor_rollout_ref.", "").splitlines()[0][:130]


def main(wheel, count=300, advised=40):
    launches = list(random_launches(int(count)))
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(wheel).extractall(folder)
        refusal = load_verl(Path(folder))
        refused, faults, only_ours = Counter(), [], []
        for overrides in launches:
            reason, errors = refusal(overrides), errors_of(overrides)
            cured = [*overrides, *(override for error in errors for override in error.overrides)]
            if reason:
                refused[without_figures(reason)] += 1
            if reason and not errors:
                faults.append(f"missed: {reason}: {overrides}")
            if errors and not reason:
                only_ours.append(errors[0].message)
            if errors and (left := errors_of(cured) or refusal(cured)):
                faults.append(f"not cured: {left}: {cured}")

        suggested = [
            [*overrides, *suggestion["overrides"]]
            for overrides in launches[: int(advised)]
            for suggestion in advise(overrides, gpu="A100-40GB").to_dict()["suggestions"]
        ]
        faults += [f"suggested: {left}: {one}" for one in suggested if (left := errors_of(one) or refusal(one))]

    print(f"VERL's checks refuse {refused.total()} of {len(launches)} launches:")
    print(*(f"{times:5} {reason}" for reason, times in refused.most_common()), sep="\n")
    print(f"{len(only_ours)} more have a start error, by a rule that VERL applies only later, or falsely:")
    print(*(f"{times:5} {text}" for text, times in Counter(map(without_figures, only_ours)).most_common()), sep="\n")
    print(f"{len(suggested)} suggestions were added to {advised} of the launches.")
    print(f"{len(faults)} faults", *faults[:10], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
