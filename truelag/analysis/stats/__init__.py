"""Compute a stream's statistics: percentiles, confidence intervals, age, stalls and loss."""
