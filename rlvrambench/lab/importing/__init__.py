"""A lab's runs become a suite.

- `columns`: which column of a file of runs holds what, by its name or by the user's flags.
- `outcomes`: how each run ended, and its peak.
- `configurations`: what each run was launched with.
- `records`: a folder of records, read as such a file.
- `runs`: all of that as one checked table.
- `tables`: the suite's configurations, outcomes, queries and sources.
- `importing`: `import_runs`, which takes these steps and writes the folder.
"""
