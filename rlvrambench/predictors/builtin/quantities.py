"""The quantities that the formulas share. Sizes are per GPU; symbols are those of docs/baselines.md."""

from functools import cached_property

import numpy as np
import pandas as pd

from rlvrambench.errors import SuiteError
from rlvrambench.files.reading import MIB
from rlvrambench.states import Bools, Floats, margin_limit
from rlvrambench.suite.columns import DEFAULTS
from rlvrambench.suite.models import COLUMNS
from rlvrambench.text import listing


def column(frame: pd.DataFrame, name: str, fallback: Floats | float | None = None) -> Floats:
    """A column as floats. Where it is absent or blank, `fallback` stands in or, without one, the column's default."""
    fallback = DEFAULTS.get(name) if fallback is None else fallback
    try:
        values = frame[name].to_numpy(np.float64, na_value=np.nan) if name in frame else np.full(len(frame), np.nan)
    except ValueError:
        raise SuiteError(f"it needs {name} in configurations.csv to hold numbers, or true and false") from None
    blank = np.isnan(values)
    if fallback is not None:
        return np.where(blank, fallback, values)
    if not blank.any():
        return values
    if name in COLUMNS and "model_id" in frame and frame["model_id"][blank].fillna("").ne("").all():
        models = listing(sorted(set(frame["model_id"][blank])))
        raise SuiteError(f"it needs the architecture of {models}: add it to the suite's architectures.csv")
    needed = "model_id" if name in COLUMNS else name
    raise SuiteError(f"it needs {needed} for every configuration in configurations.csv")


def _read(name: str) -> "cached_property[Floats]":
    return cached_property(lambda quantities: column(quantities.frame, name))


def _switch(name: str) -> "cached_property[Bools]":
    return cached_property(lambda quantities: column(quantities.frame, name) > 0)


class Quantities:
    """One value per row of a task's sources or targets. A column is needed only once a formula reads it."""

    b = _read("actor_micro_batch")
    C = _read("device_capacity_mib")
    P = _read("parameters")
    A = _read("lora_r64_parameters")
    T = _read("largest_tensor_parameters")
    H = _read("hidden_size")
    L = _read("layers")
    V = _read("vocab_size")
    parameter_offload = _switch("parameter_offload")
    optimizer_offload = _switch("optimizer_offload")
    free_cache_engine = _switch("free_cache_engine")

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def __getitem__(self, name: str) -> Floats:
        return column(self.frame, name)

    @cached_property
    def G(self) -> Floats:
        """GPUs, over all nodes."""
        return column(self.frame, "gpu_count", 1 if "gpu_count" in self.frame else None)

    @cached_property
    def c(self) -> Floats:
        """Sequences in the larger of the two scoring micro-batches."""
        rollout, ref = (column(self.frame, f"{name}_logprob_micro_batch", self.b) for name in ("rollout", "ref"))
        return np.maximum(rollout, ref)

    @cached_property
    def S(self) -> Floats:
        """The cap on a sequence's tokens: prompt plus response."""
        caps = column(self.frame, "max_prompt_length", np.nan) + column(self.frame, "max_response_length", np.nan)
        caps = np.where(np.isnan(caps), column(self.frame, "max_model_len", np.nan), caps)
        if np.isnan(caps).any():
            raise SuiteError("it needs max_prompt_length and max_response_length, or max_model_len")
        return caps

    @cached_property
    def M(self) -> Floats:
        """The margin limit, in MiB."""
        return column(self.frame, "margin_limit_mib", margin_limit(self.C))

    @cached_property
    def U(self) -> Floats:
        """The parameters of the largest tensor or layer, whichever has more."""
        return np.maximum(self.T, self["largest_layer_parameters"])

    # The rest are in MiB.

    @cached_property
    def reservation(self) -> Floats:
        """vLLM's share of the device."""
        return self["vllm_gpu_memory_utilization"] * self.C

    @cached_property
    def shards(self) -> Floats:
        """The fp32 weights and adapters that FSDP keeps on one GPU."""
        return 4 * (self.P + self.A) / self.G / MIB

    @cached_property
    def adam(self) -> Floats:
        """The adapters' two fp32 moments, unless they are offloaded."""
        return np.where(self.optimizer_offload, 0, 8 * self.A / self.G / MIB)

    def activations(self, tokens: Floats) -> Floats:
        """What gradient checkpointing keeps of a micro-batch: one bf16 hidden state for each layer."""
        return 2 * tokens * self.H * self.L / MIB

    def logits(self, tokens: Floats) -> Floats:
        """The logits of a micro-batch, at four bytes each."""
        return 4 * tokens * self.V / MIB
