"""Streams, runs and profiles, their files, durations and errors. Imports numpy at most."""
