"""What VERL makes of a launch: its keys, its command line and config, our columns for it, and its start rules."""
