"""stage_model_2 as `advise` uses it: with real sequence lengths, and the costs that no suite has a column for.

These costs follow from VERL's source, but for ASLEEP_MIB. Sizes are MiB on one GPU.
"""

import math
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlvrambench.files.reading import DATA, MIB
from rlvrambench.predictors.builtin import stage_model_2
from rlvrambench.predictors.builtin.quantities import column
from rlvrambench.predictors.builtin.stage_model_2 import BATCH, HELD, PRIORS, StageModel2, one_layer_activations
from rlvrambench.predictors.builtin.staged.budget import Allocation, log10_steps
from rlvrambench.predictors.builtin.staged.model import SAME_DEVICE
from rlvrambench.predictors.builtin.staged.runs import LIKE_DEVICE, Runs
from rlvrambench.states import Bools, Floats, Ints
from rlvrambench.suite.columns import CAPACITY, KEY, MEASURED_PEAK, OBSERVED
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import shared_suite

MEAN_LENGTH = "mean_length"  # prompt plus response; blank for the guess from their caps
AT_CAPS = math.inf  # as a mean length
AS_LOGGED = "as_logged"  # for a run: no batch is taken to have been fuller than its mean length shows
SOFT_CAPPED, PADDED, ENTROPY, NOT_CHECKPOINTED = "soft_capped_logits", "padded", "entropy", "not_checkpointed"
SENDS_BASE_MODEL = "sends_base_model"  # vLLM starts with dummy weights, so a LoRA run's first sync sends them all
CORRECTION = "correction from your runs"  # a column of MiB, and its name among a stage's parts

# Without it, the update's estimate is 562 to 2,569 MiB under that of the eight runs whose lengths were forced.
ASLEEP_MIB = 2400
FITTED_TERMS = DATA / "fitted_terms.csv"  # a test fits them anew, and prints the file if it is stale

_SHOWN = (
    *("suite", KEY, "model_id", CAPACITY, "algorithm", "adaptation", "gpu_count", "vllm_gpu_memory_utilization"),
    *("actor_micro_batch", "parameter_offload", "free_cache_engine", OBSERVED, MEASURED_PEAK),
)


class Launches(Runs):
    """`Runs` whose sequence lengths may be known."""

    @cached_property
    def longest_allowed(self) -> Floats:
        """The tokens of a sequence that fills its caps, unless max_model_len cuts it short."""
        return np.where(self.is_on(PADDED), self.S, np.minimum(self.S, column(self.frame, "max_model_len", self.S)))

    @cached_property
    def lengths(self) -> tuple[Floats, Floats]:
        """The tokens of a typical sequence, and of the longest that the run meets."""
        guess, longest_guess = Runs(self.frame).lengths
        mean = np.where(self.is_on(PADDED), self.S, column(self.frame, MEAN_LENGTH, guess))
        toward_cap = np.divide(longest_guess - guess, self.S - guess, out=np.ones(len(guess)), where=guess < self.S)
        typical = np.minimum(mean, self.longest_allowed)
        return typical, typical + np.where(self.is_on(AS_LOGGED), 0, toward_cap) * (self.longest_allowed - typical)

    @cached_property
    def update_sequences(self) -> Floats:
        """One GPU's part of a mini-batch."""
        return np.maximum(column(self.frame, "mini_batch_size", 1) * self["rollout_n"] / self.G, 1)

    @cached_property
    def training_tokens(self) -> Floats:
        """The tokens of the largest micro-batch that the actor trains on."""
        return self._as_filled(super().training_tokens, "actor_max_tokens_per_gpu", self.update_sequences)

    @cached_property
    def scoring_tokens(self) -> Floats:
        """Likewise for computing log-probabilities."""
        step_sequences = np.maximum(column(self.frame, "train_batch_size", 1) * self["rollout_n"] / self.G, 1)
        return self._as_filled(super().scoring_tokens, "logprob_max_tokens_per_gpu", step_sequences)

    def _as_filled(self, tokens: Floats, budget_column: str, sequences: Floats) -> Floats:
        """VERL spreads sequences evenly over as few batches as hold them, which can leave half of a budget empty."""
        budget, length = column(self.frame, budget_column, np.nan), self.lengths[0]
        batches = np.ceil(sequences * length / budget)
        filled = np.maximum(np.floor(sequences / batches), 1) * length
        return np.where(self.is_on(AS_LOGGED), np.fmin(tokens, filled), tokens)


