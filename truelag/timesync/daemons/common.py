"""What the readers of several daemons share."""

from __future__ import annotations

from truelag.core.clock_log import LOCKED, LOCKING

NUMBER = r"[-+]?\d{1,20}(?:\.\d+)?(?:e(?:-\d{1,3}|\+?0?[01]?\d))?"

STEP_THRESHOLD_S = 0.128
"""Beyond this NTP itself holds a clock to be out of step, whatever its daemon's state."""


def state_at(offset_s: float) -> str:
    """For a daemon that follows a source, and has no word for being locked to it."""
    return LOCKED if abs(offset_s) <= STEP_THRESHOLD_S else LOCKING
