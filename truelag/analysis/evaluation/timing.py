"""Describe the timing of one episode, and work out beforehand when each message is read and applied.

The rules are those of `DelayLine`. Knowing the whole schedule lets MuJoCo take many physics steps in one call.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.chain import ACTION, OBSERVATION
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.profile import Profile
from truelag.core.stream import Floats, Ints
from truelag.core.training.control_loop import control_loop
from truelag.core.units import MISSING, SECOND

_NEVER = np.iinfo(np.int64).max


class Start(NamedTuple):
    """Say where in a profile an episode begins."""

    recording: int  # the index of a mix's part, and else 0
    position: float  # as a share of each channel's length


class Timing(NamedTuple):
    """Hold the delay of a message sent in each physics step of an episode, in nanoseconds, or MISSING if it is lost."""

    dt_s: float
    period_s: float  # of the policy's loop
    observation_ns: Ints  # shape (steps,)
    action_ns: Ints

    @classmethod
    def constant(cls, dt_s: float, period_s: float, duration_s: float, action_s: float = 0.0) -> Timing:
        """Return timing with this delay on every action, and none on observations."""
        zeros = np.zeros(round(duration_s / dt_s), dtype=np.int64)
        return cls(dt_s, period_s, zeros, zeros + round(action_s * SECOND))

    def replaying(self, channels: dict[str, Channel], start: Start) -> Timing:
        """Return a copy with the delays of these channels, by direction, from a place in their recording."""
        delays = {OBSERVATION: self.observation_ns, ACTION: self.action_ns}
        elapsed_ns = np.arange(len(self.action_ns), dtype=np.int64) * round(self.dt_s * SECOND)
        for direction, channel in channels.items():
            part = channel.parts[start.recording][1]
            start_ns = int(start.position * part.ticks * part.tick_ns)
            delays[direction] = part.delay_by_tick[part.stored_tick(start_ns + elapsed_ns)]
        return self._replace(observation_ns=delays[OBSERVATION], action_ns=delays[ACTION])

    def with_stall(self, at_s: float, length_s: float) -> Timing:
        """Return a copy in which nothing gets through for a time, in either direction, and then everything does."""
        sent_s = np.arange(len(self.action_ns)) * self.dt_s
        held_ns = np.rint(np.where(sent_s >= at_s, at_s + length_s - sent_s, 0).clip(0) * SECOND).astype(np.int64)
        return self._replace(observation_ns=self.observation_ns + held_ns, action_ns=self.action_ns + held_ns)


class Schedule(NamedTuple):
    """Hold the physics steps of each call of the policy, in arrays of shape (calls,)."""

    sampled: Ints  # when the state that it reads was sampled
    called: Ints
    applied: Ints  # when its action, or a newer one, reaches the robot

    @classmethod
    def of(cls, timing: Timing) -> Schedule:
        """Return the schedule for a robot that sends its state in every physics step."""
        steps = np.arange(len(timing.action_ns))
        ratio = timing.period_s / timing.dt_s
        called = np.ceil(np.arange(int((len(steps) - 1) / ratio + 1e-6) + 1) * ratio - 1e-6).astype(np.int64)
        seen = _first_seen(steps, timing.observation_ns, timing.dt_s)
        sampled = (np.searchsorted(seen, called, side="right") - 1).clip(0)
        return cls(sampled, called, _first_seen(called, timing.action_ns[called], timing.dt_s))

    def ages_s(self, timing: Timing) -> Floats:
        """Return the age of the state behind the action at the motors, in each physics step."""
        steps = np.arange(len(timing.action_ns))
        newest = (np.searchsorted(self.applied, steps, side="right") - 1).clip(0)
        ages_s: Floats = (steps - self.sampled[newest]) * timing.dt_s
        return ages_s


def channels_of(profile: Profile, where: str, added_ns: int = 0) -> dict[str, Channel]:
    """Return the channels that a robot's loop crosses, by direction, with a constant shared between them."""
    try:
        channels = control_loop(profile).whole(added_ns)
    except TruelagError as error:
        raise TruelagError(f"{where}: {error}") from None
    if len({tuple(weight for weight, _ in channel.parts) for channel in channels.values()}) > 1:
        raise TruelagError(f"{where}: its channels mix different recordings. Mix whole profiles, with Profile.mix.")
    return channels


def _first_seen(sent: Ints, delays_ns: Ints, dt_s: float) -> Ints:
    """Return the step from which each message, or a newer one, is visible."""
    lags = np.ceil((delays_ns - 0.501) / (dt_s * SECOND))  # delays were rounded to a nanosecond
    arrivals = np.where(delays_ns == MISSING, _NEVER, sent + lags.clip(0).astype(np.int64))
    return np.minimum.accumulate(arrivals[::-1])[::-1]
