"""Wrap the operating system: worker processes, signals, sockets and pacing. Needs the standard library alone."""
