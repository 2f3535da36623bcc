"""Keep a second writer out of a folder, with a lock that the system releases however its holder ends."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Iterator

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike

_PATIENCE_S = 0.5  # the collector of a program that was just killed holds its lock for a moment longer


@contextlib.contextmanager
def lock_folder(folder: PathLike, refusal: str) -> Iterator[None]:
    """Hold an existing folder's lock, or raise `refusal` if another writer holds it.

    Some file systems have no such locks, and there this does nothing.
    """
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        with _try_lock(folder) as is_ours:
            if is_ours:
                yield
                return
        if time.monotonic() > deadline:
            raise TruelagError(f"{folder}: {refusal}")
        time.sleep(0.02)


if sys.platform == "win32":
    import ctypes
    import hashlib

    _ACCESS_DENIED, _ALREADY_EXISTS = 5, 183
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)

    @contextlib.contextmanager
    def _try_lock(folder: PathLike) -> Iterator[bool]:
        """Yield False only if another holds the lock. Windows cannot lock a folder, so a mutex is named after it."""
        digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()
        mutex = _kernel32.CreateMutexW(None, False, f"Global\\truelag-{digest}")
        try:
            yield ctypes.get_last_error() not in (_ACCESS_DENIED, _ALREADY_EXISTS)
        finally:
            if mutex:
                _kernel32.CloseHandle(mutex)

else:
    import fcntl

    @contextlib.contextmanager
    def _try_lock(folder: PathLike) -> Iterator[bool]:
        """Lock a folder where the file system can, and yield False only if another holds the lock."""
        descriptor, is_ours = os.open(folder, os.O_RDONLY), True
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                is_ours = not isinstance(error, BlockingIOError)
            yield is_ours
        finally:
            os.close(descriptor)
