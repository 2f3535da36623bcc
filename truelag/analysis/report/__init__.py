"""Render a run, a lab or a gate's result as one HTML page."""
