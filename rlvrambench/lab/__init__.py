"""A lab's runs become a suite.

- `importing`: `import_runs`, which takes the steps below in order.
- `headers`: what a column's name means. `flags`: what the user adds to that. `layout`: both, for a whole file.
- `hints`: which flag would supply a column that is missing.
- `measurements`: how each run ended, and its peak.
- `configurations`: each run's configuration columns. `claims` reads those given twice, `verl_keys` those given as
  VERL's keys, and `models` finds their models.
- `runs`: `read_runs`, all of the above as one checked table. `caveats`: what predictors will not know of it.
- `grouping`: runs become labelled configurations. `ids`: their ids, and those of tasks and queries.
- `tasks`: queries and sources, by holding out or from `bundled_sources`. `matching`: a target's most similar source.
- `saving`: the suite's folder.
"""
