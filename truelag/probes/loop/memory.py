"""Where rings live, and how a collector finds them.

A ring that nobody waits for is a file in memory whose name is removed at once. It ends with its program, however that
ends, and is found through the program's open files. A collector that wants every ring of a program, even of one that
crashes at once, names a private folder in the environment instead, and removes each name when it has opened it.
A writer holds a lock on its file, which the system drops when the writer dies.
"""

from __future__ import annotations

import contextlib
import glob
import mmap
import os
import shutil
import sys
import tempfile
import time
from typing import Iterator

from truelag.core.files import wrap_os_errors
from truelag.wire import ring

if sys.platform != "win32":
    import fcntl

VARIABLE = "TRUELAG_RINGS"
_SHARED = "/dev/shm"
_RING_PREFIX, _RING_SUFFIX, _FOLDER_PREFIX = "truelag-", ".ring", "truelag-rings-"

now_ns = time.perf_counter_ns if sys.platform == "win32" else time.monotonic_ns
"""The clock of every record. Windows' monotonic clock moves only every 16 ms."""


def create(header: ring.Header, folder: str | None) -> mmap.mmap:
    """A new ring, with every page touched. The file and its lock last as long as the mapping."""
    if folder is None and sys.platform != "linux":
        return mmap.mmap(-1, header.size)  # nothing could find it
    descriptor, path = tempfile.mkstemp(_RING_SUFFIX, _RING_PREFIX, folder or _SHARED)
    with open(descriptor, "r+b") as file:
        if folder is None:
            os.unlink(path)
        _hold(descriptor)
        empty = header.encode().ljust(header.size, b"\0")
        file.write(empty)
        file.flush()
        memory = mmap.mmap(descriptor, header.size)
    memory[:] = empty
    memory[: len(ring.MAGIC)] = ring.MAGIC
    return memory


@contextlib.contextmanager
def private_folder() -> Iterator[str]:
    """A folder for rings. Those of collectors that were killed are removed on the way."""
    home = _SHARED if os.access(_SHARED, os.W_OK) else tempfile.gettempdir()
    with wrap_os_errors(home, "make shared memory", "Free some space there."):
        folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=home)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if sys.platform != "win32":
            _hold(stack.enter_context(_opened(folder)))
            os.close(os.open(os.path.join(folder, "locked"), os.O_CREAT, 0o600))
            _sweep(home)
        yield folder


def rings_in(folder: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(folder), f"*{_RING_SUFFIX}"))


def running_rings() -> Iterator[tuple[int, str]]:
    """The process and a path for each ring that is open in a program that this user may look into."""
    for path in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            name = os.path.basename(os.readlink(path))
            if name.startswith(_RING_PREFIX) and _RING_SUFFIX in name and os.lstat(path).st_mode & 0o200:
                yield int(path.split("/")[2]), path  # a link's mode tells a writer's descriptor from a collector's


def is_held(descriptor: int) -> bool:
    """Whether its maker still lives. Windows cannot say."""
    if sys.platform == "win32":
        return True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _hold(descriptor: int) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def _sweep(home: str) -> None:
    # The file "locked" tells a folder whose lock is gone from one that is about to get it.
    for sign in glob.glob(os.path.join(glob.escape(home), f"{_FOLDER_PREFIX}*", "locked")):
        with contextlib.suppress(OSError), _opened(os.path.dirname(sign)) as descriptor:
            if os.fstat(descriptor).st_uid == os.geteuid() and not is_held(descriptor):
                shutil.rmtree(os.path.dirname(sign))


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
