"""A function in a process of its own, which cannot outlive its parent.

A timed loop needs one: beside a busy Python thread it wakes milliseconds late. The child's standard input is its
lifeline. Lines on it bring messages or ask for a clean stop, and its closing, which the system does however the parent
dies, ends the child at once. What the child has to say comes over its standard output.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import queue
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any, Callable, Iterator, NoReturn

from truelag.core.errors import TruelagError
from truelag.core.limits import MAX_MESSAGE_BYTES, MB

_FRAME = struct.Struct("<cI")
_BYTES, _JSON, _ERROR = b"b", b"j", b"e"
_STOP = b"stop\n"

# Signals go to the whole process group, and it is for the parent to say what they mean.
_BOOT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    "sys.path[:] = [path for path in sys.path if path]; sys.path.insert(int(sys.argv[2]), sys.argv[1]); "
    "from truelag.system.worker import serve; serve()"
)
_HOME = Path(__file__).parents[2]
# A bundle goes before any truelag that is installed. A folder may be site-packages, whose place is after the library.
_PLACE_ON_PATH = 0 if _HOME.is_file() else sys.maxsize

LEFTOVERS: list[str] = []
"""Files that a child removes when it ends."""


class Worker:
    """Runs `function(parent, **arguments)` in a child. Iterating gives what it sends, until it returns."""

    def __init__(self, function: Callable[..., None], **arguments: Any) -> None:
        self._process = self._start()
        self._stopping = False
        self._call([function.__module__, function.__name__, arguments])

    def __iter__(self) -> Iterator[Any]:
        output = self._process.stdout
        assert output is not None
        while len(head := output.read(_FRAME.size)) == _FRAME.size:
            kind, length = _FRAME.unpack(head)
            if kind not in (_BYTES, _JSON, _ERROR) or length > MAX_MESSAGE_BYTES:
                raise TruelagError(
                    f"A process of truelag's sent {head!r}, which begins no message of up to "
                    f"{MAX_MESSAGE_BYTES // MB} MB. Keep whatever else runs there from printing."
                )
            payload = output.read(length)
            if len(payload) < length:
                break
            if kind == _ERROR:
                raise TruelagError(payload.decode(errors="replace"))
            yield payload if kind == _BYTES else json.loads(payload)
        if status := self._process.wait():
            raise TruelagError(self._why_it_ended(status))

    def tell(self, message: Any) -> None:
        """Anything that JSON can hold. The child finds it in `heard`."""
        self._say(json.dumps(message).encode() + b"\n")

    def stop(self) -> None:
        """Ask the function to finish."""
        if not self._stopping:
            self._stopping = True
            self._say(_STOP)

    def kill(self) -> None:
        """From any thread. Iterating then ends."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.communicate()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", _BOOT, str(_HOME), str(_PLACE_ON_PATH)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _call(self, call: list[Any]) -> None:
        self.tell(call)

    def _why_it_ended(self, status: int) -> str:
        return f"A process of truelag's ended early, with status {status}. What was recorded so far is kept."

    def _say(self, data: bytes) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # it has ended, and iterating will tell how
            while data:
                data = data[os.write(self._process.stdin.fileno(), data) :]


class Parent:
    """The child's side. Sending never blocks, however slow the parent is."""

    def __init__(self, lifeline: IO[bytes]) -> None:
        self.stop = threading.Event()
        self.heard: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.gone = self._outliving = False
        self._frames: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._listen, args=(lifeline,), daemon=True).start()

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

    def _listen(self, lifeline: IO[bytes]) -> None:
        while (line := lifeline.readline()).endswith(b"\n"):
            if line == _STOP:
                self.stop.set()
            else:
                self.heard.put(json.loads(line))
        if not self._outliving:
            end_now()
        self.gone = True
        self.stop.set()


def end_now() -> NoReturn:
    _remove_leftovers()
    os._exit(1)


def _remove_leftovers() -> None:
    for path in LEFTOVERS:
        with contextlib.suppress(OSError):
            os.unlink(path)


def serve() -> None:
    """The child's main function."""
    parent = Parent(open(0, "rb", closefd=False))  # noqa: SIM115  # not sys.stdin, whose lock Python takes at exit
    module, name, arguments = parent.heard.get()
    try:
        getattr(importlib.import_module(module), name)(parent, **arguments)
    except TruelagError as error:
        parent.finish(error)
    else:
        parent.finish(None)
    finally:
        _remove_leftovers()
