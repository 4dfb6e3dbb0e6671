"""Find, load and check a suite, and hand out its tasks."""
