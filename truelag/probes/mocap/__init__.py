"""Motion capture: Vicon and OptiTrack. Needs the standard library alone."""
