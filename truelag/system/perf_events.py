"""Open Linux's perf events on threads, and read their rings.

There is one ring for each core, whatever the number of threads, so the rings fit in the memory that every user may
lock for perf. A thread needs one event for each core. Threads that it starts later inherit those.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import mmap
import os
import platform
import re
import sys
from pathlib import Path
from typing import Iterator

from truelag.core.errors import TruelagError
from truelag.system.barrier import order_accesses

RING_BYTES = 512 * 1024
"""The size of each core's ring. With its first page, it is the default of kernel.perf_event_mlock_kb."""

_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241}
_OLDEST_KERNEL = (4, 17)  # the first to tell preemption from sleep
_CLOSE_ON_EXEC, _SET_OUTPUT = 8, 0x2405
_HEAD, _TAIL = 128, 129  # the 64-bit words of a ring's first page that count the bytes written and read
_MAX_PARANOID = 2
_PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")


def check_supported() -> None:
    """Raise a TruelagError unless this kind of host can report context switches."""
    if sys.platform != "linux" or platform.machine() not in _SYSTEM_CALLS or sys.maxsize < 2**32:
        raise TruelagError(
            "watching threads needs Linux and a 64-bit Python, on x86-64 or ARM64. Add a truelag.Loop to the program."
        )
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_KERNEL:
        raise TruelagError(
            f"watching threads needs Linux 4.17, and this is {platform.release()}. Add a truelag.Loop to the program."
        )


class PerfEvents:
    """Hold the events of some threads, and the rings that they write to. Closing it ends them all.

    Until then, this process may open as many files as its hard limit allows.
    """

    def __init__(self, attributes: bytes) -> None:
        check_supported()
        import resource

        self._cleanup = contextlib.ExitStack()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
            self._cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        self._attributes = ctypes.create_string_buffer(attributes, len(attributes))
        self._call = ctypes.CDLL(None, use_errno=True).syscall
        self._outputs: dict[int, int] = {}  # by core, the event that owns the ring
        self._rings: dict[int, mmap.mmap] = {}

    def watch(self, thread: int) -> bool:
        """Report on this thread from now on. Return False if it has ended."""
        import fcntl

        try:
            for core in range(os.sysconf("SC_NPROCESSORS_CONF")):
                descriptor = self._open(thread, core)
                if core in self._outputs:
                    fcntl.ioctl(descriptor, _SET_OUTPUT, self._outputs[core])
                else:
                    self._rings[core] = self._cleanup.enter_context(_map_ring(descriptor))
                    self._outputs[core] = descriptor
        except ProcessLookupError:
            return False
        except OSError as error:
            raise TruelagError(_explain(error, thread)) from error
        return True

    def read(self) -> Iterator[tuple[int, bytes, int]]:
        """Yield each core that has new records, those records, and how many bytes were still free in its ring."""
        for core, ring in self._rings.items():
            size = len(ring) - mmap.PAGESIZE
            with memoryview(ring) as view, view.cast("Q") as words:  # each access is one load or store
                head, tail = words[_HEAD], words[_TAIL]
                if head == tail:
                    continue
                order_accesses()
                begin, length = mmap.PAGESIZE + tail % size, min(head - tail, size)
                data = ring[begin : begin + length]
                data += ring[mmap.PAGESIZE : mmap.PAGESIZE + length - len(data)]
                order_accesses()
                words[_TAIL] = head
            yield core, data, size - length

    def close(self) -> None:
        self._cleanup.close()

    def _open(self, thread: int, core: int) -> int:
        number = _SYSTEM_CALLS[platform.machine()]
        arguments = map(ctypes.c_long, (thread, core, -1, _CLOSE_ON_EXEC))
        descriptor: int = self._call(ctypes.c_long(number), self._attributes, *arguments)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._cleanup.callback(os.close, descriptor)
        return descriptor


def _map_ring(descriptor: int) -> mmap.mmap:
    try:
        return mmap.mmap(descriptor, mmap.PAGESIZE + RING_BYTES)
    except PermissionError as error:
        raise TruelagError(
            "this user may lock no more memory for perf. End their other recordings, or run: "
            "sudo sysctl kernel.perf_event_mlock_kb=4096"
        ) from error


def _explain(error: OSError, thread: int) -> str:
    """Return why the kernel refused an event on this thread, and what allows it."""
    if error.errno == errno.EMFILE:
        return (
            "each thread needs an open file for each core, and that is over the limit (`ulimit -Hn`). Watch one "
            "thread, as pid:PID/THREAD with its id from `ps -T -p PID`."
        )
    if not _PARANOID.exists() and error.errno == errno.ENOSYS:
        return "this kernel was built without CONFIG_PERF_EVENTS. Use another, or add a truelag.Loop to the program."
    if error.errno not in (errno.EACCES, errno.EPERM, errno.ENOSYS):
        return f"the kernel refused perf_event_open: {error.strerror}. Add a truelag.Loop to the program."
    # Perf's own checks answer EACCES. A filter of system calls answers EPERM or ENOSYS, before any of them.
    if error.errno != errno.EACCES and re.search(r"^Seccomp:\s*2", _read("/proc/self/status"), re.MULTILINE):
        return (
            "a seccomp filter forbids perf_event_open, as Docker's does. Start the container with "
            "`--cap-add PERFMON`, or probe from its host, with the id that the process has there."
        )
    if (level := int(_read(_PARANOID) or 0)) > _MAX_PARANOID:
        return (
            f"kernel.perf_event_paranoid is {level}, which forbids perf to all but root. To allow it on one's own "
            f"processes until the next boot, run: sudo sysctl kernel.perf_event_paranoid={_MAX_PARANOID}"
        )
    status = _read(f"/proc/{thread}/status")
    as_root = 'Probe as root: put `sudo env "PATH=$PATH"` before the command.'
    if (owner := re.search(r"^Uid:\s*(\d+)", status, re.MULTILINE)) and int(owner[1]) != os.getuid():
        return f"the process belongs to another user, whose id is {owner[1]}. {as_root}"
    return (
        "the kernel does not let this user watch the process. That happens if it has privileges of its own, from "
        f"setcap or setuid, or if SELinux or AppArmor forbids it. {as_root}"
    )


def _read(path: Path | str) -> str:
    """Return the text of a file in /proc, or nothing if it cannot be read."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
