"""Provide channels for testing delay lines, and a reference model of a line's outputs."""

import bisect
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

from truelag import Channel, Profile
from truelag.core.channel import Segments
from truelag.core.units import MISSING, MS
from truelag.injectors import DelayLine

ENVS = 3


def channel_of(delays, period=0.01, **labels):
    """Return a channel with these delays in seconds, NaN where lost."""
    return Profile.from_delays({"link": delays}, period=period, **labels)["link"]


def counter(line, steps, envs=1):
    """Send 0, 1, 2, ... through a line, and return its outputs, shape (steps, envs) without axes of length 1."""
    return np.array([line.step(np.full(envs, float(k))) for k in range(steps)]).squeeze()


class Model:
    """Simulate one environment message by message, as docs/replay.md describes it. Times are whole milliseconds."""

    def __init__(self, case):
        self.case, self.messages = case, None
        times, delays = case["channel"].samples()
        self.times, self.delays = (times // MS).tolist(), delays.tolist()
        self.duration = round(case["channel"].duration_s * 1000)

    def reset(self):
        self.messages = None

    def step(self, k, value, advance=True):
        """Return the output of call k, and its age in milliseconds."""
        case, now = self.case, k * self.case["dt"]
        if self.messages is None:
            self.episode_start = now
            self.messages = [(now, now, value if case["initial"] is None else case["initial"])]
        if advance and k // case["send_every"] > (k - 1) // case["send_every"]:
            position = (case["start"] + now - self.episode_start) % self.duration
            delay = self.delays[bisect.bisect_right(self.times, position) - 1]
            late = max(delay // MS * case.get("scale", 1) + case.get("offset", 0), 0)
            if delay != MISSING and late <= case["max_delay"]:
                self.messages.append((now, now + late, value))
        moments = range(now, now + case["dt"]) if case["interpolate"] else [now]
        shown = [self.newest_at(moment) for moment in moments]
        return sum(value for _, _, value in shown) / len(shown), sum(now - sent for sent, _, _ in shown) / len(shown)

    def newest_at(self, time):
        """Return (sent, arrived, value) of the newest message that has arrived by this time."""
        for message in reversed(self.messages):
            if message[1] <= time:
                return message
        raise AssertionError("the initial message is missing")


@st.composite
def channels(draw):
    """Draw a channel with runs of delays and losses, which is evenly sampled, unevenly sampled or reduced."""
    delay_choices = st.one_of(st.just(MISSING), st.integers(0, 12).map(MS.__mul__), st.integers(0, 90).map(MS.__mul__))
    runs = draw(st.lists(st.tuples(delay_choices, st.sampled_from([1, 1, 1, 2, 30])), min_size=1, max_size=20))
    delays = np.array([delay for delay, length in runs for _ in range(length)])
    gaps = segments = None
    form = draw(st.sampled_from(["even", "uneven", "reduced"]))
    if form == "uneven":
        gaps = np.array([*(draw(st.integers(0, 4)) for _ in delays[1:]), 1])
    elif form == "reduced":
        segments = Segments(len(delays), np.array(draw(st.lists(st.integers(0, 1), min_size=1, max_size=5))))
        delays = np.concatenate((delays, delays[::-1]))
    return Channel("link", delays, draw(st.integers(1, 7)) * MS, gaps, segments)


CASES = st.fixed_dictionaries(
    {
        "channel": channels(),
        "dt": st.integers(1, 10),
        "send_every": st.sampled_from([1, 1, 2, 3, 11, Fraction(5, 4), Fraction(25, 6)]),
        "start": st.integers(0, 500),
        "max_delay": st.sampled_from([1000, 1000, 20]),
        "initial": st.sampled_from([None, -5]),
        "interpolate": st.booleans(),
        "again": st.booleans(),
        "resets": st.dictionaries(st.integers(0, 79), st.sets(st.integers(0, ENVS - 1)).map(sorted), max_size=5),
    }
)


def arguments_for(case):
    """Return a line's arguments for one of `CASES`, which may also have a constant `scale` and `offset`."""
    seconds = {key: case[key] / 1000 for key in ("dt", "start", "max_delay", "offset") if key in case}
    others = {key: case[key] for key in ("channel", "send_every", "initial", "interpolate", "scale") if key in case}
    return {**seconds, **others}


def line_for(case, **options):
    """Return the DelayLine for one of `CASES`. `options` override its arguments."""
    return DelayLine(num_envs=ENVS, **{**arguments_for(case), **options})