class Estimator(StageModel2):
    """The fit to the bundled runs and to some of a lab's."""

    def _stages(self, runs: pd.DataFrame) -> dict[str, list[Allocation]]:
        launches = Launches(runs)
        stages, trained, scored = stage_model_2.stages(launches), launches.training_tokens, launches.scoring_tokens
        # Soft-capping holds two further bf16 copies of the logits. With entropy, their gradient is not made in place.
        capped, entropy = launches.is_on(SOFT_CAPPED), launches.is_on(ENTROPY)
        unchecked = launches.is_on(NOT_CHECKPOINTED) * (launches.L - 1) * one_layer_activations(launches, trained)
        training = unchecked + (capped + entropy / 2) * launches.logits(trained)
        scoring = capped * launches.logits(scored)
        held = Allocation(HELD, training + scoring / 2, "held", follows_lengths=True)
        # To be sent, the base model is moved to the CPU and back, while FSDP still holds the gathered weights.
        base_model = launches.is_on(SENDS_BASE_MODEL) * launches.weight_bytes * launches.P / MIB

        stages["generation"].append(held)
        stages["weight_sync"] += [held, Allocation("a copy of the base model", base_model)]
        stages["log_probs"].append(Allocation(BATCH, scoring, "batch", follows_lengths=True))
        stages["actor_update"].append(Allocation(BATCH, training, "batch", follows_lengths=True))
        stages["actor_update"].append(Allocation("vLLM asleep", np.where(launches.free_cache_engine, ASLEEP_MIB, 0)))
        return {stage: [*parts, Allocation(CORRECTION, column(runs, CORRECTION, 0))] for stage, parts in stages.items()}

    def device_of(self, runs: pd.DataFrame) -> Ints:
        """Each run's place in `devices`; one past the end for a device that no source ran on."""
        return np.where(_is_look_alike(runs), len(self.devices), super().device_of(runs))


def _is_look_alike(runs: pd.DataFrame) -> Bools:
    """Whether a run's GPU has the size of a measured one, but another vendor."""
    capacity, vendors_own = column(runs, CAPACITY), column(runs, LIKE_DEVICE, np.nan)
    measured = bundled_runs()[CAPACITY].unique()
    has_measured_size = (np.abs(measured / capacity[:, None] - 1) < SAME_DEVICE).any(axis=1)
    return np.asarray(has_measured_size & (np.abs(vendors_own / capacity - 1) >= SAME_DEVICE))


@cache
def bundled_runs() -> pd.DataFrame:
    """Every bundled run, once, with the name of its `suite`."""
    frames = [shared_suite(name).measured_runs().assign(suite=name) for name in BUNDLED]
    return stacked(frames).drop_duplicates([KEY, OBSERVED, MEASURED_PEAK])


@cache
def measured_device_of(vendor: str | None) -> float:
    """The capacity of a vendor's GPU among the bundled runs, which its other GPUs start from; NaN if there is none."""
    runs = bundled_runs()
    return float(runs.loc[runs["accelerator"].str.partition(" ")[0] == vendor, CAPACITY].max())


def fit(own: pd.DataFrame) -> Estimator:
    """The estimator, with these runs of a lab's as further sources."""
    own = own[~_is_look_alike(own)] if len(own) else own
    if own.empty:
        return _bundled_fit()
    # A run whose lengths were not recorded cannot show that a token costs less on its device.
    priors = {"batch": replace(PRIORS["batch"], device_spread=0)} if own[MEAN_LENGTH].isna().any() else {}
    return Estimator(stacked([bundled_runs(), own]), priors)


@cache
def _bundled_fit() -> Estimator:
    """The terms are stored, since loading SciPy to fit them would take a third of an answer's time."""
    return Estimator(bundled_runs(), terms=pd.read_csv(FITTED_TERMS, index_col="device_mib").to_numpy())


def stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Several tables of runs as one. A column that is all blank says nothing, and would change the others' type."""
    return pd.concat([frame.dropna(axis=1, how="all") for frame in frames if len(frame)], ignore_index=True)


def nearest_run(own: pd.DataFrame, row: dict[str, Any]) -> dict[str, Any]:
    """The suite, id, main columns and outcome of the run that is most like a launch: a lab's, or a bundled one."""
    runs = stacked([own, bundled_runs()])
    distances = np.abs(_coordinates(Runs(runs)) - _coordinates(Runs(pd.DataFrame([row])))).sum(axis=1)
    run = runs.iloc[[int(distances.argmin())]].to_dict("records")[0]
    return {name: None if pd.isna(run[name]) else run[name] for name in _SHOWN}


def _coordinates(runs: Runs) -> Floats:
    """Sizes count by their ratio. The weights put the device first, and then the model and how it is trained."""
    weighted = [
        (8, np.log(runs.C)),
        (6, np.log(runs.P)),
        (3, runs.full_training),
        (3, runs.has_critic),
        (2, np.log(runs.G)),
        (2, runs.parameter_offload),
        (2, runs.free_cache_engine),
        (10, runs["vllm_gpu_memory_utilization"]),
        (0.5, np.log(runs.b)),
        (0.25, np.log(runs.S)),
        (0.05, log10_steps(runs.frame)),
    ]
    return np.column_stack([weight * values for weight, values in weighted])
