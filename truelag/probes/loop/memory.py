"""Create rings in shared memory, and find them.

A ring that no collector expects is an in-memory file that is unlinked at once. It vanishes with its program, however
that ends, and is found through the program's open files. A collector that wants every ring of a program, even of one
that crashes at once, names a private folder in the environment instead, and unlinks each ring once it has opened it.
A writer holds a lock on its file, which the system releases when the writer dies. On Windows, its process is watched
instead.
"""

from __future__ import annotations

import contextlib
import glob
import mmap
import os
import shutil
import sys
import tempfile
from typing import Iterator

from truelag.core.files import wrap_os_errors
from truelag.wire import ring

if sys.platform == "win32":
    import _winapi
else:
    import fcntl

FOLDER_VARIABLE = "TRUELAG_RINGS"
_SHARED_MEMORY = "/dev/shm"
_RING_PREFIX, _RING_SUFFIX, _FOLDER_PREFIX = "truelag-", ".ring", "truelag-rings-"


def create(header: ring.Header, folder: str | None) -> mmap.mmap:
    """Create a ring in `folder`, or else unlinked, and touch every page. The mapping keeps its file and lock."""
    if folder is None and sys.platform != "linux":
        return mmap.mmap(-1, header.size)  # nothing could find it
    descriptor, path = tempfile.mkstemp(_RING_SUFFIX, _RING_PREFIX, folder or _SHARED_MEMORY)
    with open(descriptor, "r+b") as file:
        if folder is None:
            os.unlink(path)
        _lock_shared(descriptor)
        empty = header.encode().ljust(header.size, b"\0")
        file.write(empty)
        file.flush()
        memory = mmap.mmap(descriptor, header.size)
    memory[:] = empty
    memory[: len(ring.MAGIC)] = ring.MAGIC
    return memory


@contextlib.contextmanager
def private_folder() -> Iterator[str]:
    """Yield a temporary folder for rings. Also remove the folders that killed collectors left behind."""
    parent = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else tempfile.gettempdir()
    with wrap_os_errors(parent, "make shared memory", "Free some space there."):
        folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=parent)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if sys.platform != "win32":
            _lock_shared(stack.enter_context(_open_folder(folder)))
            os.close(os.open(os.path.join(folder, "locked"), os.O_CREAT, 0o600))
            _remove_abandoned_folders(parent)
        yield folder


def rings_in(folder: str) -> list[str]:
    """Return the paths of the rings in a folder."""
    return glob.glob(os.path.join(glob.escape(folder), f"*{_RING_SUFFIX}"))


def running_rings() -> Iterator[tuple[int, str]]:
    """Yield a process id and a path for each ring that is open in a program that this user may inspect."""
    for path in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            name = os.path.basename(os.readlink(path))
            if name.startswith(_RING_PREFIX) and _RING_SUFFIX in name and os.lstat(path).st_mode & 0o200:
                yield int(path.split("/")[2]), path  # a link's mode distinguishes a writer from a collector


def has_writer(descriptor: int, pid: int) -> bool:
    """Return whether the program that created a ring is still running."""
    if sys.platform == "win32":
        try:
            process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError as error:
            return isinstance(error, PermissionError)
        try:
            return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
        finally:
            _winapi.CloseHandle(process)
    return _is_locked(descriptor)


def _is_locked(descriptor: int) -> bool:
    """Return whether the creator of a ring or folder still holds its lock."""
    assert sys.platform != "win32"
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _lock_shared(descriptor: int) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def _remove_abandoned_folders(parent: str) -> None:
    """Remove this user's ring folders in `parent` whose collectors have died."""
    # The file "locked" distinguishes a folder whose lock was released from one that is not locked yet.
    for marker in glob.glob(os.path.join(glob.escape(parent), f"{_FOLDER_PREFIX}*", "locked")):
        with contextlib.suppress(OSError), _open_folder(os.path.dirname(marker)) as descriptor:
            if os.fstat(descriptor).st_uid == os.geteuid() and not _is_locked(descriptor):
                shutil.rmtree(os.path.dirname(marker))


@contextlib.contextmanager
def _open_folder(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
