"""Every column name; find, load and check a suite; hand out its tasks.

- `columns`: the one declaration of each column of a suite's tables. `frames`: those tables, typed.
- `locations`: `locate`, and the names of the bundled suites. `folder`: opening one table of a suite.
- `queries`: `Queries`, all that validation may see.
- `suite`: `Suite`. `loading`: `load_suite`, which checks the tables against each other and joins them.
- `setting_ids` names each query's setting, and `thresholds` gives its margin limit and capacity.
- `tasks`: `Task`, what a predictor is handed. `defaults`: what it is told of a blank or absent column.
- `architectures`: models' shapes and parameter counts. `models`: `find_model`, by id, path or config.json.
- `manifest` reads and checks manifest.json, and `write_manifest` makes it.
"""
