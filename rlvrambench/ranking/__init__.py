"""Comparison, entries and the board.

- `comparison`: `compare`.
- `entries`: `Entry`, and how it is stored.
- `field`: everyone who is on a board. `standings`: their order in one scope. `board`: `Board` and `rank`.
"""
