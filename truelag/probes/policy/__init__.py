"""Probe a policy server behind ZeroMQ, or act as one."""
