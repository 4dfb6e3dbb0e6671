"""Metrics, resampling and `Score`.

- `evidence`: `Evidence`, a submission's answers beside the measurements, grouped into settings.
- `counts`: the formulas that need only a confusion matrix.
- `metrics`: `METRICS`, the one declaration of each metric. `block`: `Block`, all of them for one scope.
- `draws`: random sums of settings. From them come the intervals and paired tests of labels (`resampling`) and of
  mean errors (`losses`).
- `scope`: `Scope`, which is one suite, one track, or all suites pooled.
- `score`: `Score`. `details` lists its queries, `groups` splits them by a column, and `figure` draws it.
"""
