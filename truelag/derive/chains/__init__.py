"""Trace each message through a chain of stages, and derive the streams of that chain."""

from truelag.derive.chains.streams import as_run as as_run
