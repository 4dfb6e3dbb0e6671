"""The built-in predictors.

- `registry`: `BUILT_INS`, every one by name.
- `published`: RLVRAMBench's formulas. `learned`: scikit-learn estimators, and `from_estimator`.
- `stage_model`: this project's own.
- `terms`: the quantities that they share.
"""
