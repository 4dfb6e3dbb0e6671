"""Join predictions to a suite's queries, or report every problem.

- `submission`: `Submission`, valid predictions in the suite's order.
- `reading`: `check` and `load_submission`, from a file, a DataFrame or a mapping.
- `joining` checks the ids, and `answers` the labels, peaks and probabilities.
- `frames`: predictions that are held in memory. `units`: peaks that are not in MiB.
- `validation`: `validate`.
"""
