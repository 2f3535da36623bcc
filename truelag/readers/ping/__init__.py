"""Read the output of ping, on any system, and of fping."""
