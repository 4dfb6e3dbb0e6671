"""VERL's keys as our configuration columns, for both `lab` and `advice`; and reading a launch."""
