"""What every kind of bag is read into: channels, and their messages in batches that are still serialised."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.limits import MB
from truelag.core.stream import Ints
from truelag.core.units import MISSING

MAX_BYTES = 512 * MB
"""Of one record or chunk, unpacked."""
BATCH_BYTES = 4 * MB


class BrokenError(Exception):
    """A bag cannot be read past here. Its text goes after the file's name, like `is cut off`."""


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str
    definition: str  # empty in older sqlite3 bags
    is_idl: bool = False
    is_latched: bool = False


class Batch(NamedTuple):
    data: bytes
    starts: Ints
    sizes: Ints
    ids: Ints  # keys of `channels`
    channels: dict[int, Channel]
    logged_ns: Ints
    published_ns: Ints  # these two are MISSING or 0 where the recorder kept none
    seq: Ints

    @classmethod
    def of(cls, messages: Sequence[bytes], ids: ArrayLike, channels: dict[int, Channel], logged_ns: ArrayLike) -> Batch:
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        ids, logged_ns = (np.asarray(values, dtype=np.int64) for values in (ids, logged_ns))
        unknown = np.full(len(sizes), MISSING)
        return cls(b"".join(messages), np.cumsum(sizes) - sizes, sizes, ids, channels, logged_ns, unknown, unknown)

    def message(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.starts[row] + self.sizes[row]]

    def by_channel(self) -> Iterator[tuple[Channel, Ints]]:
        order = np.argsort(self.ids, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.ids[order])) + 1) if len(order) else ():
            if (number := int(self.ids[rows[0]])) not in self.channels:
                raise BrokenError("has messages of a topic that it does not name")
            yield self.channels[number], rows


def latches(offered_qos: str) -> bool:
    """From the YAML that rosbag2 keeps of a topic's publishers."""
    return re.search(r"durability: *(1|transient_local)\b", offered_qos) is not None


def numbers_at(data: bytes, places: Ints, dtype: str) -> Ints:
    """The integer that begins at each of these bytes."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    unaligned = np.ndarray((count,), f"V{np.dtype(dtype).itemsize}", data, strides=(1,))  # bytes are gathered faster
    values: Ints = unaligned[places].view(dtype).astype(np.int64)
    return values


def read_up_to(file: BinaryIO, size: int) -> bytes:
    """A length that lies takes no more memory than the file has bytes."""
    here = file.tell()
    size = min(size, file.seek(0, io.SEEK_END) - here)
    if size > MAX_BYTES:
        raise BrokenError(f"has a record of over {MAX_BYTES // MB} MB")
    file.seek(here)
    return file.read(size)
