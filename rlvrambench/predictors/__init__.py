"""Load, run and audit a predictor."""
