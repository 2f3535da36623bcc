"""Recommend the delays to train with, from a profile's own statistics. docs/evidence.md tests the rule.

The range runs from the loop's least delay to its p99, leaving out outages, and is at least 20 ms wide. Replay adds an
offset to each episode, from zero to half that width, with the upper end kept between 20 and 40 ms. If the loop has
stalls, three episodes in four begin shortly before one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.core.columns.quantiles import Ranking
from truelag.core.errors import TruelagError
from truelag.core.profile import Profile
from truelag.core.stalls import find_stalls, served_times, stall_threshold_ns
from truelag.core.stream import Floats
from truelag.core.units import MISSING, SECOND

TRAINABLE_STALL_S = 0.3
"""The longest wait, above the median delay, that counts as a stall to train for and not as an outage."""

_FOCUS = 0.75
_MIN_WIDTH_S = 0.02  # the usual built-in range, which allows for delay that the profile did not measure
_MAX_OFFSET_S = 0.04  # of the whole loop
_MOMENTS = 50_000


class Recommendation(NamedTuple):
    """Hold what to train with. The two ways to train are alternatives: use `replay_options` or `range_s`."""

    replay_options: dict[str, Any]  # DelayLine's keyword arguments, the same for each channel
    range_s: tuple[float, float]  # from which each episode draws one constant delay, of the whole loop
    outage_s: float  # the longest stall on any of the channels, or 0 if they have none
    needs_watchdog: bool  # whether that stall is too long to train for


class _Waits(NamedTuple):
    """Hold the seconds from a message's sending until it, or a newer one, arrives."""

    sampled_s: Floats  # at `_MOMENTS` evenly spaced moments, through each recording of a mix in turn
    median_delay_s: float  # of the messages that arrive, and in a mix of its slowest recording
    longest_stall_s: float


def recommend(profile: Profile) -> Recommendation:
    """Return the recommendation for a loop that crosses each of the profile's channels once."""
    loop = [_waits(channel) for channel in profile.values()]
    delays_s = np.sum([one.sampled_s for one in loop], axis=0)
    limit_s = max(sum(one.median_delay_s for one in loop), delays_s.min()) + TRAINABLE_STALL_S
    least_s, p99_s = np.quantile(delays_s[delays_s <= limit_s], [0, 0.99]).round(3).tolist()
    range_s = (least_s, round(max(p99_s, least_s + _MIN_WIDTH_S), 3))
    offset_s = round(min(max((p99_s - least_s) / 2, _MIN_WIDTH_S), _MAX_OFFSET_S), 3)
    options: dict[str, Any] = {"offset": (0.0, offset_s / len(loop))}
    if outage_s := max(one.longest_stall_s for one in loop):
        options["focus"] = _FOCUS
    needs_watchdog = any(one.longest_stall_s > one.median_delay_s + TRAINABLE_STALL_S for one in loop)
    return Recommendation(options, range_s, outage_s, needs_watchdog)


def _waits(channel: Channel) -> _Waits:
    """Return a channel's waits. Unlike delays, they count the time that losses cost."""
    ends = np.rint(np.cumsum([share for share, _ in channel.parts]) * _MOMENTS).astype(int)
    parts = [_recorded_waits(part, count) for count, (_, part) in zip(np.diff(ends, prepend=0), channel.parts)]
    sampled_s, medians_s, stalls_s = zip(*parts)
    return _Waits(np.concatenate(sampled_s), max(medians_s), max(stalls_s))


def _recorded_waits(recording: Channel, moments: int) -> _Waits:
    """Return the waits of one recording, sampled at this many moments."""
    sent_ns, delays_ns = recording.played()
    ranked_ns = Ranking(delays_ns[delays_ns != MISSING])
    if not len(ranked_ns):
        raise TruelagError(f"Channel {recording.name!r} loses every message, so it has no delay to train with.")
    duration_ns = recording.ticks * recording.tick_ns
    waits_ns = served_times(sent_ns, delays_ns, duration_ns) - sent_ns
    stalls = find_stalls(delays_ns, stall_threshold_ns(ranked_ns), lambda: waits_ns)
    moments_ns = np.linspace(0, duration_ns, moments, endpoint=False).astype(np.int64)
    sampled_ns = waits_ns[sent_ns.searchsorted(moments_ns, side="right") - 1]
    return _Waits(sampled_ns / SECOND, int(ranked_ns.median()) / SECOND, int(stalls.lengths_ns.max(initial=0)) / SECOND)
