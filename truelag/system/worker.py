"""Run a function in a child process that cannot outlive its parent.

A timed loop needs its own process: beside a busy Python thread it wakes milliseconds late.

The protocol uses the two pipes that the child is given as standard input and output, because ssh carries only those.

- Parent to child: lines, each a JSON message or a request to stop. The system closes this pipe however the parent
  dies, and the child then exits at once.
- Child to parent: a start mark, then frames. The parent skips all that precedes the mark, such as the output of a
  login script or a `sitecustomize` module.

Before it writes the mark, the child moves both pipes to private descriptors. From then on, libraries and subprocesses
find the standard input empty, and their standard output goes to standard error. On Windows, importing numpy would
otherwise hang: its libraries inspect the standard input, and that waits for the thread which is reading the pipe.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import queue
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any, Callable, Iterator, Mapping, NoReturn

from truelag.core.errors import TruelagError
from truelag.core.limits import MAX_MESSAGE_BYTES, MB
from truelag.system.signals import STOP_SIGNALS

_START_MARK = b"truelag worker started\n"
_FRAME_HEADER = struct.Struct("<cI")  # kind, length of the payload
_BYTES, _JSON, _ERROR = b"b", b"j", b"e"
_STOP = b"stop\n"
_STDIN, _STDOUT, _STDERR = range(3)

# The child ignores signals: they reach the whole process group, and the parent decides what they mean.
_BOOTSTRAP = (
    f"import signal, sys; [signal.signal(number, signal.SIG_IGN) for number in {list(map(int, STOP_SIGNALS))}]; "
    "sys.path[:] = [path for path in sys.path if path]; sys.path.insert(int(sys.argv[2]), sys.argv[1]); "
    "from truelag.system.worker import serve; serve()"
)
_IMPORT_ROOT = Path(__file__).parents[2]
# A bundle must precede any installed truelag. A folder may be site-packages, which must follow the standard library.
_SYS_PATH_INDEX = 0 if _IMPORT_ROOT.is_file() else sys.maxsize

TEMPORARY_FILES: list[str] = []
"""Paths of temporary files that the child removes when it exits."""


class Worker:
    """Run `function(parent, **arguments)` in a child process. The arguments must be serialisable as JSON."""

    def __init__(self, function: Callable[..., None], **arguments: Any) -> None:
        self._process = self._start()
        self._has_started = self._stopping = False
        self._call([function.__module__, function.__name__, arguments])

    def __iter__(self) -> Iterator[Any]:
        """Yield each message of the child, as bytes or parsed JSON, until the child exits.

        Raise `TruelagError` if the function raised one, or if the child's exit status is not 0.
        """
        output = self._process.stdout
        assert output is not None
        if not self._has_started:
            _skip_past_start_mark(output)
            self._has_started = True
        yield from read_frames(output)
        if status := self._process.wait():
            raise TruelagError(self._describe_exit(status))

    def tell(self, message: Any) -> None:
        """Send a JSON-serialisable message to the child's `Parent.heard` queue."""
        self._say(json.dumps(message).encode() + b"\n")

    def stop(self) -> None:
        """Ask the function to finish, by setting the child's `Parent.stop`."""
        if not self._stopping:
            self._stopping = True
            self._say(_STOP)

    def kill(self) -> None:
        """Kill the child, which ends any iteration. Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        """Kill the child, wait for it and close its pipes."""
        self.kill()
        self._process.communicate()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> subprocess.Popen[bytes]:
        """Start a process that calls `serve`, with pipes as its standard input and output."""
        command = [sys.executable, "-c", _BOOTSTRAP, str(_IMPORT_ROOT), str(_SYS_PATH_INDEX)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _call(self, call: list[Any]) -> None:
        """Send the child its first message: the function's module, name and arguments."""
        self.tell(call)

    def _describe_exit(self, status: int) -> str:
        """Return the error message for a child that exited with this non-zero status."""
        return f"A process of truelag's ended early, with status {status}. What was recorded so far is kept."

    def _say(self, data: bytes) -> None:
        """Write bytes to the child. Ignore a child that has exited: iteration reports that."""
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):
            while data:
                data = data[os.write(self._process.stdin.fileno(), data) :]


def _skip_past_start_mark(pipe: IO[bytes]) -> None:
    """Discard input up to and including the start mark, or to the end if there is none."""
    for line in iter(functools.partial(pipe.readline, MB), b""):
        if line == _START_MARK:
            return


