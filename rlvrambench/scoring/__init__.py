"""Metrics, resampling and `Score`.

- `evidence`: `Evidence`, a submission's answers beside the measurements, grouped into settings.
- `counts`: the formulas that need only a confusion matrix.
- `metrics`: `METRICS`, the one declaration of each metric. `block`: `Block`, all of them for one scope.
- `draws`: random sums of settings. `resampling`: the intervals and the paired test that are made from them.
- `score`: `Score`. `details`: its table of every query, and its commonest mistakes.
"""
