"""Load, run and audit a predictor.

- `runner`: `predict` and `run`, one task at a time.
- `audit`: the rerun that looks for leaks.
- `builtin`: the baselines' formulas. `baselines`: their answers on a suite.
"""
