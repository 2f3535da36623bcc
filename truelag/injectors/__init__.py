"""Replay a profile's timing into a simulation. Importing this loads nothing heavier than numpy."""

from truelag.injectors.chunks import ChunkLine
from truelag.injectors.delay_line import DelayLine

__all__ = ["ChunkLine", "DelayLine"]
