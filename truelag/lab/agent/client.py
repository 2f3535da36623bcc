"""Connect a coordinator to a station that runs behind an agent."""

from __future__ import annotations

import contextlib
import json
import secrets
import time
from collections.abc import Iterator

import zmq
from zmq.utils.monitor import recv_monitor_message

from truelag.core.errors import TruelagError
from truelag.core.limits import MAX_MESSAGE_BYTES
from truelag.lab.agent.keys import Keys
from truelag.lab.agent.wire import PROTOCOL, UPGRADE, VERSION_FIELD, WINDOW, Request, Waker
from truelag.lab.protocol import BEAT_EVERY_S, Beat, Plan, needs_beyond_first_release
from truelag.system.address import Address
from truelag.system.recording_messages import unpack

_RECONNECT_AFTER_S = 5  # TCP backs off between retries, so a new connection finds the end of a partition sooner
_TRIES_TO_START = 6  # a busy host may take many seconds to start the station, which sends the first message
_END = b'["end"'


class AgentClient:
    """Give a station behind an agent the interface of a `Worker`."""

    def __init__(self, address: Address, keys: Keys | None, plan: Plan) -> None:
        self._address, self._keys, self._plan = address, keys, plan
        self._session = secrets.token_hex(16)
        self._waker = Waker()
        self._beat: Beat | None = None
        self._have = 0  # the number of messages received
        self._killed = False
        self._events: set[int] = set()  # how far the last connection got

    def __iter__(self) -> Iterator[bytes]:
        """Yield the station's messages in order.

        Once one has arrived, this outlasts any partition until it is killed.
        """
        endpoint = Address(self._address.preferred()[1][0], self._address.port)
        tries = 0
        while not self._killed:
            tries += 1
            with self._connection(endpoint) as socket:
                for message in self._exchange(socket):
                    if not message.startswith(_END):
                        yield message
                    elif (fields := unpack(message).fields)["why"]:
                        raise self._failure(fields["why"], states_version=VERSION_FIELD in fields)
                    else:
                        return
            if not self._have and (zmq.EVENT_HANDSHAKE_SUCCEEDED not in self._events or tries >= _TRIES_TO_START):
                raise TruelagError(self._why_unanswered())

    def tell(self, message: Beat) -> None:
        """Send a beat with the next request. It replaces any beat that has not been sent yet."""
        self._beat = message
        self._waker.wake()

    def kill(self) -> None:
        """End the iteration, from any thread."""
        self._killed = True
        self._waker.wake()

    def close(self) -> None:
        self._waker.close()

    @contextlib.contextmanager
    def _connection(self, endpoint: Address) -> Iterator[zmq.Socket[bytes]]:
        """Open a socket to the agent, and note at the end whether TCP connected and the handshake succeeded."""
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        with socket:
            socket.linger, socket.ipv6, socket.rcvhwm = 0, ":" in endpoint.host, 2 * WINDOW
            socket.maxmsgsize = MAX_MESSAGE_BYTES
            if self._keys is not None:
                socket.curve_secretkey, socket.curve_publickey = self._keys.secret, zmq.curve_public(self._keys.secret)
                socket.curve_serverkey = self._keys.peer
            events = zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED
            with socket.get_monitor_socket(events, f"inproc://{secrets.token_hex(8)}") as monitor:
                socket.connect(f"tcp://{endpoint}")
                try:
                    yield socket
                finally:
                    self._events = set()
                    while monitor.poll(0):
                        self._events.add(recv_monitor_message(monitor)["event"])
                    socket.disable_monitor()

    def _exchange(self, socket: zmq.Socket[bytes]) -> Iterator[bytes]:
        """Send requests and yield each next message, until the agent has been silent for too long."""
        poller = zmq.Poller()
        poller.register(socket, zmq.POLLIN)
        poller.register(self._waker, zmq.POLLIN)
        last_reply, last_request, acknowledged = time.monotonic(), 0.0, self._have
        while not self._killed and (now := time.monotonic()) < last_reply + _RECONNECT_AFTER_S:
            if self._beat or now > last_request + 2 * BEAT_EVERY_S or self._have > acknowledged + WINDOW // 4:
                last_request, acknowledged = now, self._have
                self._send_request(socket)
            if socket in dict(poller.poll(round(1000 * BEAT_EVERY_S))):
                protocol, number, message = [*socket.recv_multipart(), b"", b""][:3]
                if protocol == PROTOCOL and number in (b"", b"%d" % self._have):
                    last_reply, self._have = time.monotonic(), self._have + bool(number)
                    yield message
            else:
                self._waker.clear()

    def _send_request(self, socket: zmq.Socket[bytes]) -> None:
        beat, self._beat = self._beat, None
        request = Request(session=self._session, have=self._have, beat=beat)
        if not self._have:
            request["plan"] = self._plan
        with contextlib.suppress(zmq.Again):
            socket.send_multipart([PROTOCOL, json.dumps(request).encode()], zmq.NOBLOCK)

    def _failure(self, why: str, *, states_version: bool) -> TruelagError:
        """Return the error for an agent's refusal, or for a station that failed.

        An agent of the first release refuses whatever it lacks as malformed, before any other check. So if a refusal
        states no version, and the plan needs more than that release has, then that is the cause.
        """
        if not (self._have or states_version) and (needs := needs_beyond_first_release(self._plan)):
            return TruelagError(f"The agent at {self._address} lacks {' and '.join(needs)}. {UPGRADE}")
        return TruelagError(f"The agent at {self._address} says: {why}")

    def _why_unanswered(self) -> str:
        """Return the error message for an agent that never replied."""
        if zmq.EVENT_HANDSHAKE_SUCCEEDED in self._events:
            return (
                f"The agent at {self._address} let us in, but started no station. Read its output, and check its load."
            )
        if self._events:
            return (
                f"The agent at {self._address} turned us away. Its --key and this host's agent_key must be the two "
                "files of one `truelag keys`."
            )
        return f"No agent answers at {self._address}. Start `truelag agent` there, and let that TCP port in."
