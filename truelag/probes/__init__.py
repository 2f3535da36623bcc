"""Measure live sources. `registry` lists the probes, and each kind of source has its own package."""
