"""Define what a source of video hands to the recorder. Receiving and decoding are separate, so they can overlap."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, NamedTuple, Sequence

if TYPE_CHECKING:
    from truelag.probes.video.codes import Image


class Frame(NamedTuple):
    """Hold a decoded frame."""

    stamp_ns: int  # the source's own timestamp, on any clock, or MISSING
    to_grey: Callable[[], Image]


class Packet(NamedTuple):
    """Hold the data of one frame, which has not been decoded yet."""

    time_ns: int  # when its last byte was received, on the probe's clock
    decode: Callable[[], Sequence[Frame]]  # returns the frames that it completes: none if it is damaged or held back


class SourceError(Exception):
    """Report a source that cannot be opened or has stopped, with a remedy. Opening it again may work."""
