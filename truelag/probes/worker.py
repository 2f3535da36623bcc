"""A function in a process of its own, which cannot outlive its parent.

A timed loop needs one: beside a busy Python thread it wakes milliseconds late. The child's standard input is its
lifeline. A line on it asks for a clean stop, and its closing, which the system does however the parent dies, ends the
child at once. What the child has to say comes over its standard output.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import os
import queue
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, Callable, Iterator

from truelag.core.errors import TruelagError

_FRAME = struct.Struct("<cI")
_BYTES, _JSON, _ERROR = b"b", b"j", b"e"

# Signals go to the whole process group, and it is for the parent to say what they mean.
_BOOT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    "sys.path[:] = [path for path in sys.path if path] + [sys.argv[1]]; "
    "from truelag.probes.worker import serve; serve()"
)


class Worker:
    """Runs `function(parent, **arguments)` in a child. Iterating gives what it sends, until it returns."""

    def __init__(self, function: Callable[..., None], **arguments: Any) -> None:
        home = str(Path(__file__).parents[2])
        command = [sys.executable, "-c", _BOOT, home]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._stopping = False
        self._say(json.dumps([function.__module__, function.__name__, arguments]))

    def __iter__(self) -> Iterator[Any]:
        output = self._process.stdout
        assert output is not None
        while len(head := output.read(_FRAME.size)) == _FRAME.size:
            kind, length = _FRAME.unpack(head)
            payload = output.read(length)
            if len(payload) < length:
                break
            if kind == _ERROR:
                raise TruelagError(payload.decode())
            yield payload if kind == _BYTES else json.loads(payload)
        if self._process.wait():
            raise TruelagError(
                f"A process of truelag's ended early, with status {self._process.returncode}. "
                "What was recorded so far is kept."
            )

    def stop(self) -> None:
        """Ask the function to finish."""
        if not self._stopping:
            self._stopping = True
            self._say("stop")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _say(self, line: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # it has ended, and iterating will tell how
            os.write(self._process.stdin.fileno(), line.encode() + b"\n")


class Parent:
    """The child's side. Sending never blocks, however slow the parent is."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.gone = self._outliving = False
        self._frames: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._listen, daemon=True).start()

    def outlive(self) -> None:
        """From now on, the parent's death only sets `gone` and `stop`. For a child that has a recording to finish."""
        self._outliving = True
        if hasattr(os, "setsid"):
            os.setsid()  # nor does the end of the parent's terminal or process group end this

    def send(self, message: bytes | dict[str, Any]) -> None:
        if isinstance(message, bytes):
            self._put(_BYTES, message)
        else:
            self._put(_JSON, json.dumps(message).encode())

    def finish(self, error: TruelagError | None) -> None:
        if error is not None:
            self._put(_ERROR, str(error).encode(errors="replace"))
        self._frames.put(None)
        self._writer.join()

    def _put(self, kind: bytes, payload: bytes) -> None:
        self._frames.put(_FRAME.pack(kind, len(payload)) + payload)

    def _write(self) -> None:
        with contextlib.suppress(OSError), open(1, "wb", closefd=False) as output:
            for frame in iter(self._frames.get, None):
                output.write(frame)
                output.flush()

    def _listen(self) -> None:
        while os.read(0, 1):
            self.stop.set()
        if not self._outliving:
            os._exit(1)
        self.gone = True
        self.stop.set()


def serve() -> None:
    """The child's main function."""
    line = io.FileIO(0, closefd=False).readline()  # unbuffered, so as not to swallow a request to stop
    if not line:
        return
    module, name, arguments = json.loads(line)
    parent = Parent()
    try:
        getattr(importlib.import_module(module), name)(parent, **arguments)
    except TruelagError as error:
        parent.finish(error)
    else:
        parent.finish(None)
