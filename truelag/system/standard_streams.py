"""Run a command so that a standard stream which cannot be written ends no work, and is never taken for a verdict."""

from __future__ import annotations

import codecs
import errno
import io
import os
import sys
import traceback
from typing import Any, Callable, NoReturn, TextIO

from truelag.core.errors import TruelagError
from truelag.core.files import describe_os_error, printable

ERROR_STATUS = 2
"""The exit status of a command that could not do its job. A failed gate has 1, which is also Python's for a crash."""

# A reader that has had enough, such as `head`, closes its pipe. Windows reports that as an invalid argument.
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)
_IN_ASCII = "truelag.in-ascii"
_ASCII_FOR = {"µ": "u", "±": "+/-", "×": "x", "²": "^2", "·": "*"}


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    """Return ASCII for text that an encoding lacks, as a codec's error handler does. East Asian code pages lack µ."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_ASCII_FOR.get(one, "?") for one in error.object[error.start : error.end]), error.end


codecs.register_error(_IN_ASCII, _in_ascii)


class _TolerantStream:
    """Stand in for a standard stream. After a write has failed, keep the `error` and discard all output."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.error = self.error or error
            with open(os.devnull, "wb") as null:  # also takes what is buffered, when Python exits
                os.dup2(null.fileno(), self._stream.fileno())


def run_command(command: Callable[[], int | None]) -> NoReturn:
    """Call `command`, and exit with the status that it returns or exits with, or with 2 after any error.

    Output that cannot be written does not stop the command, so its recording and files are finished. It is an error
    at the end, unless its reader closed the pipe.
    """
    _open_closed_streams()
    originals = sys.stdout, sys.stderr
    for stream in originals:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_IN_ASCII)
    output: Any = _TolerantStream(sys.stdout)
    sys.stdout, sys.stderr = output, _TolerantStream(sys.stderr)
    try:
        status = _exit_status(command)
        output.flush()
        if output.error and output.error.errno not in _CLOSED_PIPE:
            reason = describe_os_error(output.error, "Send it somewhere else.")
            status = _fail(f"Standard output: cannot write to it: {reason}")
    finally:
        sys.stdout, sys.stderr = originals
    sys.exit(status)


def _open_closed_streams() -> None:
    """Put the null device in place of each closed standard stream, so that no run's file gets its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            null = open(os.devnull, mode, encoding="utf-8")  # noqa: SIM115
            os.set_inheritable(null.fileno(), True)
            setattr(sys, name, null)


def _exit_status(command: Callable[[], int | None]) -> int | str | None:
    """Call `command`, report any error that it raises, and return its exit status."""
    try:
        return command()
    except SystemExit as end:
        return end.code
    except TruelagError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory. Give a shorter recording, or run it where there is more.")
    except OSError as error:
        return _fail(f"{error.filename or 'the operating system refused'}: {describe_os_error(error, '')}")
    except Exception:
        traceback.print_exc()
        return ERROR_STATUS


def _fail(message: str) -> int:
    """Print an error, and return the exit status for it."""
    print(*map(printable, f"Error: {message}".expandtabs().split("\n")), sep="\n", file=sys.stderr, flush=True)
    return ERROR_STATUS
