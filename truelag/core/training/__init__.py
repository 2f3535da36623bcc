"""Decide what to train with, for `truelag export`, `truelag evaluate` and the simulator adapters alike."""
