"""A `Worker` on another host, through the user's own ssh. The host needs Python 3.8, and keeps nothing."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from truelag.core.files import decode_text, wrap_os_errors
from truelag.lab.bundle import bundle
from truelag.system.worker import Worker

_MARK = b"truelag is here\n"  # whatever comes before it, a login script has printed
# These quotes mean the same to sh, csh, fish, cmd and PowerShell.
_READ_LOADER = "-B -c \"import os;exec(os.fdopen(0,'rb',0,closefd=False).readline())\""
# On Linux the bundle goes into a file that has no name, so not even kill -9 leaves it behind.
_LOADER = """
import os, sys, tempfile
if sys.version_info < (3, 8):
    sys.exit("its Python is %d.%d, and truelag needs 3.8" % sys.version_info[:2])
data = b""
while len(data) < {size}:
    data += os.read(0, {size} - len(data)) or sys.exit(1)
if os.path.isdir("/proc/self/fd"):
    file = open(os.memfd_create("truelag"), "wb") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()
    path = "/proc/%d/fd/%d" % (os.getpid(), file.fileno())
else:
    file = tempfile.NamedTemporaryFile(suffix=".pyz", delete=False)
    path = file.name
file.write(data)
file.flush()
sys.path[:] = [path] + [place for place in sys.path if place]
os.write(1, {mark!r})
from truelag.system import worker
if not path.startswith("/proc/"):
    file.close()
    worker.LEFTOVERS.append(path)
worker.serve()
"""
_REMEDIES = {
    "Permission denied": "ssh must get in without asking: run `ssh-copy-id {destination}`.",
    "Host key verification failed": "Run `ssh {destination}` once, to accept its key.",
    "not found": "Name its Python with the key `python`.",
    "not recognized": "Name its Python with the key `python`.",
    "truelag needs": "Name a newer one with the key `python`.",
    "": "Check that `ssh {destination}` works.",
}


class SshWorker(Worker):
    def __init__(self, destination: str, python: str, function: Callable[..., None], **arguments: Any) -> None:
        self._destination, self._python = destination, python
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(function, **arguments)

    def __iter__(self) -> Iterator[Any]:
        self._say(self._opening)  # which takes as long as connecting does, so creation does not wait for it
        assert self._process.stdout is not None
        for line in self._process.stdout:
            if line.endswith(_MARK):
                break
        yield from super().__iter__()

    def close(self) -> None:
        super().close()
        self._errors.close()

    def _start(self) -> subprocess.Popen[bytes]:
        # Several hosts cannot ask for passwords at once. In a session of its own, ssh also outlasts a Ctrl-C.
        options = ("-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "RemoteCommand=none")
        command = ["ssh", *options, "--", self._destination, f"{self._python} {_READ_LOADER}"]
        with wrap_os_errors("ssh", "run it", "Install OpenSSH's client, or reach the host through an agent."):
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, start_new_session=True
            )

    def _call(self, call: list[Any]) -> None:
        loader = _LOADER.format(size=len(bundle()), mark=_MARK)
        self._opening = f"exec({loader!r})\n".encode() + bundle() + json.dumps(call).encode() + b"\n"

    def _why_it_ended(self, status: int) -> str:
        self._errors.seek(0)
        lines = decode_text(self._errors.read()).strip().splitlines()
        said = lines[-1].strip().rstrip(".") if lines else f"it ended with status {status}"
        remedy = next(remedy for sign, remedy in _REMEDIES.items() if sign in " ".join(lines[-2:]))
        return f"ssh {self._destination}: {said}. {remedy.format(destination=self._destination)}"
