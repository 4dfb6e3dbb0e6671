"""The built-in predictors, by name."""

from dataclasses import dataclass

from rlvrambench.predictors.builtin import learned, stage_model
from rlvrambench.predictors.builtin import published as p
from rlvrambench.suite.suite import Suite
from rlvrambench.suite.tasks import Predictor


@dataclass(frozen=True)
class BuiltIn:
    predict: Predictor
    description: str
    blind: bool | tuple[str, ...] = False  # on every suite, or on the bundled suites named

    def label_use(self, suite: Suite) -> str:
        blind = self.blind if isinstance(self.blind, bool) else suite.bundled and suite.name in self.blind
        return "blind" if blind else "post_hoc"


_LORA = (p.ds3_lora, p.frozen_base)
_SHARE = "plus vLLM's share of the device"
_BATCH = "plus vLLM's share, activations and logits"

BUILT_INS = {
    "always_approve": BuiltIn(p.always("within_margin"), "Approves every run.", blind=True),
    "always_reject": BuiltIn(p.always("memory_failure"), "Expects every run to fail.", blind=True),
    "source_label": BuiltIn(p.source_label, "Copies the label of the query's matched source.", blind=True),
    "ds3_full": BuiltIn(p.total(p.ds3_full), "DeepSpeed's ZeRO-3 estimate for full training.", blind=True),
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
    "ds2_full": BuiltIn(p.total(p.ds2_full), "DeepSpeed's ZeRO-2 estimate for full training.", blind=True),
    "ds2_full+reservation": BuiltIn(p.total(p.ds2_full, p.reservation), f"ZeRO-2 for full training, {_SHARE}."),
    "analytic_bf16": BuiltIn(p.analytic(2), "The largest of four stage budgets, at 2 bytes a weight."),
    "analytic_fp32_master": BuiltIn(p.analytic(4), "The largest of four stage budgets, at 4 bytes a weight."),
    "calibrated_bf16": BuiltIn(p.calibrated_bf16, "The 2-byte budget, less its mean error on the sources."),
    "component_regression": BuiltIn(
        learned.component_regression, "A non-negative fit of the peak to eight components.", blind=("scale",)
    ),
    "logistic": BuiltIn(learned.logistic, "Logistic regression on the eight components.", blind=("scale",)),
    "random_forest": BuiltIn(learned.random_forest, "50 seeded trees on the eight components."),
    "stage_model": BuiltIn(stage_model.predict, "Four stage budgets whose physical terms are fitted to the sources."),
}
