"""Provide `Loop`, the part of the recorder that runs inside a user's Python program."""

from __future__ import annotations

import atexit
import gc
import itertools
import mmap
import os
import sys
import threading
import warnings
from typing import Callable, ContextManager

from truelag.core.errors import TruelagError, TruelagWarning
from truelag.core.files import PathLike
from truelag.core.units import MISSING, to_ns
from truelag.probes.loop import memory
from truelag.system.barrier import STORES_KEEP_ORDER, order_accesses
from truelag.system.clocks import MONOTONIC_IS_COARSE, ProgramClock, now_ns
from truelag.wire import ring
from truelag.wire.ring import RECORDS_AT, TICK


def _pack_in_order(shared: mmap.mmap, offset: int, *record: int) -> None:
    """Write a record as `truelag.h` does, with a barrier on each side of its fields."""
    ring.STAMP.pack_into(shared, offset + ring.FIELDS.size, 0)
    order_accesses()
    ring.FIELDS.pack_into(shared, offset, *record[:-1])
    order_accesses()
    ring.STAMP.pack_into(shared, offset + ring.FIELDS.size, record[-1])


# `pack_into` clears the whole record, and then writes its fields in order.
_pack: Callable[..., None] = ring.RECORD.pack_into if STORES_KEEP_ORDER else _pack_in_order
_open_loops: set[Loop] = set()


class _ThisThread(threading.local):
    """Hold each thread's id in the system, which would otherwise take a system call to get."""

    def __init__(self) -> None:
        self.id = threading.get_native_id()


_this_thread = _ThisThread()


