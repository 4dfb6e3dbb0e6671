"""Read a table as people save it, and write files whole or not at all.

- `reading`: `read_bytes`, `read_text` and `read_json_object`, each within a limit.
- `writing`: `write_files`, `swap_in` and `check_outputs`. `signals`: when they may be interrupted.
- `bundled`: where the data and the baselines' predictions are.
- `csv_reader`: `read_table`, the one CSV reader. `lines`, `header`, `records` and `rows` are its steps.
- `table`: `Table`, the cells that it returns; `ids`: checking and finding their ids; `values`: parsing their numbers.
- `formats`: JSON and CSV text. `drift`: whether generated files are stale.
"""
