"""Evaluate policies under a profile's timing."""
