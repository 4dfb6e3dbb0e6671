"""The optional columns that `stage_model_2` reads. One that is absent or blank is as in the measured runs."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from rlvrambench.errors import SuiteError
from rlvrambench.predictors.builtin.quantities import Quantities, column
from rlvrambench.predictors.builtin.staged.budget import typical_tokens
from rlvrambench.states import Bools, Floats
from rlvrambench.suite.models import LORA_RANK

WITH_CRITIC = ("ppo", "gae")  # of VERL's advantage estimators, only gae needs values
BATCHED_TOKENS = 8192  # VERL's default for the tokens of one vLLM pass
FEW_SEQUENCES, MANY_SEQUENCES = 100, 10_000  # the longest of few is typical, and the longest of many fills its cap

LIKE_DEVICE = "like_device_mib"  # the capacity of a measured device whose behaviour an unmeasured one starts from


class Runs(Quantities):
    """`Quantities`, and the choices that `stage_model_2` reads beside them. Each has one value for each run."""

    @cached_property
    def full_training(self) -> Bools:
        """Rank 0, or an adaptation that is not some kind of LoRA."""
        named_otherwise = self.text_is("adaptation", lambda text: text != "" and "lora" not in text)
        return np.asarray(named_otherwise | (column(self.frame, "lora_rank", LORA_RANK) == 0), dtype=bool)

    @cached_property
    def adapters(self) -> Floats:
        """The parameters of the actor's LoRA adapters."""
        return np.where(self.full_training, 0, self.A * column(self.frame, "lora_rank", LORA_RANK) / LORA_RANK)

    @cached_property
    def has_critic(self) -> Bools:
        """Whether the algorithm trains a value model beside the actor."""
        return self.text_is("algorithm", lambda text: text in WITH_CRITIC)

    @property
    def critic_adapters(self) -> Floats:
        """The parameters of the critic's adapters. It has its own rank, and by default is trained in full."""
        return self.A * column(self.frame, "critic_lora_rank", 0) / LORA_RANK

    @cached_property
    def weight_bytes(self) -> Floats:
        """Of one of the actor's weights: 2 for a 16-bit type however it is spelt, and otherwise 4."""
        return np.where(self.text_is("model_dtype", lambda text: "16" in text or "half" in text), 2.0, 4.0)

    @property
    def tensor_parallel(self) -> Floats:
        """The GPUs over which one copy of vLLM's weights is split."""
        return self["rollout_tp_size"]

    @property
    def nodes(self) -> Floats:
        """The machines that the GPUs are in."""
        return column(self.frame, "node_count", 1)

    @property
    def gathers_whole_model(self) -> Bools:
        """Without layered_summon, FSDP gathers every weight on every GPU in order to read the adapters."""
        layered = column(self.frame, "layered_summon", 1) > 0
        return ~layered & ~self.full_training & (self.G > 1)

    @property
    def batched_tokens(self) -> Floats:
        """The most tokens in one pass of vLLM."""
        return column(self.frame, "max_num_batched_tokens", BATCHED_TOKENS)

    @property
    def dynamic_batching(self) -> Bools:
        """Whether a budget of tokens sizes the actor's batches."""
        return ~np.isnan(column(self.frame, "actor_max_tokens_per_gpu", np.nan))

    @cached_property
    def training_tokens(self) -> Floats:
        """The tokens of the largest micro-batch that the actor trains on."""
        sequences = column(self.frame, "actor_micro_batch", np.nan)
        budget = column(self.frame, "actor_max_tokens_per_gpu", np.nan)
        if (np.isnan(sequences) & np.isnan(budget)).any():
            raise SuiteError("it needs actor_micro_batch for every configuration in configurations.csv")
        # A token budget cannot be filled with more than this GPU's part of one mini-batch.
        available = np.maximum(column(self.frame, "mini_batch_size", np.inf) * self["rollout_n"] / self.G, 1)
        dynamic = np.clip(budget, self._tokens_of(1), self._tokens_of(available))
        return np.where(np.isnan(budget), self._tokens_of(sequences), dynamic)

    @cached_property
    def scoring_tokens(self) -> Floats:
        """Likewise for computing log-probabilities. Where that has no size of its own, it takes the actor's."""
        actor_sequences = column(self.frame, "actor_micro_batch", np.nan)
        rollout = column(self.frame, "rollout_logprob_micro_batch", actor_sequences)
        reference = column(self.frame, "ref_logprob_micro_batch", actor_sequences)
        actor_budget = column(self.frame, "actor_max_tokens_per_gpu", np.nan)
        without_own_budget = np.fmax(self._tokens_of(np.fmax(rollout, reference)), actor_budget)
        return np.maximum(column(self.frame, "logprob_max_tokens_per_gpu", without_own_budget), self._tokens_of(1))

    def is_on(self, switch: str) -> Bools:
        """The value of a switch that is off unless it is given."""
        return column(self.frame, switch, 0) > 0

    def text_is(self, name: str, test: Callable[[str], bool]) -> Bools:
        """A test of a text column, which it sees in lower case, and as "" where that is absent or blank."""
        if name not in self.frame:
            return np.full(len(self.frame), test(""))
        codes, texts = pd.factorize(self.frame[name])  # a blank's code is -1, which takes the last answer
        return np.array([*(test(str(text).strip().lower()) for text in texts), test("")])[codes]

    def _tokens_of(self, sequences: Floats | int) -> Floats:
        """The worst micro-batch of so many sequences: the longest of the whole run, among typical ones."""
        typical, longest = self.lengths
        return np.asarray(longest + (sequences - 1) * typical)

    @cached_property
    def lengths(self) -> tuple[Floats, Floats]:
        """The tokens of a typical sequence, and of the longest that the run meets."""
        typical = typical_tokens(self.S)
        per_step = column(self.frame, "train_batch_size", 1) * self["rollout_n"]
        sequences_seen = self["total_training_steps"] * np.maximum(per_step, FEW_SEQUENCES)
        toward_cap = np.log(sequences_seen / FEW_SEQUENCES) / np.log(MANY_SEQUENCES / FEW_SEQUENCES)
        return typical, typical + np.minimum(toward_cap, 1) * (self.S - typical)
