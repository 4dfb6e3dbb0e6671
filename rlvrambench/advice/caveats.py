"""Where a launch leaves the measured runs only far enough to mention."""

from collections.abc import Iterator

import pandas as pd

from rlvrambench.advice.judge import Judge, Judgement
from rlvrambench.advice.rows import ASSUMED_MICRO_BATCH, length_of
from rlvrambench.advice.suggestions import changed
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.suite.models import LORA_RANK
from rlvrambench.text import listing
from rlvrambench.verl import keys


def caveats_of(judge: Judge, judged: Judgement) -> list[str]:
    """Word the caveats on one launch."""
    return [
        *_on_assumptions(judged),
        *_on_device(judge, judged),
        *judged.model.caveats,
        *_on_release(judge, judged),
        *_on_recipe(judged),
        *_on_range(judge, judged),
    ]


def _on_assumptions(judged: Judgement) -> Iterator[str]:
    has_size = {keys.UPDATE.per_gpu, keys.UPDATE.overall} & judged.launch.given.keys()
    if not has_size and not judged.values[keys.UPDATE.dynamic]:
        yield f"No micro-batch was given, so {keys.UPDATE.per_gpu}={ASSUMED_MICRO_BATCH} was assumed."


def _on_device(judge: Judge, judged: Judgement) -> Iterator[str]:
    if judge.fitted.device_of(pd.DataFrame([judged.row]))[0] < len(judge.fitted.devices):
        return
    device = judge.device
    if judge.like_device_mib:
        yield (
            f"No run was measured on the {device.name}. The estimate starts from {device.vendor}'s measured device "
            f"of {judge.like_device_mib:,.0f} MiB, with doubt added."
        )
    else:
        yield (
            f"No run was measured on a device of {device.capacity_mib:,.0f} MiB, so the estimate is cautious: "
            "it assumes that training memory is still held when vLLM wakes. --gpu NAME can do better."
        )


def _on_release(judge: Judge, judged: Judgement) -> Iterator[str]:
    """No override helps with this one, so it is not among the pins."""
    longest = judged.model.max_position_embeddings
    if longest is None or judged.share_too_small or judged.values[keys.MODEL_LENGTH] >= longest:
        return
    if judge.judge([changed(judged.launch, {keys.MODEL_LENGTH: longest})])[0].share_too_small:
        yield f"VERL 0.7.0 alone replaces max_model_len by the model's {longest:,}, which this share cannot hold."


def _on_recipe(judged: Judgement) -> Iterator[str]:
    values = judged.values
    if values[keys.LORA_RANK] and not values[keys.LAYERED_SUMMON]:
        yield "layered_summon is False, so the whole model is gathered at each sync; the measured runs had it on."
    if values[keys.LORA_RANK] not in (0, LORA_RANK):
        yield f"The measured runs had LoRA rank {LORA_RANK}; the adapters were scaled to yours."
    if any(values[batching.dynamic] for batching in keys.PASSES):
        yield "The bundled runs had no dynamic batching; each batch was taken to fill its token budget."
    if values[keys.OPTIMIZER_OFFLOAD]:
        yield "The bundled runs had no optimizer offload; what it saves follows from VERL's source."
    if values[keys.MODEL_DTYPE] != "fp32":
        yield "The bundled runs had fp32 weights; what another type saves follows from VERL's source."
    if judged.launch.tolerated.get(f"{keys.ACTOR}.strategy") == "fsdp2":
        yield "The measured runs used FSDP, not FSDP2."


def _on_range(judge: Judge, judged: Judgement) -> Iterator[str]:
    runs, row = judge.limits.runs, judged.row
    gpu_counts = sorted({int(count) for count in runs.G})
    shares, steps = runs["vllm_gpu_memory_utilization"], column(runs.frame, "total_training_steps")
    if row["gpu_count"] not in gpu_counts:
        yield f"Measured GPU counts are {listing(map(str, gpu_counts))}, not {row['gpu_count']}."
    if not shares.min() <= row["vllm_gpu_memory_utilization"] <= shares.max():
        yield f"The measured runs that completed had vLLM shares from {shares.min():g} to {shares.max():g}."
    if row["parameters"] > runs.P.max():
        yield f"The largest measured model had {runs.P.max() / 1e9:.1f}B parameters."
    if length_of(row) > runs.S.max():
        yield f"The longest measured length cap was {runs.S.max():,.0f} tokens."
    yield (
        f"The measured runs were short: {(steps == 1).mean():.0%} took one step, and the longest "
        f"{steps.max():,.0f}. A longer run, or one whose sequences fill their caps, can peak higher."
    )
