"""Define what one episode gives."""

from __future__ import annotations

from typing import NamedTuple

from truelag.core.stream import Floats, Ints

METRICS = {
    "speed_mps": ("forward speed", "m/s"),
    "tracking_error_mps": ("tracking error", "m/s"),
    "action_rate_radps": ("action rate", "rad/s"),
    "effort_nm": ("effort", "N·m"),
}
"""The name in words and the unit of each metric, by its JSON key."""


class Track(NamedTuple):
    """Hold the motion of a robot through an episode, and a little past its fall. Its limbs' tips count as bodies."""

    times_s: Floats  # shape (frames,), about 20 ms apart
    positions: Floats  # in the world's frame, in metres, shape (frames, bodies, 3). Body 0 is the base
    parents: Ints  # the index of each body's parent, and 0 for the base
    ages_s: Floats  # of the state behind the action at the motors, shape (frames,)
    fell_s: float | None


class Outcome(NamedTuple):
    """Hold the result of one episode. Its metrics cover the time for which the robot stood."""

    fell: bool
    stood_s: float
    metrics: dict[str, float]
    track: Track | None = None
