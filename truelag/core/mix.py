"""Define a channel made of several recordings, of which each episode meets one."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Sequence

import numpy as np

from truelag.core.channel import Channel, ChannelSummary
from truelag.core.errors import TruelagError
from truelag.core.stream import ORIGINS, Ints


@dataclass(frozen=True, eq=False, repr=False)
class Mix(Channel):
    """Hold several recordings as one channel. It has no single order of samples, so `starts` raises an error."""

    mixed: tuple[tuple[float, Channel], ...] = ()

    @property
    def parts(self) -> tuple[tuple[float, Channel], ...]:
        return self.mixed

    @cached_property
    def starts(self) -> Ints:
        raise TruelagError(
            f"Channel {self.name!r} is a mix of {len(self.mixed)} recordings, and this needs one in its own order. "
            "Give one of the profiles that it was mixed from."
        )

    def summary(self) -> ChannelSummary:
        return {"mix": [{"weight": weight, **part.summary()} for weight, part in self.mixed]}

    def scaled(self, factor: float, *, stalls: bool = False) -> Channel:
        weights, parts = zip(*self.mixed)
        return mix(self.name, [part.scaled(factor, stalls=stalls) for part in parts], weights).with_siblings(
            self.siblings
        )

    def rate_warning(self, rate_hz: float) -> str | None:
        return next(filter(None, (part.rate_warning(rate_hz) for _, part in self.mixed)), None)

    def double_count_warning(self, other: Channel) -> str | None:
        pairs = zip(self.mixed, other.parts)
        return next(filter(None, (own.double_count_warning(theirs) for (_, own), (_, theirs) in pairs)), None)

    def __repr__(self) -> str:
        return f"<Channel {self.name!r}: a mix of {len(self.mixed)} recordings>"


def mix(name: str, channels: Sequence[Channel], weights: Sequence[float], where: str = "mix") -> Mix:
    """Return the weighted mix of some channels. A mix among them is flattened into its own recordings."""
    are_valid = all(isinstance(one, numbers.Real) and not isinstance(one, bool) and 0 < one < 1e300 for one in weights)
    if not (are_valid and len(weights) == len(channels) > 0):
        raise TruelagError(f"{where}: needs a positive weight for each of {len(channels)} recordings, not {weights!r}.")
    kinds = {channel.kind for channel in channels}
    if len(kinds - {None}) > 1:
        named = " and ".join(sorted(str(kind) for kind in kinds - {None}))
        raise TruelagError(f"{where}: channel {name!r} would mix {named} delays. Give channels of one kind.")
    total = math.fsum(weights)
    parts = tuple(
        (float(weight) / total * share, replace(part, name=name))
        for weight, channel in zip(weights, channels)
        for share, part in channel.parts
    )
    delays_ns = np.concatenate([part.delays_ns for _, part in parts])
    origin = max((part.origin for _, part in parts), key=ORIGINS.index)  # the least real
    return Mix(name, delays_ns, 1, kind=kinds.pop() if len(kinds) == 1 else None, origin=origin, mixed=parts)
