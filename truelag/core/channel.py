"""Define a channel: the delays and losses of one path, in their recorded order, ready to be replayed."""

from __future__ import annotations

import copy
import math
import numbers
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import numpy as np

from truelag.core.columns.lazy import Column
from truelag.core.errors import TruelagError
from truelag.core.stream import Floats, Ints, to_seconds
from truelag.core.stream_info import without_wire_suffix
from truelag.core.units import MISSING, SECOND

FAR_RATE_RATIO = 5
PERCENTILES = {"p50": 0.5, "p99": 0.99, "p999": 0.999}


class ChannelSummary(TypedDict, total=False):
    """Describe one pass through a channel. A mix has only `mix`, in which each part also has its `weight`."""

    weight: float
    duration_s: float
    count: int
    lost: int
    min_s: float | None
    p50_s: float | None
    p99_s: float | None
    p999_s: float | None
    max_s: float | None
    mix: list[ChannelSummary]


class Segments(NamedTuple):
    """Describe a reduced channel, whose stored samples are cut into pieces of `ticks` each and played in `order`.

    A piece's weight is the number of times that it appears there.
    """

    ticks: int
    order: Ints


@dataclass(frozen=True, eq=False, repr=False)
class Channel:
    """Hold one path's delays and losses for replay. Get one from a `Profile`, by name.

    Time runs in ticks. Each sample applies from the tick in which it was sent until the next sample's.
    """

    name: str
    delays_ns: Ints
    tick_ns: int
    gaps: Ints | None = None  # ticks from each sample to the next; None where that is always 1
    segments: Segments | None = None
    kind: str | None = None
    origin: str = "synthetic"
    source: str | None = None
    rate_hz: float | None = None
    size_bytes: int | None = None
    error_bound_s: float | None = None  # the clocks' error: 0 for one clock, and None if it is unbounded or unknown
    assumed: str | None = None  # what was assumed rather than measured, in words
    parameters: dict[str, float] | None = None  # of the distribution that a synthetic channel was drawn from

    @property
    def duration_s(self) -> float:
        """Return the length of one pass through the recording."""
        return self.ticks * self.tick_ns / SECOND

    @property
    def delays_s(self) -> Floats:
        """Return every delay in the order of replay, with NaN for a lost message."""
        return to_seconds(self.samples()[1])

    @property
    def parts(self) -> tuple[tuple[float, Channel], ...]:
        """Return the share of episodes that meet each recording, and the recording. Only a mix has several."""
        return ((1.0, self),)

    @property
    def siblings(self) -> tuple[Channel, ...]:
        """Return every channel of the profile that this one came from, or none if it is alone. `focus=` needs them."""
        siblings: tuple[Channel, ...] = vars(self).get("_siblings", ())
        return siblings

    def with_siblings(self, siblings: tuple[Channel, ...]) -> Channel:
        """Return this channel with other siblings. They are no field, so that `replace` leaves them behind."""
        if not (siblings or self.siblings):
            return self
        linked = copy.copy(self)
        vars(linked).pop("_siblings", None)
        vars(linked).update({"_siblings": siblings} if siblings else {})
        return linked

    @cached_property
    def starts(self) -> Ints:
        """Return the stored tick at which each sample begins, and then the end of the last: shape (samples + 1,)."""
        if self.gaps is None:
            return np.arange(len(self.delays_ns) + 1, dtype=np.int64)
        return np.concatenate(([0], np.cumsum(self.gaps)))

    @property
    def ticks(self) -> int:
        """Return the length of one pass through the recording, in ticks."""
        return self.segments.ticks * len(self.segments.order) if self.segments else int(self.starts[-1])

    @cached_property
    def delay_by_tick(self) -> Ints:
        """Return the delay that applies in each stored tick."""
        return self.delays_ns if self.gaps is None else np.repeat(self.delays_ns, self.gaps)

    def delay_at(self, position_ns: int) -> int:
        """Return the delay of a message sent at this position, or MISSING. The recording wraps at its end."""
        return int(self.delay_by_tick[self.stored_tick(position_ns)])

    def stored_tick(self, position_ns: Any) -> Any:
        """Return the index into `delay_by_tick` of a position, or of each in an array of them."""
        tick = position_ns // self.tick_ns % self.ticks
        if self.segments:
            place, within = divmod(tick, self.segments.ticks)
            tick = self.segments.order[place] * self.segments.ticks + within
        return tick

    def samples(self) -> tuple[Ints, Ints]:
        """Return the send times and the delays, in nanoseconds, of one pass through the recording."""
        sent_ns, delays_ns = self.played()
        return sent_ns.to_array(), delays_ns.to_array() if self.segments else self.delays_ns

    def played(self) -> tuple[Column, Column]:
        """Return `samples` as lazily evaluated columns, since one pass through a reduced channel may be very long."""
        starts = self.starts[:-1]
        if not self.segments:
            return Column.of(starts * self.tick_ns), Column.of(self.delays_ns)
        length, order = self.segments
        edges = np.searchsorted(starts, np.arange(order.max() + 2, dtype=np.int64) * length)
        counts, within_ns = np.diff(edges)[order], starts % length * self.tick_ns
        rows = [slice(edges[piece], edges[piece + 1]) for piece in order]
        return (
            Column.from_pieces(counts, lambda place: within_ns[rows[place]] + place * length * self.tick_ns),
            Column.from_pieces(counts, lambda place: self.delays_ns[rows[place]]),
        )

    def weights(self) -> Ints:
        """Return how many times each stored sample is played in one pass."""
        if not self.segments:
            return np.ones(len(self.delays_ns), dtype=np.int64)
        piece = self.starts[:-1] // self.segments.ticks
        return np.bincount(self.segments.order, minlength=piece[-1] + 1)[piece]

    def distribution(self) -> tuple[Ints, Floats]:
        """Return the stored delays that are not losses, and the share of the time for which each applies."""
        shares = [weight * part.weights() * np.diff(part.starts) / part.ticks for weight, part in self.parts]
        arrived = self.delays_ns != MISSING
        return self.delays_ns[arrived], np.concatenate(shares)[arrived]

    def summary(self) -> ChannelSummary:
        """Return the duration, the counts and the percentiles of one pass through the recording."""
        weights, arrived = self.weights(), self.delays_ns != MISSING
        order = np.argsort(self.delays_ns[arrived])
        delays, ranks = self.delays_ns[arrived][order], np.cumsum(weights[arrived][order])
        count = int(weights[arrived].sum())

        def quantile(share: float) -> float | None:
            if not count:
                return None
            fraction, rank = math.modf(share * (count - 1))
            low, high = delays[np.searchsorted(ranks, [rank, min(rank + 1, count - 1)], side="right")]
            return round(float(low + (high - low) * fraction)) / SECOND

        return {
            "duration_s": self.duration_s,
            "count": count,
            "lost": int(weights[~arrived].sum()),
            "min_s": quantile(0.0),
            "p50_s": quantile(PERCENTILES["p50"]),
            "p99_s": quantile(PERCENTILES["p99"]),
            "p999_s": quantile(PERCENTILES["p999"]),
            "max_s": quantile(1.0),
        }

    def scaled(self, factor: float, *, stalls: bool = False) -> Channel:
        """Return a copy with the same order and losses, and every delay multiplied.

        The first message after a stall then overtakes the rest, and ends it as soon as before. With `stalls`, it has to
        wait too, so that each stall and outage lasts as many times as long.
        """
        if not (isinstance(factor, numbers.Real) and 0 <= float(factor) <= 1e6):
            raise TruelagError(f"A scale must be a number from 0 to a million, not {factor!r}.")
        lost = self.delays_ns == MISSING
        delays = np.rint(np.where(lost, 0, self.delays_ns) * float(factor)).astype(np.int64)
        if stalls and factor > 1:
            sent, never = self.starts[:-1] * self.tick_ns, np.iinfo(np.int64).max
            # The time at which each message, or a newer one, arrives.
            seen = np.minimum.accumulate(np.where(lost, never, sent + self.delays_ns)[::-1])[::-1]
            waits = np.rint(np.where(seen == never, 0, seen - sent) * float(factor)).astype(np.int64)
            delays = np.maximum(delays, np.maximum.accumulate(sent + waits) - sent)
        assumed = "; ".join(filter(None, [self.assumed, f"delays{' and stalls' * stalls} scaled by {factor:g}"]))
        bound_s = None if self.error_bound_s is None else self.error_bound_s * float(factor)
        return replace(
            self, delays_ns=np.where(lost, MISSING, delays), error_bound_s=bound_s, assumed=assumed, parameters=None
        ).with_siblings(self.siblings)

    def rate_warning(self, rate_hz: float) -> str | None:
        """Return a warning if this rate of replay is far from the measured rate, and else None."""
        if self.rate_hz is None or max(rate_hz / self.rate_hz, self.rate_hz / rate_hz) <= FAR_RATE_RATIO * 1.01:
            return None
        why = (
            "Fast probes keep Wi-Fi awake, so slower traffic may meet longer delays"
            if self.rate_hz > rate_hz
            else "Faster traffic may queue, and meets short stalls that slow probes miss"
        )
        return (
            f"Channel {self.name!r} was measured at {self.rate_hz:.4g} Hz and is replayed at {rate_hz:.4g} Hz. "
            f"{why}. Measure near the rate that you will use."
        )

    def double_count_warning(self, other: Channel) -> str | None:
        """Return a warning if this channel and `other`, one in each direction, are the same round trip."""
        # A probe's rtt and rtt_wire are the same packets.
        sources = {without_wire_suffix(channel.source or "") for channel in (self, other)}
        same = self.delays_ns is other.delays_ns or (len(sources) == 1 and self.source is not None)
        if not (same and self.kind == other.kind == "round_trip"):
            return None
        names = f"Channel {self.name!r} is" if self.name == other.name else f"{other.name!r} and {self.name!r} are each"
        return (
            f"{names} a whole round trip. Used for both directions (observation and action), it counts the delay "
            "twice. Use it once, or halve it with `truelag profile --split observation,action`."
        )

    def __repr__(self) -> str:
        return f"<Channel {self.name!r}: {self.duration_s:g} s, {self.origin}>"
