from parts import budget


def predict(task):
    overheads = (task.sources.max_completed_run_peak_mib - budget(task.sources)).dropna()
    return budget(task.targets) + (overheads.median() if len(overheads) else 4096)
