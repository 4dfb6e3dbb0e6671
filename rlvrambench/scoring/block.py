"""`Summary`, as predictors/baselines.py imports it."""

from rlvrambench.scoring.summary import Summary

Block = Summary
