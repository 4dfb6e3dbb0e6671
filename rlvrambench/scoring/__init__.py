"""Metrics, resampling and `Score`."""
