"""Sample the host's and the loop thread's counters while a loop runs. Counters are stored raw."""

from __future__ import annotations

import contextlib
import re
import time
from pathlib import Path
from typing import Iterator

from truelag.core.table_schemas import HOST_COLUMNS
from truelag.core.units import MISSING, SECOND, US
from truelag.probes.loop.memory import now_ns

try:
    import psutil
except ImportError:  # a loop can be recorded with the standard library alone
    psutil = None  # type: ignore[assignment]

AVAILABLE = psutil is not None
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
    """Read the counters of the host and of one thread. Each private reader yields (column, value) pairs."""

    def __init__(self, pid: int, thread: int) -> None:
        self._task = Path(f"/proc/{pid}/task/{thread}")
        self._process: psutil.Process | None = None
        self._hz, self._hz_due_ns = MISSING, 0
        if AVAILABLE:
            with contextlib.suppress(psutil.Error, ValueError):
                # On Linux, psutil accepts a thread's id.
                self._process = psutil.Process(thread if self._task.exists() else pid)

    def core(self) -> int | None:
        """Return the core that the loop's thread last ran on, or None if that is unknown."""
        with contextlib.suppress(OSError, IndexError):
            return int(self._stat_fields()[36])
        return None

    def sample(self) -> list[int]:
        """Return a value for each of `HOST_COLUMNS`, with MISSING for any that cannot be read."""
        values = {"time_ns": now_ns(), "wall_ns": time.time_ns()}
        for readings in (self._cpus, self._frequency, self._switches, self._scheduler, self._memory):
            with contextlib.suppress(psutil.Error, OSError, ValueError, LookupError, AttributeError, RuntimeError):
                values.update((column, round(value)) for column, value in readings())
        return [values.get(column, MISSING) for column in HOST_COLUMNS]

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
        """Yield the thread's page faults and run-queue wait, which psutil does not offer."""
        fields = self._stat_fields()
        yield "minor_faults", int(fields[7])
        yield "major_faults", int(fields[9])
        yield "cpu_wait_ns", int((self._task / "schedstat").read_bytes().split()[1])

    def _stat_fields(self) -> list[bytes]:
        """Return the fields of the thread's /proc stat file that follow its name."""
        return (self._task / "stat").read_bytes().rpartition(b")")[2].split()

    def _memory(self) -> Iterator[tuple[str, float]]:
        yield "memory_available_bytes", psutil.virtual_memory().available
        yield "memory_stall_ns", int(re.findall(r"total=(\d+)", Path("/proc/pressure/memory").read_text())[0]) * US
