"""Define how a station's messages cross ZeroMQ, so that none is lost or repeated when the connection breaks.

A request is two frames: `PROTOCOL`, and a `Request` as JSON.

A reply is three frames: `PROTOCOL`, the message's number in digits, and the message. The last message is `end`, whose
field `why` gives the reason if it was a failure. A refusal is an `end` with no number. It also has the field
`VERSION_FIELD`, unless the agent is of the first release.
"""

from __future__ import annotations

import contextlib
import socket
from typing import TypedDict

from truelag.lab.protocol import Beat, Plan

PORT = 8622
PROTOCOL = b"truelag-agent-1"
WINDOW = 2000
"""The number of messages that may be sent but not yet acknowledged."""
VERSION_FIELD = "truelag"
UPGRADE = "Upgrade truelag on that host."


class Request(TypedDict, total=False):
    """Describe a coordinator's request. `session` and `have` are required."""

    session: str  # the coordinator's random name for this measurement
    have: int  # the number of messages received. The agent keeps the rest, and sends them again to a new connection
    beat: Beat | None  # for the station
    plan: Plan  # until the first message has been received


class Waker:
    """Let any thread wake the thread that polls a ZeroMQ socket, which no other thread may touch."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def wake(self) -> None:
        """Make `fileno` readable."""
        with contextlib.suppress(OSError):
            self._writer.send(b"!")

    def clear(self) -> None:
        """Consume the pending wake-ups."""
        with contextlib.suppress(OSError):
            self._reader.recv(65536)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
