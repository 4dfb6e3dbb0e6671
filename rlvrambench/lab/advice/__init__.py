"""Whether one VERL launch fits. Start at `answer.advise`; `judge` has the three rules that give a verdict."""
