"""A policy server behind ZeroMQ."""
