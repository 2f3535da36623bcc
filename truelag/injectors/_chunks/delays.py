"""Read the delay of each request from a `DelayLine`, which keeps the positions in the recording and the draws.

The line's own output is of no use here. It is the newest message that has arrived, so a later and faster message
would hide a slow one, whereas a client waits for the one reply that it asked for.
"""

from __future__ import annotations

import numpy as np

from truelag.core.units import SECOND
from truelag.injectors._engine.backends import NUMPY, Array
from truelag.injectors._engine.rules import ROUNDING_TOLERANCE
from truelag.injectors.delay_line import DelayLine

_NEVER = 2**40  # steps


def next_lags(line: DelayLine, num_envs: int) -> Array:
    """Step the line, and return the steps that a request made now would take in each environment, or -1 if lost."""
    line.step(np.zeros(num_envs, dtype=bool))
    lags = line._lookup.read(line._step - 1).astype(np.int64) // num_envs
    return np.where(lags > line._config.max_lag, -1, lags)


def just_reset(line: DelayLine) -> Array:
    """Return a numpy mask of the environments that were reset and have not been stepped since."""
    return NUMPY.asarray(line._cursor.just_reset)


def timeout_steps(line: DelayLine) -> int:
    """Return the line's `max_delay` in whole steps, at least one."""
    steps = line._config.max_delay_ns / SECOND / line._config.dt
    return int(np.clip(np.ceil(steps - ROUNDING_TOLERANCE), 1, _NEVER))
