"""Load, run and audit a predictor.

- `runner`: `predict`, `baseline` and `run`, one task at a time. `loading` finds the predictor, `alignment` tells
  which target each of its answers is for, and `answers` checks them.
- `audit`: the rerun that looks for leaks, in a `fresh_process`.
- `builtin`: the baselines' formulas. `baselines`: their answers on a suite.
"""
