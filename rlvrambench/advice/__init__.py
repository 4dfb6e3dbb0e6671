"""Whether one VERL run fits: its overrides in, stage_model's estimate out."""
