"""Implement the Isaac Lab adapter. Everything in this package is private.

task           delays a whole manager-based task, once its environment is built
observations   delays its observation terms, out of sight of the exporters
direct         is the mixin for the direct workflow
command        delays what a direct task sends to its actuators
runtime        knows of Newton's stepping and of LEAPP's tracing
"""
