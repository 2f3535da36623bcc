"""What stands in for a policy server: it replies at once, with as many bytes as it is asked for."""

from __future__ import annotations

import threading
from typing import Sequence

from truelag.probes.policy.server import Server
from truelag.probes.settings import MAX_PAYLOAD, POLICY
from truelag.system.address import Address, Networks
from truelag.wire import policy


class ZmqEcho:
    def __init__(self, listen: Address, allow: Sequence[str]) -> None:
        endpoint = Address(listen.preferred()[1][0] if listen.host else "*", listen.port)
        self._server = Server(f"tcp://{endpoint}", Networks(allow).__contains__, MAX_PAYLOAD)
        self.address = self._server.address.replace("tcp://", POLICY)
        self.answered = self.refused = 0

    def serve(self, stop: threading.Event) -> None:
        self._server.serve(_reply, stop)
        self.answered, self.refused = self._server.answered, self._server.refused


def _reply(request: bytes) -> bytes:
    size = policy.reply_size(request)
    return request if size is None else bytes(min(size, MAX_PAYLOAD))
