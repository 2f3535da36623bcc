"""How a station's messages cross ZeroMQ, so that none is lost or repeated when the connection breaks.

A request is two frames: `PROTOCOL`, and JSON with these keys.

    session   the coordinator's random name for this measurement
    have      how many of its messages have arrived. The agent keeps the rest, and sends them again to a new connection
    plan      until the first has arrived
    beat      for the station, or null

A reply is three frames: `PROTOCOL`, the message's number in digits, and the message. The last is `end`, which says why
if it was a failure. A refusal is an `end` with no number.
"""

from __future__ import annotations

import contextlib
import socket

PORT = 8622
PROTOCOL = b"truelag-agent-1"
WINDOW = 2000
"""How many messages may be on their way."""


class Doorbell:
    """Lets any thread wake the one that polls a ZeroMQ socket, which no other may touch."""

    def __init__(self) -> None:
        self._inside, self._outside = socket.socketpair()
        self._inside.setblocking(False)
        self._outside.setblocking(False)

    def fileno(self) -> int:
        return self._inside.fileno()

    def ring(self) -> None:
        with contextlib.suppress(OSError):
            self._outside.send(b"!")

    def answer(self) -> None:
        with contextlib.suppress(OSError):
            self._inside.recv(65536)

    def close(self) -> None:
        self._inside.close()
        self._outside.close()
