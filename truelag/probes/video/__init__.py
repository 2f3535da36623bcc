"""Measure a camera's delay: show the time on a screen, and read it back from the camera's frames."""
