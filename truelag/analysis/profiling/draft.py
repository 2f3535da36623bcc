"""Hold a channel lazily, until it is known to fit in a profile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from truelag.analysis.stats.timeline import Timeline
from truelag.core.channel import Channel
from truelag.core.columns.lazy import Column
from truelag.core.units import MISSING


@dataclass(frozen=True, eq=False)
class Draft:
    """Describe a channel whose samples are not yet in memory."""

    labels: Channel  # with no samples
    delays_ns: Column
    uneven_starts: Column | None  # as `Channel.starts`; None where each sample takes one tick

    @property
    def starts(self) -> Column:
        return Column.arange(len(self.delays_ns) + 1) if self.uneven_starts is None else self.uneven_starts

    @property
    def ticks(self) -> int:
        return int(self.starts[-1])

    @property
    def lost(self) -> Column:
        lost: Column = self.delays_ns == MISSING
        return lost

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.starts[:-1] * self.labels.tick_ns, self.delays_ns)

    def changed(self, delays_ns: Column, assumed: str | None = None, **labels: Any) -> Draft:
        """Return a draft with other delays and labels, and with `assumed` added to what was assumed."""
        assumed = "; ".join(filter(None, (self.labels.assumed, assumed))) or None
        return Draft(replace(self.labels, assumed=assumed, **labels), delays_ns, self.uneven_starts)

    def to_channel(self) -> Channel:
        """Evaluate the samples, and return the channel."""
        gaps = None if self.uneven_starts is None else np.diff(self.uneven_starts.to_array())
        return replace(self.labels, delays_ns=self.delays_ns.to_array(), gaps=gaps)