class Loop:
    """Record the timing of a control loop. Call `tick` as each cycle begins.

    Under `truelag record`, the loop goes into that command's run. Otherwise `output` names a run folder to create. With
    neither, `truelag probe loop:NAME` can still attach to it. Only opening and closing can block. One thread ticks at a
    time, which need not be the one that opened the loop. Any thread may add spans and marks.

    Args:
        period: the planned time between ticks, in seconds.
        deadline: a tick that is later than this, in seconds, is a miss. Half a period by default.
        force: replace a run that is already at `output`.
    """

    def __init__(
        self,
        name: str,
        period: float,
        *,
        deadline: float | None = None,
        output: PathLike | None = None,
        force: bool = False,
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name.encode(errors="replace")) <= ring.MAX_NAME_BYTES:
            raise TruelagError(f"A loop's name must be a text of 1 to {ring.MAX_NAME_BYTES} bytes, not {name!r}.")
        period_ns = to_ns(period, "period")
        deadline_ns = period_ns // 2 if deadline is None else to_ns(deadline, "deadline")
        folder = os.environ.get(memory.FOLDER_VARIABLE) or None
        self._release: Callable[[], None] = lambda: None
        if folder is None and output is not None:
            from truelag.probes.loop.sidecar import share

            folder, self._release = share(output, force=force)
        self._to_own_clock: Callable[[int], int] = ProgramClock().convert if MONOTONIC_IS_COARSE else int
        self._thread = _this_thread.id
        owner_ids = os.getpid(), self._thread
        header = ring.Header(ring.VERSION, ring.CAPACITY, period_ns, deadline_ns, now_ns(), *owner_ids, name)
        try:
            self._memory = memory.create(header, folder)
        except OSError as error:
            self._memory = mmap.mmap(-1, header.size)
            if folder is not None:
                warnings.warn(f"The loop {name!r} is not recorded: {error}", TruelagWarning, stacklevel=2)
        # Counting with these is atomic, so neither a thread nor a garbage collection can claim a slot twice.
        offsets = itertools.chain.from_iterable(itertools.repeat(range(RECORDS_AT, header.size, ring.RECORD.size)))
        self._claims = zip(itertools.count(1), offsets)  # each record's sequence stamp, and its slot
        self._cycles, self._name_counter = itertools.count(), itertools.count()
        self._name_numbers: dict[str, int] = {}
        self._collection_began_ns = 0
        _open_loops.add(self)
        gc.callbacks.append(self._on_garbage_collection)

    def tick(self, planned_ns: int | None = None) -> None:
        """Record the start of a cycle.

        `planned_ns` is the `time.monotonic_ns()` that it was planned for: by default, one period after the last tick.
        On Windows it may also be a `time.perf_counter_ns()`, which is finer there before Python 3.13.
        """
        time_ns = now_ns()
        if _this_thread.id is not self._thread:
            self._thread = _this_thread.id
            ring.THREAD.pack_into(self._memory, ring.THREAD_AT, self._thread)
        planned_ns = MISSING if planned_ns is None else self._to_own_clock(planned_ns)
        stamp, offset = next(self._claims)  # `_write`, inlined for speed
        _pack(self._memory, offset, TICK, next(self._cycles), time_ns, planned_ns, stamp)

    def span(self, name: str) -> ContextManager[None]:
        """Return a context manager that times the body of a `with` block."""
        return _Span(self, self._number(name))

    def mark(self, stage: str, id: int) -> None:
        """Record that the message with this id has reached this stage."""
        time_ns = now_ns()
        self._write(ring.MARK, self._number(stage), time_ns, (int(id) - MISSING) % 2**64 + MISSING)

    def close(self) -> None:
        """Stop recording, and wait until `output` is complete. Leaving a `with` block, or the program, does this."""
        self._end(ring.CLOSED)

    def __enter__(self) -> Loop:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._end(ring.FAILED if isinstance(error, Exception) else ring.CLOSED)

    def _write(self, kind: int, number: int, time_ns: int, value: int) -> None:
        """Claim the next slot and write a record into it."""
        stamp, offset = next(self._claims)
        _pack(self._memory, offset, kind, number, time_ns, value, stamp)

    def _number(self, name: str) -> int:
        """Return the number of a span or stage name, adding the name to the ring if it is new and fits."""
        number = self._name_numbers.get(name)
        if number is None:
            number = next(self._name_counter)
            if number < ring.NAMES:
                self._memory[ring.name_at(number)] = ring.encode_name(str(name))
                self._name_numbers[name] = number
        return number

    def _on_garbage_collection(self, phase: str, info: dict[str, int]) -> None:
        """Record each garbage collection's start and end. `gc.callbacks` calls this."""
        if phase == "start":
            self._collection_began_ns = now_ns()
        elif self._collection_began_ns:
            self._write(ring.COLLECTION, info["generation"], self._collection_began_ns, now_ns())

    def _end(self, state: int) -> None:
        """Write the final state into the ring and release the collector, unless the loop is closed already."""
        if self in _open_loops:
            order_accesses()  # a reader that sees the state must see every record
            ring.STATUS.pack_into(self._memory, ring.STATUS_AT, now_ns(), state)
            self._detach()
            self._release()

    def _detach(self) -> None:
        """Send all further records to memory that nothing reads."""
        _open_loops.discard(self)
        gc.callbacks.remove(self._on_garbage_collection)
        self._memory = mmap.mmap(-1, len(self._memory))


class _Span:
    """Time a `with` block."""

    __slots__ = ("_began_ns", "_loop", "_number")

    def __init__(self, loop: Loop, number: int) -> None:
        self._loop, self._number = loop, number

    def __enter__(self) -> None:
        self._began_ns = now_ns()

    def __exit__(self, *_: object) -> None:
        self._loop._write(ring.SPAN, self._number, self._began_ns, now_ns())


@atexit.register
def _close_all() -> None:
    """Close every open loop at exit, as failed if an exception ended the program."""
    error = getattr(sys, "last_value", None)
    for loop in list(_open_loops):
        loop.__exit__(None, error, None)


def _detach_after_fork() -> None:
    """Stop a forked child from writing to its parent's rings."""
    _this_thread.id = threading.get_native_id()
    for loop in list(_open_loops):
        loop._detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_after_fork)
