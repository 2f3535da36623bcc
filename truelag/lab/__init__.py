"""Several hosts or processes at once."""
