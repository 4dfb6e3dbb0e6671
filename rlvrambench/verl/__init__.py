"""VERL's keys as our configuration columns, for both `lab` and `advice`.

- `keys`: the keys that bear on memory.
- `overrides`: `read_overrides`, which reads them from a launch command.
"""
