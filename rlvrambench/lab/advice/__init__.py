"""Whether one VERL run fits: its launch in, stage_model_2's estimate out. Start at `verdict.advise`."""
