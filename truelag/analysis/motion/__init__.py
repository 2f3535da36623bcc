"""Measure delays that only motion shows: an actuator's dead time, and how far motion capture trails the robot."""
