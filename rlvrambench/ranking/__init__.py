"""Comparison, entries and the board.

- `entry`: `Entry`. `lookup`: the entry that a path or a name stands for.
- `stored`, `metadata` and `names`: submitted entries, and the rules for them. `submit` stores one.
- `score_entry`: `score`. `comparison`: `compare`, which finds a `difference` for each metric.
- `field`: everyone who is on a board. `standings`: their order in one scope. `board`: `Board` and `rank`.
"""
