"""Sample the host's and the loop thread's counters while a loop runs. Counters are stored as running totals."""

from __future__ import annotations

import contextlib
import re
import sys
from pathlib import Path
from typing import Callable, Iterable, Iterator

from truelag.core.table_schemas import HOST_COLUMNS
from truelag.core.units import MISSING, SECOND, US
from truelag.system.clocks import now_ns, wall_ns

try:
    import psutil
except ImportError:  # a loop can be recorded with the standard library alone
    psutil = None  # type: ignore[assignment]

AVAILABLE = psutil is not None
COLUMNS = (*HOST_COLUMNS, "cpu_used_ns")
"""The columns of a sample. Only `HOST_COLUMNS` are in every stored run."""
_FREQUENCY_EVERY_NS = SECOND  # reading the frequency can interrupt every core


def process_tree(pid: int) -> list[int]:
    """Return the ids of a process and its descendants. Without psutil, descendants are found only on Linux."""
    if AVAILABLE:
        with contextlib.suppress(psutil.Error):
            return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    children = []
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += listing.read_text().split()
    return [pid, *(member for child in children for member in process_tree(int(child)))]


class HostSampler:
    """Read the counters of the host, and of the thread that ticks. Each private reader yields (column, value) pairs.

    When another thread takes over, the totals carry on from where they were.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._thread: int | None = None  # as the program sees it
        self._task = Path(f"/proc/{pid}/task/{pid}")
        self._process: psutil.Process | None = None
        self._hz, self._hz_due_ns = MISSING, 0
        self._totals: dict[str, int] = {}
        self._offsets: dict[str, int] = {}  # the totals, less the present thread's own counters

    def follow(self, thread: int) -> None:
        """Read this thread from now on. `thread` is its id as the program sees it, which may be in a container."""
        if thread == self._thread:
            return
        if self._thread is not None:
            self._update_totals()
        self._thread, self._task, self._process = thread, _find_task(self._pid, thread), None
        if AVAILABLE:
            with contextlib.suppress(psutil.Error, ValueError):
                # On Linux, psutil accepts a thread's id.
                self._process = psutil.Process(int(self._task.name) if sys.platform == "linux" else self._pid)
        own = _read_all(self._switches, self._scheduler)
        self._offsets = {column: total - own.get(column, 0) for column, total in self._totals.items()}

    def core(self) -> int | None:
        """Return the core that the loop's thread last ran on, or None if that is unknown."""
        with contextlib.suppress(OSError, IndexError):
            return int(self._stat_fields()[36])
        return None

    def sample(self) -> list[int]:
        """Return a value for each of `COLUMNS`, with MISSING for any that cannot be read."""
        values = {"time_ns": now_ns(), "wall_ns": wall_ns(), **self._update_totals()}
        values.update(_read_all(self._cpus, self._frequency, self._memory))
        return [values.get(column, MISSING) for column in COLUMNS]

    def _update_totals(self) -> dict[str, int]:
        """Return the totals of those of the thread's counters that can be read now."""
        own = _read_all(self._switches, self._scheduler)
        totals = {column: value + self._offsets.get(column, 0) for column, value in own.items()}
        self._totals.update(totals)
        return totals

    def _cpus(self) -> Iterator[tuple[str, float]]:
        times = psutil.cpu_times()._asdict()
        total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))  # also in user time
        yield "cpu_total_ns", total * SECOND
        yield "cpu_busy_ns", (total - sum(times.get(name, 0) for name in ("idle", "iowait", "steal"))) * SECOND
        yield "cpu_stolen_ns", times["steal"] * SECOND

    def _frequency(self) -> Iterator[tuple[str, float]]:
        """Yield the frequency of the loop's core, which is read at most once a second."""
        if now_ns() >= self._hz_due_ns:
            self._hz, self._hz_due_ns = MISSING, now_ns() + _FREQUENCY_EVERY_NS
            cores = psutil.cpu_freq(percpu=True)
            self._hz = round(cores[(self.core() or 0) if len(cores) > 1 else 0].current * 1e6)
        yield "cpu_hz", self._hz

    def _switches(self) -> Iterator[tuple[str, float]]:
        if self._process is not None:
            yield from zip(("voluntary_switches", "involuntary_switches"), self._process.num_ctx_switches())

    def _scheduler(self) -> Iterator[tuple[str, float]]:
        """Yield the thread's page faults, CPU time and run-queue wait, which psutil does not offer."""
        fields = self._stat_fields()
        yield "minor_faults", int(fields[7])
        yield "major_faults", int(fields[9])
        yield from zip(("cpu_used_ns", "cpu_wait_ns"), map(int, (self._task / "schedstat").read_bytes().split()))

    def _stat_fields(self) -> list[bytes]:
        """Return the fields of the thread's /proc stat file that follow its name."""
        return (self._task / "stat").read_bytes().rpartition(b")")[2].split()

    def _memory(self) -> Iterator[tuple[str, float]]:
        yield "memory_available_bytes", psutil.virtual_memory().available
        yield "memory_stall_ns", int(re.findall(r"total=(\d+)", Path("/proc/pressure/memory").read_text())[0]) * US


def _read_all(*readers: Callable[[], Iterable[tuple[str, float]]]) -> dict[str, int]:
    """Return what these readers yield, each until it fails."""
    values = {}
    errors = (OSError, ValueError, LookupError, AttributeError, RuntimeError, *([psutil.Error] if AVAILABLE else []))
    for read in readers:
        with contextlib.suppress(*errors):
            for column, value in read():
                values[column] = round(value)
    return values


def _find_task(pid: int, thread: int) -> Path:
    """Return the /proc folder of one of a process's threads, given the thread's id in the process's own namespace."""
    tasks = Path(f"/proc/{pid}/task")
    if not (tasks / str(thread)).exists():
        for status in tasks.glob("*/status"):
            with contextlib.suppress(OSError):
                if re.search(rb"^NSpid:.*\s%d$" % thread, status.read_bytes(), re.MULTILINE):
                    return status.parent
    return tasks / str(thread)
