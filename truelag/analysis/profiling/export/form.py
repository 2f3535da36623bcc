"""What an export is asked, and what it gives."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.stats import summary
from truelag.analysis.stats.timeline import Timeline
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.stream import Floats, Ints, to_seconds
from truelag.core.units import count_of, format_duration

_MAX_SAMPLES = 200_000_000


class Exported(NamedTuple):
    content: str | bytes  # of the file
    loses: list[str]
    usage: str = ""  # what to type or paste
    settings: dict[str, Any] | None = None


class Request(NamedTuple):
    channel: Channel
    output: Path | None
    dt: float | None
    observation: bool

    def file(self) -> Path:
        if self.output is None:
            raise TruelagError("This format is a file. Name it with -o.")
        return self.output

    def quantiles(self, shares: Floats) -> Floats:
        """Of the delays, in seconds, as a message sent at any moment would meet them."""
        delays_ns, weights = self.channel.distribution()
        if not weights.any():
            raise TruelagError(f"Channel {self.channel.name!r} loses every message, so it has no delay to export.")
        order = np.argsort(delays_ns)
        order = order[weights[order] > 0]
        ranks = np.cumsum(weights[order])
        return to_seconds(delays_ns[order][np.searchsorted(ranks, shares * ranks[-1]).clip(max=len(order) - 1)])

    def samples(self) -> tuple[Ints, Ints]:
        """One pass. A reduced channel's may be far longer than its file."""
        if (count := int(self.channel.weights().sum())) > _MAX_SAMPLES:
            raise TruelagError(
                f"Channel {self.channel.name!r} plays {count:,} samples, and an export takes up to {_MAX_SAMPLES:,}. "
                "Make a profile of a shorter recording."
            )
        return self.channel.samples()

    def stalls_lost(self) -> list[str]:
        timeline = Timeline.of(*self.channel.played())
        if not timeline.duration_ns or not (stalls := summary.stalls(timeline))["count"]:
            return []
        return [
            f"The recording's {count_of(stalls['count'], 'stall')} in {format_duration(self.channel.duration_s)}, of "
            f"up to {format_duration(stalls['longest_s'])}, in which nothing newer arrives."
        ]
