"""Results as text, tables and pages. Nothing here computes a score.

- `document`: paragraphs and tables, for a terminal or Markdown. `phrases`: words for a run.
- `score`, `comparison`, `suites`, `advice` and `baseline_table`: the report of each command.
- `board` and `latex`: the board's tables. `site`: its files, among them the page.
- `ownership`: which existing files those may replace.
"""
