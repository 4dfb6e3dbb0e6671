"""The built-in predictors, by name. Their code is imported when one is run, because scoring needs none of it."""

from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name

from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import shared_suite
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import Predictor


@dataclass(frozen=True)
class BuiltIn:
    """A baseline."""

    function: str  # of a task, as module:name in this folder
    description: str
    blind_on: tuple[str, ...] = ()  # the bundled suites whose labels played no part in making it
    ours: bool = False  # the others were published with RLVRAMBench
    added_later: bool = False  # after the first release, so a stored entry may have its name

    @property
    def predict(self) -> Predictor:
        """Its function of a task."""
        predictor: Predictor = resolve_name(f"rlvrambench.predictors.builtin.{self.function}")
        return predictor

    def label_use(self, suite: Suite) -> str:
        """No baseline was made with a lab's own labels in view, but a copy of a bundled suite is still that suite."""
        copied = [name for name in BUNDLED if not _query_ids(name).isdisjoint(suite.query_set.ids)]
        return "blind" if set(copied) <= set(self.blind_on) else "post_hoc"


@cache
def _query_ids(bundled: str) -> frozenset[str]:
    return frozenset(shared_suite(bundled).query_set.ids)


_SHARE = "plus vLLM's share of the device"
_BATCH = "plus vLLM's share, activations and logits"

BUILT_INS = {
    "always_approve": BuiltIn("published:always_approve", "Approves every run.", blind_on=BUNDLED),
    "always_reject": BuiltIn("published:always_reject", "Expects every run to fail.", blind_on=BUNDLED),
    "source_label": BuiltIn(
        "published:source_label", "Copies the label of the query's matched source.", blind_on=BUNDLED
    ),
    "ds3_full": BuiltIn("published:ds3_full", "DeepSpeed's ZeRO-3 estimate for full training.", blind_on=BUNDLED),
    "ds3_full+reservation": BuiltIn("published:ds3_full_share", f"ZeRO-3 for full training, {_SHARE}."),
    "ds3_full+reservation+activations": BuiltIn("published:ds3_full_batch", f"ZeRO-3 for full training, {_BATCH}."),
    "ds3_lora+frozen_base": BuiltIn("published:ds3_lora", "ZeRO-3 for the adapters, over frozen bf16 weights."),
    "ds3_lora+frozen_base+reservation": BuiltIn(
        "published:ds3_lora_share", f"ZeRO-3 for the adapters and frozen weights, {_SHARE}."
    ),
    "ds3_lora+frozen_base+reservation+activations": BuiltIn(
        "published:ds3_lora_batch",
        f"ZeRO-3 for the adapters and frozen weights, {_BATCH}.",
    ),
    "ds2_full": BuiltIn("published:ds2_full", "DeepSpeed's ZeRO-2 estimate for full training.", blind_on=BUNDLED),
    "ds2_full+reservation": BuiltIn("published:ds2_full_share", f"ZeRO-2 for full training, {_SHARE}."),
    "analytic_bf16": BuiltIn("published:analytic_bf16", "The largest of four stage budgets, at 2 bytes a weight."),
    "analytic_fp32_master": BuiltIn(
        "published:analytic_fp32_master", "The largest of four stage budgets, at 4 bytes a weight."
    ),
    "calibrated_bf16": BuiltIn("published:calibrated_bf16", "The 2-byte budget, less its mean error on the sources."),
    "component_regression": BuiltIn(
        "learned:component_regression", "A non-negative fit of the peak to eight components.", blind_on=("scale",)
    ),
    "logistic": BuiltIn("learned:logistic", "Logistic regression on the eight components.", blind_on=("scale",)),
    "random_forest": BuiltIn(
        "learned:random_forest", "50 seeded trees on the eight components.", blind_on=("frontier",), ours=True
    ),
    "stage_model": BuiltIn(
        "stage_model:predict",
        "Four stage budgets whose physical terms are fitted to the sources.",
        blind_on=("frontier",),
        ours=True,
    ),
    "stage_model_2": BuiltIn(
        "stage_model_2:predict",
        "Five stage budgets that also cover full training, a critic and tensor parallelism.",
        ours=True,
        added_later=True,
    ),
}
