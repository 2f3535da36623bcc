"""Reading a ring while its loop writes it."""

from __future__ import annotations

import mmap
import os
from typing import Tuple

from truelag.core.errors import TruelagError
from truelag.probes.loop import memory
from truelag.wire import ring
from truelag.wire.ring import RECORD, RECORDS_AT

Record = Tuple[int, ...]

_CHUNK = 1024
_MAX_LAPS = 4  # in one reading, by a loop that writes faster than this reads
_PATIENCE = 10  # readings, for a slot that a thread has claimed and not yet filled


class RingReader:
    """Gives each record once, in order, and counts those that were written over first. It never writes."""

    def __init__(self, descriptor: int, header: ring.Header, pid: int | None) -> None:
        self.header = header
        self.pid = pid or header.pid  # they differ for a program in a container
        self.dropped = 0
        self._descriptor = descriptor
        self._memory = mmap.mmap(descriptor, header.size, access=mmap.ACCESS_READ)
        self._next = self._waited = 0

    @classmethod
    def open(cls, path: str, pid: int | None = None) -> RingReader | None:
        """None if the file is no ring, or not yet."""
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
            if not (header.is_sound and header.size <= os.fstat(file.fileno()).st_size):
                return None
            return cls(os.dup(file.fileno()), header, pid)

    @property
    def state(self) -> int | None:
        """One of the ring's states, or None if its program ended and left it open."""
        alive = memory.is_held(self._descriptor)
        state: int = ring.ENDING.unpack_from(self._memory, ring.ENDING_AT)[1]
        return state if alive or state != ring.OPEN else None

    @property
    def closed_ns(self) -> int:
        """0 if it was not."""
        return int(ring.ENDING.unpack_from(self._memory, ring.ENDING_AT)[0])

    def name(self, number: int) -> str | None:
        return ring.decode_name(self._memory[ring.name_at(number)]) if 0 <= number < ring.NAMES else None

    def skip_to_now(self) -> None:
        self._next = self._written()

    def read(self, *, last: bool = False) -> list[Record]:
        """What is new, up to a ringful. The `last` reading waits for nothing that was begun before it."""
        begun = self._written() if last else 0
        records: list[Record] = []
        laps = 0
        while len(records) < self.header.capacity and laps < _MAX_LAPS:
            chunk = self._chunk()
            whole = next((at for at, one in enumerate(chunk) if one[-1] != self._next + at + 1), len(chunk))
            records += chunk[:whole]
            self._next += whole
            self._waited = 0 if whole else self._waited
            stuck = self._next
            if whole < len(chunk) and not self._get_past(chunk[whole:], at_once=self._next < begun):
                break
            laps += self._next > stuck + 1
        return records

    def close(self) -> None:
        self._memory.close()
        os.close(self._descriptor)

    def _chunk(self) -> list[Record]:
        """The slots from the next record on. One that changed while it was copied is blank."""
        slot = self._next % self.header.capacity
        place = slice(RECORDS_AT + slot * RECORD.size, RECORDS_AT + (slot + _CHUNK) * RECORD.size)
        first, second = self._memory[place], self._memory[place]
        if first == second:
            return list(RECORD.iter_unpack(first))
        pairs = zip(RECORD.iter_unpack(first), RECORD.iter_unpack(second))
        return [one if one == other else (0,) for one, other in pairs]

    def _get_past(self, rest: list[Record], *, at_once: bool) -> bool:
        """The next record is not in its slot. Give it up if it is gone or will never come, and say if it was."""
        newest = max(one[-1] for one in rest) if len(rest) > 1 else self._written()
        if newest > self._next + self.header.capacity:
            # A running loop is about to write over the oldest records too, so leave it some room.
            room = self.header.capacity // 4 if self.state == ring.OPEN else 0
            resume = self._written() - self.header.capacity + room
        elif at_once or (newest > self._next + 1 and self._waited >= _PATIENCE):
            resume = self._next + 1
        else:
            self._waited += newest > self._next + 1
            return False
        self.dropped += resume - self._next
        self._next, self._waited = resume, 0
        return True

    def _written(self) -> int:
        fields = RECORD.size // 8
        return max(memoryview(self._memory[RECORDS_AT:]).cast("q")[fields - 1 :: fields])
