"""VERL's keys as our configuration columns, for both `lab` and `advice`; and reading a launch.

The keys:

- `keys`: `KEYS`, the modelled keys, and `parse_value`.
- `configuration`: `columns_of` and `with_verl_defaults`, from their values to our columns.
- `harmless`, `unmodelled`: the other keys of VERL 0.4 to 0.9.1.
- `bearing`: `classify`, which puts any key in one of four classes, and `is_usual`.
- `near_miss`: the key that an unknown one was meant to be.

Reading a launch, which alone loads Hydra and OmegaConf. Start at `request.read_request`, which uses, in order:

- `words` and `command`: split a pasted command, and sort its words.
- `config_file` and `overrides`: read a file, and one override.
- `tree` and `interpolation`: apply the overrides, and resolve `${...}`.
- `launch`: `Launch`, the result.
"""
