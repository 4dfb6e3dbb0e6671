"""The built-in predictors.

- `registry`: `BUILT_INS`, every one by name.
- `published`: RLVRAMBench's formulas. `learned`: scikit-learn estimators, and `from_estimator`.
- `stage_model` and `stage_model_2`: this project's own. `staged`: what they are built from.
- `quantities`: the symbols that they share.
"""
