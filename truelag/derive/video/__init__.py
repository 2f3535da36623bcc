"""Derive a camera's streams from the time codes in its frames."""
