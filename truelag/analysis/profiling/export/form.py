"""Define the input and the output of every export."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from truelag.analysis.stats import summary
from truelag.analysis.stats.timeline import Timeline
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.stream import Floats, Ints, to_seconds
from truelag.core.units import count_of, format_duration

_MAX_SAMPLES = 200_000_000


class Exported(NamedTuple):
    """Hold the result of an export."""

    content: str | bytes  # of the file
    loses: list[str]  # what the format cannot hold, in sentences
    usage: str = ""  # what to type or paste
    settings: Mapping[str, float | str] | None = None


class Request(NamedTuple):
    """Hold the channel to export, and the command's options."""

    channel: Channel
    output: Path | None
    dt: float | None
    observation: bool

    def file(self) -> Path:
        """Return the output path, for a format that needs one."""
        if self.output is None:
            raise TruelagError("This format is a file. Name it with -o.")
        return self.output

    def quantiles(self, shares: Floats) -> Floats:
        """Return quantiles of the delays, in seconds, as a message sent at a random moment would meet them."""
        delays_ns, weights = self.channel.distribution()
        if not weights.any():
            raise TruelagError(f"Channel {self.channel.name!r} loses every message, so it has no delay to export.")
        order = np.argsort(delays_ns)
        order = order[weights[order] > 0]
        ranks = np.cumsum(weights[order])
        return to_seconds(delays_ns[order][np.searchsorted(ranks, shares * ranks[-1]).clip(max=len(order) - 1)])

    def samples(self) -> tuple[Ints, Ints]:
        """Return the send times and delays of one pass. A reduced channel's pass may be far longer than its file."""
        if (count := int(self.channel.weights().sum())) > _MAX_SAMPLES:
            raise TruelagError(
                f"Channel {self.channel.name!r} plays {count:,} samples, and an export takes up to {_MAX_SAMPLES:,}. "
                "Make a profile of a shorter recording."
            )
        return self.channel.samples()

    def stalls_lost(self) -> list[str]:
        """Return a sentence on the recording's stalls, if it has any, for a format that loses them."""
        timeline = Timeline.of(*self.channel.played())
        if not timeline.duration_ns or not (stalls := summary.stall_stats(timeline))["count"]:
            return []
        return [
            f"The recording's {count_of(stalls['count'], 'stall')} in {format_duration(self.channel.duration_s)}, of "
            f"up to {format_duration(stalls['longest_s'])}, in which nothing newer arrives."
        ]
