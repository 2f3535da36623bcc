"""Measure how long `time.sleep` takes. Tests add this package to a copy of truelag as `truelag.probes.sleep`."""
