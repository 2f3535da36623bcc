"""Compute on arrays that are too long for memory, one block at a time."""