def read_frames(pipe: IO[bytes]) -> Iterator[Any]:
    """Yield the message in each whole frame. Raise `TruelagError` for an error frame or an invalid header."""
    while len(header := pipe.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
        kind, length = _FRAME_HEADER.unpack(header)
        if kind not in (_BYTES, _JSON, _ERROR) or length > MAX_MESSAGE_BYTES:
            raise TruelagError(
                f"A process of truelag's sent {header!r}, which begins no message of up to "
                f"{MAX_MESSAGE_BYTES // MB} MB. Keep whatever else runs there from printing."
            )
        payload = pipe.read(length)
        if len(payload) < length:
            return
        if kind == _ERROR:
            raise TruelagError(payload.decode(errors="replace"))
        yield payload if kind == _BYTES else json.loads(payload)


class Parent:
    """Connect a worker's function to its parent process. Sending never blocks, however slow the parent is.

    Attributes:
        stop: set when the parent asks the function to finish.
        heard: the messages that the parent has sent.
        gone: true once the parent has died. Only a child that has called `outlive` sees that.
    """

    def __init__(self, input_descriptor: int, output_descriptor: int) -> None:
        self.stop = threading.Event()
        self.heard: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.gone = self._outliving = False
        self._frames: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._frames.put(b"\n" + _START_MARK)  # earlier output may have left a line unfinished
        self._writer = threading.Thread(target=self._write_frames, args=(output_descriptor,), daemon=True)
        self._writer.start()
        threading.Thread(target=self._read_lines, args=(input_descriptor,), daemon=True).start()

    def outlive(self) -> None:
        """Survive the parent's death, which then only sets `gone` and `stop`. Use this to finish a recording."""
        self._outliving = True
        if hasattr(os, "setsid"):
            os.setsid()  # also survive the end of the parent's terminal or process group

    def send(self, message: bytes | Mapping[str, object]) -> None:
        """Queue bytes, or a JSON-serialisable dictionary, for the parent."""
        if isinstance(message, bytes):
            self._queue_frame(_BYTES, message)
        else:
            self._queue_frame(_JSON, json.dumps(message).encode())

    def finish(self, error: TruelagError | None) -> None:
        """Send the error, if there is one, and wait until every frame is written."""
        if error is not None:
            self._queue_frame(_ERROR, str(error).encode(errors="replace"))
        self._frames.put(None)
        self._writer.join()

    def _queue_frame(self, kind: bytes, payload: bytes) -> None:
        self._frames.put(_FRAME_HEADER.pack(kind, len(payload)) + payload)

    def _write_frames(self, descriptor: int) -> None:
        with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as pipe:
            for frame in iter(self._frames.get, None):
                pipe.write(frame)
                pipe.flush()

    def _read_lines(self, descriptor: int) -> None:
        """Handle the parent's lines until it dies, and then exit unless `outlive` was called."""
        with open(descriptor, "rb", closefd=False) as pipe:
            while (line := pipe.readline()).endswith(b"\n"):
                if line == _STOP:
                    self.stop.set()
                else:
                    self.heard.put(json.loads(line))
        if not self._outliving:
            exit_now()
        self.gone = True
        self.stop.set()


def exit_now() -> NoReturn:
    """Remove the temporary files and exit with status 1, with no other clean-up."""
    _remove_temporary_files()
    os._exit(1)


def _remove_temporary_files() -> None:
    for path in TEMPORARY_FILES:
        with contextlib.suppress(OSError):
            os.unlink(path)


def _detach_standard_streams() -> tuple[int, int]:
    """Move the standard input and output to descriptors that no subprocess inherits, and return those.

    The null device becomes the standard input, and standard error becomes the standard output too.
    """
    # Open this first. If standard error is closed, the null device then takes its number, and neither pipe does.
    null = os.open(os.devnull, os.O_RDWR)
    pipes = os.dup(_STDIN), os.dup(_STDOUT)
    os.dup2(null, _STDIN)
    os.dup2(_STDERR, _STDOUT)
    if null == _STDERR:
        os.set_inheritable(null, True)
    else:
        os.close(null)
    sys.stdout = sys.stderr or sys.stdout  # standard error is flushed by the line, so a killed child loses none
    return pipes


def serve() -> None:
    """Run the child: call the function that the parent's first message names, and report its `TruelagError`."""
    parent = Parent(*_detach_standard_streams())
    module, name, arguments = parent.heard.get()
    try:
        getattr(importlib.import_module(module), name)(parent, **arguments)
    except TruelagError as error:
        parent.finish(error)
    else:
        parent.finish(None)
    finally:
        _remove_temporary_files()
