"""Read a table as people save it, and write files whole or not at all."""
