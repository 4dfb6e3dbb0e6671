"""VERL's keys as our configuration columns, for both `lab` and `advice`.

- `keys`: `KEYS`, the modelled keys, and `parse_value`.
- `configuration`: `columns_of` and `with_defaults`, from their values to our columns.
- `harmless`, `unmodelled`: the other keys of VERL 0.4 to 0.9.1.
- `bearing`: `classify`, which puts any key in one of four classes, and `is_usual`.
- `overrides`: `read_overrides`, which reads them from a launch command.
"""
