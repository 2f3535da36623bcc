"""Statistics, findings, profile fitting and the report."""
