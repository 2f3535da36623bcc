"""Trace each message through a chain of stages, and derive the streams of that chain."""
