"""A lab's runs become a suite. Start at `suite.import_runs`.

`export` reads a CSV file, with the help of `headers`, `cells`, `configurations` and `endings`, and `records` reads a
folder. Both give `runs.LabRuns`, which `runs` groups into labelled configurations, and `tasks` makes queries of.
"""
