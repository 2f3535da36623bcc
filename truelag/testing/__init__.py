"""Provide test servers for tests and emulated labs. No other package imports this one."""
