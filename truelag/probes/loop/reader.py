"""Read a ring while its loop writes it."""

from __future__ import annotations

import mmap
import os
from typing import Tuple

from truelag.core.errors import TruelagError
from truelag.probes.loop import memory
from truelag.system.barrier import order_accesses
from truelag.wire import ring
from truelag.wire.ring import RECORD, RECORDS_AT

Record = Tuple[int, ...]

_STATUS = slice(ring.STATUS_AT, ring.STATUS_AT + ring.STATUS.size)
_THREAD = slice(ring.THREAD_AT, ring.THREAD_AT + ring.THREAD.size)
_CHUNK_RECORDS = 1024
_MAX_LAPS = 4  # how often a faster writer may overtake the reader in one read
_MAX_WAITS = 10  # how many reads to wait for a slot that a thread has claimed and not yet filled
_MAX_MAPPED_DESCRIPTOR = 64  # a mapping holds a second descriptor, which a process with many open cannot spare


class RingReader:
    """Return each record once, in order, and count in `dropped` those that were overwritten. Never write."""

    def __init__(self, descriptor: int, header: ring.Header, pid: int | None) -> None:
        self.header = header
        self.pid = pid or header.pid  # they differ for a program in a container
        self.dropped = 0
        self._descriptor = descriptor
        is_mapped = descriptor < _MAX_MAPPED_DESCRIPTOR or not hasattr(os, "pread")
        self._memory = mmap.mmap(descriptor, header.size, access=mmap.ACCESS_READ) if is_mapped else None
        self._next = self._waited = 0

    @classmethod
    def open(cls, path: str, pid: int | None = None) -> RingReader | None:
        """Return a reader of the file, or None if it is not a ring or not yet initialised.

        `pid` is the writer's process id as this process sees it, where that is known.
        """
        with open(path, "rb") as file:
            header = ring.Header.decode(file.read(RECORDS_AT))
            if header is None:
                return None
            if header.version > ring.VERSION:
                raise TruelagError(
                    f"The loop {header.name!r} writes version {header.version} of the ring, which is newer than this "
                    "truelag. Upgrade truelag."
                )
            if header.capacity > ring.MAX_CAPACITY:
                raise TruelagError(
                    f"{path}: the ring of the loop {header.name!r} claims {header.capacity:,} records, and the limit "
                    f"is {ring.MAX_CAPACITY:,}. Check that nothing else in its program writes to that memory."
                )
            if not (header.is_valid and header.size <= os.fstat(file.fileno()).st_size):
                return None
            return cls(os.dup(file.fileno()), header, pid)

    @property
    def state(self) -> int | None:
        """Return `ring.OPEN`, `ring.CLOSED` or `ring.FAILED`, or None if the program died with the loop open."""
        alive = memory.has_writer(self._descriptor, self.pid)
        state: int = ring.STATUS.unpack(self._copy(_STATUS))[1]
        return state if alive or state != ring.OPEN else None

    @property
    def closed_ns(self) -> int:
        """Return when the loop was closed, or 0 if it has not been."""
        return int(ring.STATUS.unpack(self._copy(_STATUS))[0])

    @property
    def thread(self) -> int:
        """Return the id, as the program sees it, of the thread that ticked last or else opened the loop."""
        return int(ring.THREAD.unpack(self._copy(_THREAD))[0])

    def name(self, number: int) -> str | None:
        """Return the span or stage name with this number, or None if the number is outside the table."""
        return ring.decode_name(self._copy(ring.name_at(number))) if 0 <= number < ring.NAMES else None

    def skip_to_now(self) -> None:
        """Skip the records that have been written so far, without counting them as dropped."""
        self._next = self._written_count()

    def read(self, *, last: bool = False) -> list[Record]:
        """Return the new records, up to about one ring's worth.

        With `last`, do not wait for a slot that was claimed earlier and is still unfilled.
        """
        begun = self._written_count() if last else 0
        records: list[Record] = []
        laps = 0
        while len(records) < self.header.capacity and laps < _MAX_LAPS:
            chunk = self._copy_chunk()
            valid = next((at for at, record in enumerate(chunk) if record[-1] != self._next + at + 1), len(chunk))
            records += chunk[:valid]
            self._next += valid
            self._waited = 0 if valid else self._waited
            stuck = self._next
            if valid < len(chunk) and not self._skip_missing(chunk[valid:], immediately=self._next < begun):
                break
            laps += self._next > stuck + 1
        return records

    def close(self) -> None:
        if self._memory is not None:
            self._memory.close()
        os.close(self._descriptor)

    def _copy(self, part: slice) -> bytes:
        """Return the bytes that a part of the ring holds now, read after every earlier copy."""
        order_accesses()
        if self._memory is not None:
            return self._memory[part]
        return os.pread(self._descriptor, min(part.stop, self.header.size) - part.start, part.start)

    def _copy_chunk(self) -> list[Record]:
        """Copy the slots from the next record on. A slot that changed during the copy becomes `(0,)`."""
        slot = self._next % self.header.capacity
        window = slice(RECORDS_AT + slot * RECORD.size, RECORDS_AT + (slot + _CHUNK_RECORDS) * RECORD.size)
        first, second = self._copy(window), self._copy(window)
        if first == second:
            return list(RECORD.iter_unpack(first))
        pairs = zip(RECORD.iter_unpack(first), RECORD.iter_unpack(second))
        return [record if record == again else (0,) for record, again in pairs]

    def _skip_missing(self, rest: list[Record], *, immediately: bool) -> bool:
        """Skip the next record if it was overwritten or will never be written. Return whether it was.

        `rest` holds the copied slots from that record's on.
        """
        newest = max(record[-1] for record in rest) if len(rest) > 1 else self._written_count()
        if newest > self._next + self.header.capacity:
            # A running loop is about to overwrite the oldest records too, so leave a margin.
            margin = self.header.capacity // 4 if self.state == ring.OPEN else 0
            resume = self._written_count() - self.header.capacity + margin
        elif immediately or (newest > self._next + 1 and self._waited >= _MAX_WAITS):
            resume = self._next + 1
        else:
            self._waited += newest > self._next + 1
            return False
        self.dropped += resume - self._next
        self._next, self._waited = resume, 0
        return True

    def _written_count(self) -> int:
        """Return how many records have been written, which is the highest sequence stamp."""
        fields = RECORD.size // 8
        return max(memoryview(self._copy(slice(RECORDS_AT, self.header.size))).cast("q")[fields - 1 :: fields])
