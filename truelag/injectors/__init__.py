"""Replay a profile's timing into a simulation. Importing this package loads nothing heavier than numpy."""

from truelag.injectors import _migration
from truelag.injectors.chunks import ChunkLine
from truelag.injectors.delay_line import DelayLine

__all__ = ["ChunkLine", "DelayLine"]

_migration.register_old_modules()
