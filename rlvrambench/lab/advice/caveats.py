"""What an estimate rests on beyond the measured runs. None of it is a reason for which the launch would fail."""

import math
from collections.abc import Iterator

import pandas as pd

from rlvrambench.lab.advice.estimate import Estimator
from rlvrambench.lab.advice.limits import completed_runs
from rlvrambench.lab.advice.setup import Setup
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import ASSUMED_MICRO_BATCH, length_cap
from rlvrambench.predictors.builtin.staged.runs import LIKE_DEVICE
from rlvrambench.suite.models import LORA_RANK


def caveats_of(setup: Setup, estimator: Estimator) -> Iterator[str]:
    """Sentences on one launch, with those that can move the estimate most first."""
    values, row, given = setup.values, setup.row, setup.launch.given
    if not (values[keys.UPDATE.dynamic] or {keys.UPDATE.per_gpu, keys.UPDATE.overall} & given.keys()):
        yield f"No micro-batch was given, so {keys.UPDATE.per_gpu}={ASSUMED_MICRO_BATCH} was assumed."
    if row["max_model_len"] < length_cap(row):
        yield f"max_model_len, {row['max_model_len']:,}, is under prompt plus response, so responses can be cut short."
    if estimator.device_of(pd.DataFrame([row]))[0] == len(estimator.devices):
        yield _on_unmeasured_device(setup)
    yield from setup.model.caveats

    measured = completed_runs()
    shares = measured["vllm_gpu_memory_utilization"]
    unlike_the_measured = {
        "layered_summon off": values[keys.LORA_RANK] and not values[keys.LAYERED_SUMMON],
        f"a LoRA rank other than {LORA_RANK}": values[keys.LORA_RANK] not in (0, LORA_RANK),
        "dynamic batching": any(values[batching.dynamic] for batching in keys.PASSES),
        "optimizer offload": values[keys.OPTIMIZER_OFFLOAD],
        "16-bit weights": values[keys.MODEL_DTYPE] != "fp32",
        "FSDP2": setup.launch[f"{keys.ACTOR}.strategy"] == "fsdp2",
        f"{row['gpu_count']} GPUs": row["gpu_count"] not in measured.G,
        "such a share": not shares.min() <= values[keys.SHARE] <= shares.max(),
        "so large a model": row["parameters"] > measured.P.max(),
        "such long caps": length_cap(row) > measured.S.max(),
    }
    if found := [what for what, is_so in unlike_the_measured.items() if is_so]:
        yield f"No bundled run completed with {', or '.join(found)}. That part of the estimate follows VERL's source."


def _on_unmeasured_device(setup: Setup) -> str:
    unmeasured, like = (
        f"No run was measured on a GPU like this, of {setup.device.capacity_mib:,.0f} MiB",
        setup.row[LIKE_DEVICE],
    )
    if math.isnan(like):
        return (
            f"{unmeasured}, and its vendor is not known, so the estimate assumes that training memory is still held "
            "when vLLM wakes, as on AMD's. Add --gpu with its driver's name."
        )
    return f"{unmeasured}. The estimate starts from {setup.device.vendor}'s of {like:,.0f} MiB, with a wider range."
