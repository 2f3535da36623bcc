"""Measure several hosts or processes at once."""
