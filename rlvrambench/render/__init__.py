"""Results as text, tables and pages. Nothing here computes a score.

- `document`: paragraphs and tables, for a terminal or Markdown. `phrases`: words for a run.
- `score`, `comparison`, `suites`, `advice` and `baseline_table`: the report of each command.
- `board` and `latex`: the board's tables. `site`: its files. `page/`: its web page and its picture.
- `ownership`: which existing files those may replace.
"""
