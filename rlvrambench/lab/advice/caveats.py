"""Where a launch leaves the measured runs only far enough to mention."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from rlvrambench.lab.advice.judge import APPROVED, AT_CAPS, Judge, Judgement
from rlvrambench.lab.advice.limits import beyond, listed, longest_sequence
from rlvrambench.lab.advice.own_runs import unmodelled
from rlvrambench.lab.advice.sources import ACTIVE_VALUES, RUN_VARIANT
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import ASSUMED_MICRO_BATCH, length_cap
from rlvrambench.lab.verl.start_rules import start_caveats
from rlvrambench.predictors.builtin.staged.runs import SYNC_BUCKET, UNSHARDED_GRADIENTS
from rlvrambench.predictors.builtin.terms import column
from rlvrambench.states import FAILURE, STATES, WITHIN
from rlvrambench.suite.columns import OBSERVED
from rlvrambench.suite.models import LORA_RANK
from rlvrambench.text import listing, plural

# What two releases cost beyond the estimate, as a change to its columns.
_COSTLIER_RELEASES: dict[str, dict[str, Any]] = {
    "VERL 0.7.1 sends weights in buckets of 2,048 MiB": {SYNC_BUCKET: 2048},
    "VERL 0.9.0 keeps gradients unsharded between micro-batches": {UNSHARDED_GRADIENTS: True},
}


def caveats_of(judge: Judge, judged: Judgement) -> list[str]:
    """Sentences on one launch, with those that can move the answer most first."""
    return [
        *start_caveats(judged.launch),
        *_on_releases(judged),
        *_on_lengths(judge, judged),
        *judge.caveats,
        *_on_own_runs(judged),
        *_on_assumptions(judged),
        *_on_device(judge, judged),
        *judged.model.caveats,
        *_on_recipe(judged),
        *_on_range(judged),
    ]


def _on_releases(judged: Judgement) -> Iterator[str]:
    """No override helps with these, so they are not among the pins."""
    longest = longest_sequence(judged.values, judged.model) or judged.row["max_model_len"]
    estimate = judged.estimate_with(*_COSTLIER_RELEASES.values(), {"max_model_len": longest})
    for cost, state in zip(_COSTLIER_RELEASES, estimate.states[:-1], strict=True):
        if judged.verdict == APPROVED and state != WITHIN:
            yield f"{cost}, and with that release it would not be approved."
    if estimate.share_too_small[-1] and not judged.share_too_small:
        yield f"VERL 0.7.0 alone replaces max_model_len by the model's {longest:,}, which this share cannot hold."


def _on_lengths(judge: Judge, judged: Judgement) -> Iterator[str]:
    cap, model_length = length_cap(judged.row), judged.row["max_model_len"]
    if cap < judge.mean_tokens < AT_CAPS:
        yield f"The mean of {judge.mean_tokens:,g} tokens is past the caps, so it was taken to be their sum, {cap:,}."
    if model_length < cap:
        yield (
            f"max_model_len is {model_length:,}, under prompt plus response ({cap:,}): responses are cut short, and "
            "a prompt that fills it fails."
        )


def _on_own_runs(judged: Judgement) -> Iterator[str]:
    own = judged.own
    if len(own.frame) and own.unexplained.any() and not judged.objection.reason:
        failures = plural(int(own.unexplained.sum()), "unexplained failure")
        yield f"Your runs of this recipe have {failures}, which the estimate would not have foreseen."
    if len(own.left_out):
        differing = {item for variant in own.left_out[RUN_VARIANT] for item in variant ^ judged.variant}
        yield f"Left out: {plural(len(own.left_out), 'run')} of yours, differing in {listed(differing)}."
    completed = own.frame[own.frame[OBSERVED] != STATES[FAILURE]]
    if out_of_reach := {item for variant in completed[RUN_VARIANT] for item in variant & judged.unvouched}:
        lacked = min((beyond(judged.row[ACTIVE_VALUES], had) for had in completed[ACTIVE_VALUES]), key=len)
        otherwise = "were much smaller than this launch, on another GPU, or had further keys"
        yield f"Your runs with {listed(out_of_reach)} {f'did not have {listed(lacked)}' if lacked else otherwise}."
    if vouched := unmodelled(judged.variant - judged.unvouched):
        yield f"Only your runs show what {listed(vouched)} costs. With longer sequences than theirs, it can cost more."


def _on_assumptions(judged: Judgement) -> Iterator[str]:
    has_size = {keys.UPDATE.per_gpu, keys.UPDATE.overall} & judged.launch.given.keys()
    if not has_size and not judged.values[keys.UPDATE.dynamic]:
        yield f"No micro-batch was given, so {keys.UPDATE.per_gpu}={ASSUMED_MICRO_BATCH} was assumed."


def _on_device(judge: Judge, judged: Judgement) -> Iterator[str]:
    fitted, device = judged.own.fitted, judge.device
    if fitted.device_of(pd.DataFrame([judged.row]))[0] < len(fitted.devices):
        return
    unmeasured = f"No run was measured on a GPU of {device.capacity_mib:,.0f} MiB"
    if math.isnan(judge.like_device_mib):
        yield (
            f"{unmeasured}, and its vendor is not known, so the estimate assumes that training memory is still held "
            "when vLLM wakes, as on AMD's. Add --gpu with its driver's name."
        )
    else:
        yield (
            f"{unmeasured}. The estimate starts from {device.vendor}'s measured device of "
            f"{judge.like_device_mib:,.0f} MiB, with a wider range."
        )


def _on_recipe(judged: Judgement) -> Iterator[str]:
    values = judged.values
    if values[keys.LORA_RANK] and not values[keys.LAYERED_SUMMON]:
        yield "layered_summon is False, so the whole model is gathered at each sync; the bundled runs had it on."
    if values[keys.LORA_RANK] not in (0, LORA_RANK):
        yield f"The bundled runs had LoRA rank {LORA_RANK}; the adapters were scaled to yours."
    if any(values[batching.dynamic] for batching in keys.PASSES):
        yield "The bundled runs had no dynamic batching; each batch was taken to fill its token budget."
    if values[keys.OPTIMIZER_OFFLOAD]:
        yield "The bundled runs had no optimizer offload; what it saves follows from VERL's source."
    if values[keys.MODEL_DTYPE] != "fp32":
        yield "The bundled runs had fp32 weights; what another type saves follows from VERL's source."
    if judged.launch.tolerated.get(f"{keys.ACTOR}.strategy") == "fsdp2":
        yield "The bundled runs used FSDP, not FSDP2."


def _on_range(judged: Judgement) -> Iterator[str]:
    runs, row = judged.own.limits.runs, judged.row
    gpu_counts = sorted({int(count) for count in runs.G})
    shares, steps = runs["vllm_gpu_memory_utilization"], column(runs.frame, "total_training_steps")
    if row["gpu_count"] not in gpu_counts:
        yield f"Measured GPU counts are {listing(map(str, gpu_counts))}, not {row['gpu_count']}."
    if not shares.min() <= row["vllm_gpu_memory_utilization"] <= shares.max():
        yield f"The measured runs that completed had vLLM shares from {shares.min():g} to {shares.max():g}."
    if row["parameters"] > runs.P.max():
        yield f"The largest measured model had {runs.P.max() / 1e9:.1f}B parameters."
    if length_cap(row) > runs.S.max():
        yield f"The longest measured length cap was {runs.S.max():,.0f} tokens."
    yield (
        f"The measured runs were short: {(steps == 1).mean():.0%} took one step, and the longest "
        f"{steps.max():,.0f}. A longer run can peak higher."
    )
