"""Where a run leaves what was measured: far enough to refuse, or only far enough to mention."""

from typing import Any

import pandas as pd

from rlvrambench.predictors.builtin.terms import Terms, column
from rlvrambench.suite.architectures import LORA_RANK
from rlvrambench.text import listing
from rlvrambench.verl import old_keys as keys
from rlvrambench.verl.old_keys import KEYS

MAX_SIZE_RATIO = 1.5  # to the largest measured model
MAX_RATIO = 2  # to the longest measured length cap, and to the largest measured micro-batch
MAX_LORA_RANK = 256


class Limits:
    """The reach of some measured runs."""

    def __init__(self, sources: pd.DataFrame) -> None:
        t = Terms(sources)
        self.parameters, self.length, self.micro_batch = t.P.max(), t.S.max(), t.b.max()
        self.gpus = sorted({int(count) for count in t.G})
        self.steps = column(sources, "total_training_steps")
        self.shares = t["vllm_gpu_memory_utilization"]

    def refusals(self, values: dict[str, Any], parameters: int) -> list[str]:
        found = [
            f"{key.unmeasured} ({name}={values[name]})"
            for name, key in KEYS.items()
            if key.unmeasured and values[name] not in key.measured
        ]
        rank, group = values[keys.LORA_RANK], values[keys.SHARD_GROUP]
        if not 0 < rank <= MAX_LORA_RANK:
            found.append(f"{'so high a LoRA rank' if rank else 'full training'} ({keys.LORA_RANK}={rank})")
        if group not in ("-1", str(values[keys.GPUS])):
            found.append(f"sharding over only some GPUs ({keys.SHARD_GROUP}={group})")
        if parameters > MAX_SIZE_RATIO * self.parameters:
            found.append(
                f"a model of {parameters / 1e9:.1f}B parameters (the largest had {self.parameters / 1e9:.1f}B)"
            )
        if (length := _length(values)) > MAX_RATIO * self.length:
            found.append(f"a length of {length:,} tokens (the longest cap was {self.length:,.0f})")
        if not values[keys.DYNAMIC_BATCH] and values[keys.MICRO_BATCH] > MAX_RATIO * self.micro_batch:
            found.append(f"a micro-batch of {values[keys.MICRO_BATCH]} (the largest was {self.micro_batch:.0f})")
        return [f"Never measured: {what}." for what in found]

    def caveats(self, values: dict[str, Any], parameters: int) -> list[str]:
        notes = [
            f"{name} is {values[name]}; the measured runs had {key.measured[0]}."
            for name, key in KEYS.items()
            if key.measured and not key.unmeasured and values[name] not in key.measured
        ]
        if values[keys.STRATEGY] == "fsdp2":
            notes.append("The measured runs used FSDP, not FSDP2.")
        if values[keys.LORA_RANK] not in (0, LORA_RANK):
            notes.append(f"The measured runs had LoRA rank {LORA_RANK}; the adapters were scaled to yours.")
        if values[keys.GPUS] not in self.gpus:
            notes.append(f"Measured GPU counts are {listing(map(str, self.gpus))}, not {values[keys.GPUS]}.")
        if not self.shares.min() <= values[keys.SHARE] <= self.shares.max():
            notes.append(f"Measured vLLM shares run from {self.shares.min():g} to {self.shares.max():g}.")
        if parameters > self.parameters:
            notes.append(f"The largest measured model had {self.parameters / 1e9:.1f}B parameters.")
        if _length(values) > self.length:
            notes.append(f"The longest measured length cap was {self.length:,.0f} tokens.")
        return notes

    def horizon(self) -> str:
        return (
            f"The measured runs were short: {(self.steps == 1).mean():.0%} took one step, and the longest "
            f"{self.steps.max():,.0f}. A longer run, or one whose sequences fill their caps, can peak higher."
        )


def _length(values: dict[str, Any]) -> int:
    return int(values[keys.PROMPT] + values[keys.RESPONSE])
