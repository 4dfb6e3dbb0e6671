"""Measuring a real run from outside it, and the record that this leaves."""
