"""Probe Vicon and OptiTrack motion capture, with the standard library alone."""
