"""Comparison, entries and the board."""
