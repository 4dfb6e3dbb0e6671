"""What `stage_model` and `stage_model_2` share. docs/stage-model.md gives the reasoning.

- `budget`: `Budget`, each stage's memory as a sum of named `Part`s, some of them scaled by a fitted term.
- `fit`: `fit_terms`, the most probable terms of each kind of device, from their `Prior`s and measured runs.
- `estimate`: `Estimate`, and `decide`, which turns stage peaks and spreads into probabilities and a label.
- `model`: `StagedModel`, which joins the three. A model is a subclass that supplies its own budget.

`stage_model` is frozen, so a change to those four must leave its answers as they are. Only `stage_model_2` uses:

- `recipe`: `Recipe`, how a run trains, read from optional columns.
- `full_budget`: its five stages, and the least share in which vLLM starts.
"""
