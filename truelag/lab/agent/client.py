"""The coordinator's end: a station behind an agent, used as a `Worker` is."""

from __future__ import annotations

import contextlib
import json
import secrets
import time
from collections.abc import Iterator
from typing import Any

import zmq

from truelag.core.errors import TruelagError
from truelag.core.limits import MAX_MESSAGE_BYTES
from truelag.lab.agent.keys import Keys
from truelag.lab.agent.wire import PROTOCOL, WINDOW, Doorbell
from truelag.lab.protocol import BEAT_EVERY_S, Plan
from truelag.system.address import Address
from truelag.system.recording_messages import unpack

_SILENCE_S = 5  # TCP waits ever longer to try again, so a new connection finds the end of a partition sooner
_END = b'["end"'


class AgentClient:
    def __init__(self, address: Address, keys: Keys | None, plan: Plan) -> None:
        self._address, self._keys, self._plan = address, keys, plan
        self._session = secrets.token_hex(16)
        self._bell = Doorbell()
        self._beat: Any = None
        self._have = 0
        self._killed = self._connected = False

    def __iter__(self) -> Iterator[bytes]:
        """It waits out any partition, until it is killed."""
        endpoint = Address(self._address.preferred()[1][0], self._address.port)
        while not self._killed:
            with self._connection(endpoint) as socket:
                for message in self._exchange(socket):
                    if not message.startswith(_END):
                        yield message
                    elif why := unpack(message).fields["why"]:
                        raise TruelagError(f"The agent at {self._address} says: {why}")
                    else:
                        return
            if not self._have:
                raise TruelagError(self._why_unanswered())

    def tell(self, message: Any) -> None:
        self._beat = message
        self._bell.ring()

    def kill(self) -> None:
        self._killed = True
        self._bell.ring()

    def close(self) -> None:
        self._bell.close()

    @contextlib.contextmanager
    def _connection(self, endpoint: Address) -> Iterator[zmq.Socket[bytes]]:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        with socket:
            socket.linger, socket.ipv6, socket.rcvhwm = 0, ":" in endpoint.host, 2 * WINDOW
            socket.maxmsgsize = MAX_MESSAGE_BYTES
            if self._keys is not None:
                socket.curve_secretkey, socket.curve_publickey = self._keys.secret, zmq.curve_public(self._keys.secret)
                socket.curve_serverkey = self._keys.peer
            with socket.get_monitor_socket(zmq.EVENT_CONNECTED, f"inproc://{secrets.token_hex(8)}") as monitor:
                socket.connect(f"tcp://{endpoint}")
                try:
                    yield socket
                finally:
                    self._connected = bool(monitor.poll(0))
                    socket.disable_monitor()

    def _exchange(self, socket: zmq.Socket[bytes]) -> Iterator[bytes]:
        """Each next message, until the agent has been silent for too long."""
        poller = zmq.Poller()
        poller.register(socket, zmq.POLLIN)
        poller.register(self._bell, zmq.POLLIN)
        heard, asked, told = time.monotonic(), 0.0, self._have
        while not self._killed and (now := time.monotonic()) < heard + _SILENCE_S:
            if self._beat or now > asked + 2 * BEAT_EVERY_S or self._have > told + WINDOW // 4:
                asked, told = now, self._have
                self._ask(socket)
            if socket in dict(poller.poll(round(1000 * BEAT_EVERY_S))):
                protocol, number, message = [*socket.recv_multipart(), b"", b""][:3]
                if protocol == PROTOCOL and number in (b"", b"%d" % self._have):
                    heard, self._have = time.monotonic(), self._have + bool(number)
                    yield message
            else:
                self._bell.answer()

    def _ask(self, socket: zmq.Socket[bytes]) -> None:
        beat, self._beat = self._beat, None
        request = {"session": self._session, "have": self._have, "beat": beat}
        with contextlib.suppress(zmq.Again):
            body = json.dumps(request if self._have else {**request, "plan": self._plan})
            socket.send_multipart([PROTOCOL, body.encode()], zmq.NOBLOCK)

    def _why_unanswered(self) -> str:
        if self._connected:
            return (
                f"The agent at {self._address} turned us away. Its --key and this host's agent_key must be the two "
                "files of one `truelag keys`."
            )
        return f"No agent answers at {self._address}. Start `truelag agent` there, and let that TCP port in."
