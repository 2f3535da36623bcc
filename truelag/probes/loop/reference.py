"""Run a loop that does nothing but wake on time, to show the best that this host can do."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
import threading
import time
from typing import Callable, NamedTuple

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike
from truelag.core.stream_info import REFERENCE_LOOP
from truelag.core.units import SECOND
from truelag.core.validation import Rule, in_range
from truelag.probes.loop import memory
from truelag.probes.loop.collector import COLLECT_EVERY_S, Collector
from truelag.probes.loop.writer import Loop
from truelag.system.clocks import now_ns
from truelag.system.pacing import schedule
from truelag.system.worker import Parent, Worker
from truelag.wire import ring

_MAX_RATE_HZ = 20_000
_RATE = Rule(f"from 1 to {_MAX_RATE_HZ:,} Hz", lambda rate_hz: 1 <= rate_hz <= _MAX_RATE_HZ, "{:g}".format)
_PRIORITY = Rule("from 1 to 99, or 0 for an ordinary process", lambda priority: 0 <= priority <= 99)
_CLOCK_MONOTONIC, _TIMER_ABSTIME = 1, 1
_LOAD_BYTES = 32 << 20  # more than a cache holds


class Reference(NamedTuple):
    """Hold the options of `truelag reference`."""

    rate_hz: float
    duration_ns: int
    priority: int  # of SCHED_FIFO, or 0 for an ordinary process
    cpu: int | None
    load: int  # the number of busy processes beside the loop

    def check(self) -> None:
        """Raise a TruelagError if an option is out of range, or if this host cannot run the loop."""
        if sys.platform != "linux":
            raise TruelagError("The reference loop needs Linux. Record a loop of your own with truelag.Loop.")
        _RATE.require(self.rate_hz, "--rate")
        _PRIORITY.require(self.priority, "--priority")
        in_range(0, 4 * (os.cpu_count() or 1), "processes").require(self.load, "--load")
        if self.duration_ns * self.rate_hz < 2 * SECOND:
            raise TruelagError("--duration must hold at least two cycles. Give a longer one.")


def record_reference(settings: Reference, output: PathLike, *, force: bool, stop: threading.Event) -> None:
    """Run the reference loop and its load in worker processes, and record the loop into `output`."""
    settings.check()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(memory.private_folder())
        collector = stack.enter_context(Collector(output, force=force))
        for _ in range(settings.load):
            next(iter(stack.enter_context(Worker(_keep_busy))))
        loop = stack.enter_context(Worker(_wake_on_time, folder=folder, settings=settings))
        next(iter(loop))  # wait until it has its priority and its core, or raise its error
        collector.collect(folder)
        while collector.following:
            if stop.is_set():
                loop.stop()
            time.sleep(COLLECT_EVERY_S)
            collector.collect(folder)


def _wake_on_time(parent: Parent, folder: str, settings: list[int]) -> None:
    """Tick on schedule, as a `Worker`'s function. `settings` holds the fields of `Reference`."""
    rate_hz, duration_ns, priority, cpu, _ = settings
    os.environ[memory.FOLDER_VARIABLE] = folder
    _set_scheduling(priority, cpu)
    sleep_until = _make_sleeper()
    gc.disable()
    with Loop(REFERENCE_LOOP, 1 / rate_hz) as loop:
        parent.send({})
        start_ns = now_ns() + SECOND // 10
        for cycle, offset_ns in enumerate(schedule(rate_hz, duration_ns, poisson=False)):
            if parent.stop.is_set():
                break
            loop._write(ring.TICK, cycle, sleep_until(start_ns + offset_ns), start_ns + offset_ns)


def _make_sleeper() -> Callable[[int], int]:
    """Return a function that sleeps until a monotonic time in ns, as cyclictest does, and returns the time of waking.

    It runs as little Python as possible between waking and reading the clock.
    """
    sleep = ctypes.CDLL(None).clock_nanosleep
    until = (ctypes.c_long * 2)()

    def sleep_until(time_ns: int) -> int:
        until[0], until[1] = divmod(time_ns, SECOND)
        while sleep(_CLOCK_MONOTONIC, _TIMER_ABSTIME, until, None):  # interrupted by a signal
            pass
        return now_ns()

    return sleep_until


def _set_scheduling(priority: int, cpu: int | None) -> None:
    """Pin this process to the core, and give it the SCHED_FIFO priority, if they are given."""
    assert sys.platform == "linux"
    try:
        if cpu is not None:
            os.sched_setaffinity(0, {cpu})
    except (OSError, ValueError, OverflowError) as error:
        raise TruelagError(f"--cpu {cpu}: no such core is free to use. This host has {os.cpu_count()}.") from error
    try:
        if priority:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
    except OSError as error:
        raise TruelagError(
            f"--priority {priority}: this user may not take it. `truelag doctor` says how to allow that."
        ) from error


def _keep_busy(parent: Parent) -> None:
    """Copy memory until stopped, which loads a core and evicts the caches."""
    source, copy = bytearray(b"x" * _LOAD_BYTES), bytearray(_LOAD_BYTES)
    parent.send({})
    while not parent.stop.is_set():
        copy[:] = source
