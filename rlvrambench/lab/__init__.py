"""A lab's runs become a suite.

- `importing`: `import_runs`.
"""
