"""The built-in predictors, by name."""

from dataclasses import dataclass
from functools import cache

from rlvrambench.predictors.builtin import learned, stage_model, stage_model_2
from rlvrambench.predictors.builtin import published as p
from rlvrambench.suite.folder import BUNDLED
from rlvrambench.suite.loading import resolve
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import Predictor


@dataclass(frozen=True)
class BuiltIn:
    """A baseline.

    Attributes:
        predict: Its function of a task.
        description: Its method, in a sentence.
        blind_on: The bundled suites whose labels played no part in making it.
        ours: Whether this project made it. The others were published with RLVRAMBench.
        added_later: Whether it came after the first release, so that a stored entry may have its name.
    """

    predict: Predictor
    description: str
    blind_on: tuple[str, ...] = ()
    ours: bool = False
    added_later: bool = False

    def label_use(self, suite: Suite) -> str:
        """No baseline was made with a lab's own labels in view, but a copy of a bundled suite is still that suite."""
        copied = [name for name in BUNDLED if not _query_ids(name).isdisjoint(suite.query_set.ids)]
        return "blind" if set(copied) <= set(self.blind_on) else "post_hoc"


@cache
def _query_ids(bundled: str) -> frozenset[str]:
    return frozenset(resolve(bundled).query_set.ids)


_LORA = (p.ds3_lora, p.frozen_base)
_SHARE = "plus vLLM's share of the device"
_BATCH = "plus vLLM's share, activations and logits"

BUILT_INS = {
    "always_approve": BuiltIn(p.always("within_margin"), "Approves every run.", blind_on=BUNDLED),
    "always_reject": BuiltIn(p.always("memory_failure"), "Expects every run to fail.", blind_on=BUNDLED),
    "source_label": BuiltIn(p.source_label, "Copies the label of the query's matched source.", blind_on=BUNDLED),
    "ds3_full": BuiltIn(p.total(p.ds3_full), "DeepSpeed's ZeRO-3 estimate for full training.", blind_on=BUNDLED),
    "ds3_full+reservation": BuiltIn(p.total(p.ds3_full, p.reservation), f"ZeRO-3 for full training, {_SHARE}."),
    "ds3_full+reservation+activations": BuiltIn(
        p.total(p.ds3_full, p.reservation, p.activations), f"ZeRO-3 for full training, {_BATCH}."
    ),
    "ds3_lora+frozen_base": BuiltIn(p.total(*_LORA), "ZeRO-3 for the adapters, over frozen bf16 weights."),
    "ds3_lora+frozen_base+reservation": BuiltIn(
        p.total(*_LORA, p.reservation), f"ZeRO-3 for the adapters and frozen weights, {_SHARE}."
    ),
    "ds3_lora+frozen_base+reservation+activations": BuiltIn(
        p.total(*_LORA, p.reservation, p.activations),
        f"ZeRO-3 for the adapters and frozen weights, {_BATCH}.",
    ),
    "ds2_full": BuiltIn(p.total(p.ds2_full), "DeepSpeed's ZeRO-2 estimate for full training.", blind_on=BUNDLED),
    "ds2_full+reservation": BuiltIn(p.total(p.ds2_full, p.reservation), f"ZeRO-2 for full training, {_SHARE}."),
    "analytic_bf16": BuiltIn(p.analytic(2), "The largest of four stage budgets, at 2 bytes a weight."),
    "analytic_fp32_master": BuiltIn(p.analytic(4), "The largest of four stage budgets, at 4 bytes a weight."),
    "calibrated_bf16": BuiltIn(p.calibrated_bf16, "The 2-byte budget, less its mean error on the sources."),
    "component_regression": BuiltIn(
        learned.component_regression, "A non-negative fit of the peak to eight components.", blind_on=("scale",)
    ),
    "logistic": BuiltIn(learned.logistic, "Logistic regression on the eight components.", blind_on=("scale",)),
    "random_forest": BuiltIn(
        learned.random_forest, "50 seeded trees on the eight components.", blind_on=("frontier",), ours=True
    ),
    "stage_model": BuiltIn(
        stage_model.predict,
        "Four stage budgets whose physical terms are fitted to the sources.",
        blind_on=("frontier",),
        ours=True,
    ),
    "stage_model_2": BuiltIn(
        stage_model_2.predict,
        "Five stage budgets that also cover full training, a critic and tensor parallelism.",
        ours=True,
        added_later=True,
    ),
}
