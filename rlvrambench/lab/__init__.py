"""For people who train with VERL: record runs, import them as a suite, and ask whether a launch will fit."""
