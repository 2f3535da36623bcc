"""Stand in for a policy server, and reply at once with as many bytes as each request asks for."""

from __future__ import annotations

import contextlib
import threading
from typing import ContextManager, Sequence

from truelag.probes.job import Responder, ResponderSettings
from truelag.probes.options import MAX_PAYLOAD
from truelag.probes.policy.server import Server
from truelag.probes.policy.spec import ZMQ
from truelag.system.address import Address, Networks
from truelag.wire import policy


def open_echo(settings: ResponderSettings) -> ContextManager[Responder]:
    """Bind the echo server for `truelag reflect`. ZeroMQ's own `*` for every address is accepted too."""
    address = settings.listen[len(ZMQ.scheme) :]
    listen = Address.parse(address[1:] if address.startswith("*") else address, "--listen")
    return contextlib.nullcontext(ZmqEcho(listen, settings.allow))


class ZmqEcho:
    """Answer requests from private addresses, and from the networks in `allow`."""

    def __init__(self, listen: Address, allow: Sequence[str]) -> None:
        endpoint = Address(listen.preferred()[1][0] if listen.host else "*", listen.port)
        self._server = Server(f"tcp://{endpoint}", Networks(allow).__contains__, MAX_PAYLOAD)
        self.address = self._server.address.replace("tcp://", ZMQ.scheme)
        self.answered = self.refused = 0

    def serve(self, stop: threading.Event) -> None:
        self._server.serve(_reply, stop)
        self.answered, self.refused = self._server.answered, self._server.refused


def _reply(request: bytes) -> bytes:
    """Return zeros of the size that the request asks for, or the request itself if it names no size."""
    size = policy.reply_size(request)
    return request if size is None else bytes(min(size, MAX_PAYLOAD))
