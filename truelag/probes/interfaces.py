"""Read the counters and Wi-Fi signal levels of this host's network interfaces."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator, Sequence

from truelag.core.units import MISSING

try:
    import psutil
except ImportError:  # a host that is reached by ssh may have nothing but Python
    psutil = None  # type: ignore[assignment]

_LOOPBACKS = ("lo", "lo0", "Loopback Pseudo-Interface 1")


def read_interfaces(files: Path = Path("/proc/net")) -> dict[str, tuple[int, ...]]:
    """Return each interface's row of `INTERFACE_COLUMNS`, without the time.

    Loopback and interfaces that have received nothing are left out.
    """
    signals = dict(_signals(files))
    return {
        name: (*counts, signals.get(name, MISSING))
        for name, counts in _counters(files)
        if counts[0] and name not in _LOOPBACKS
    }


def _counters(files: Path) -> Iterator[tuple[str, Sequence[int]]]:
    """Yield each interface's name and its bytes, errors and drops, each as received and then sent."""
    if psutil is None:
        for name, cells in _rows(files / "dev"):
            yield name, [int(cells[at]) for at in (0, 8, 2, 10, 3, 11)]
        return
    with contextlib.suppress(OSError):
        for name, counters in psutil.net_io_counters(pernic=True).items():
            yield (
                name,
                (
                    counters.bytes_recv,
                    counters.bytes_sent,
                    counters.errin,
                    counters.errout,
                    counters.dropin,
                    counters.dropout,
                ),
            )


def _signals(files: Path) -> Iterator[tuple[str, int]]:
    """Yield each associated Wi-Fi interface's name and its signal level in dBm."""
    for name, cells in _rows(files / "wireless"):
        with contextlib.suppress(ValueError, IndexError):
            if -128 < (level := int(cells[2].rstrip("."))) < 0:  # else it is not associated, or not in dBm
                yield name, level


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the interface name and the cells of each row of a table in /proc/net."""
    with contextlib.suppress(OSError):
        for line in path.read_text(errors="replace").splitlines()[2:]:
            name, _, cells = line.rpartition(":")
            yield name.strip(), cells.split()
