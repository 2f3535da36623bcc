"""Serve coordinators as an agent, one at a time."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

import zmq
import zmq.auth.thread

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND
from truelag.core.version import __version__
from truelag.lab.agent.keys import Keys
from truelag.lab.agent.limits import Limits
from truelag.lab.agent.request_schema import read_request
from truelag.lab.agent.wire import PROTOCOL, VERSION_FIELD, WINDOW, Request, Waker
from truelag.lab.protocol import MAX_PATIENCE_NS, Plan
from truelag.lab.station import run_station
from truelag.system.address import Address, Networks, parse_ip
from truelag.system.recording_messages import pack
from truelag.system.worker import Worker

_MAX_REQUEST_BYTES = 1 << 20
_MAX_BUFFERED_BYTES = 256 << 20
_ABANDONED_S = 3  # a coordinator that is silent for this long makes way for another
_COMPLAIN_EVERY_S = 1
_POLL_MS = 200


class Agent:
    """Listen for coordinators, and run a station for each plan that the limits admit."""

    def __init__(self, listen: Address, keys: Keys | None, limits: Limits, say: Callable[[str], None]) -> None:
        self._keys, self._limits, self._say = keys, limits, say
        Networks(limits.allow)  # raises now if one is malformed
        self._ip = listen.preferred()[1][0] if listen.host else ""
        if keys is None and not (self._ip and parse_ip(self._ip).is_loopback):
            raise TruelagError(
                f"--listen {listen}: other hosts could reach that, so it needs --key agent.key. "
                "Make the keys with `truelag keys -o keys/`."
            )
        self._port = listen.port
        self._session: _Session | None = None
        self._complained = 0.0
        self.sessions = self.refused = 0

    def serve(self, stop: threading.Event) -> None:
        """Handle requests until `stop` is set."""
        with self._listening() as socket, contextlib.closing(Waker()) as waker:
            poller = zmq.Poller()
            poller.register(socket, zmq.POLLIN)
            poller.register(waker, zmq.POLLIN)
            try:
                while not stop.is_set():
                    if socket in dict(poller.poll(_POLL_MS)):
                        self._handle(socket, waker, *socket.recv_multipart())
                    waker.clear()
                    if self._session and self._session.silence_s > MAX_PATIENCE_NS / SECOND:
                        self._end_session()
                    elif self._session:
                        self._session.send_pending(socket)
            finally:
                self._end_session()

    def callback(self, domain: str, key: bytes) -> bool:
        """Return whether a client's public key is the coordinator's. ZeroMQ's authenticator calls this by name."""
        if not (known := self._keys is not None and key == self._keys.peer):
            self._complain("Turned away a client with the wrong key.")
        return known

    @contextlib.contextmanager
    def _listening(self) -> Iterator[zmq.Socket[bytes]]:
        """Bind the ROUTER socket, with CURVE if there are keys."""
        with contextlib.ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            if self._keys is not None:
                if sys.platform == "win32":  # the authenticator cannot poll in Windows' default event loop
                    asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())
                authenticator = zmq.auth.thread.ThreadAuthenticator(context)
                authenticator.start()
                stack.callback(authenticator.stop)
                authenticator.configure_curve_callback(credentials_provider=self)
            socket = stack.enter_context(context.socket(zmq.ROUTER))
            socket.linger, socket.maxmsgsize, socket.sndhwm, socket.rcvhwm = 0, _MAX_REQUEST_BYTES, 2 * WINDOW, 64
            socket.tcp_keepalive = 1  # or a connection that a partition broke would stay open for ever
            socket.ipv6 = ":" in self._ip or not self._ip
            if self._keys is not None:
                socket.curve_secretkey, socket.curve_server = self._keys.secret, True
            try:
                socket.bind(f"tcp://{Address(self._ip or '*', self._port)}")
            except zmq.ZMQError as error:
                raise TruelagError(
                    f"Cannot listen on {Address(self._ip, self._port)}: {zmq.strerror(error.errno or 0)}. "
                    "Give --listen a free port on an address of this host."
                ) from error
            self._say(f"Agent on {socket.get_string(zmq.LAST_ENDPOINT).removeprefix('tcp://')}. Ctrl-C stops.")
            yield socket

    def _handle(self, socket: zmq.Socket[bytes], waker: Waker, peer: bytes, *frames: bytes) -> None:
        """Pass a request to its session, or reply with a refusal."""
        try:
            if len(frames) != 2 or frames[0] != PROTOCOL:
                raise TruelagError(f"Not a request in {PROTOCOL.decode()}, which this agent speaks. Upgrade it.")
            request = read_request(frames[1])
            self._session_of(request, waker).handle(peer, request)
        except ValueError as error:
            self._complain(f"Refused: {error}")
            refusal = pack("end", why=str(error), **{VERSION_FIELD: __version__})
            socket.send_multipart([peer, PROTOCOL, b"", refusal])

    def _session_of(self, request: Request, waker: Waker) -> _Session:
        """Return the request's session, and start it if it is new. Raise a TruelagError to refuse it."""
        current = self._session
        if current and current.name == request["session"]:
            return current
        if request["have"] or "plan" not in request:
            raise TruelagError("The agent knows nothing of this measurement. It has been restarted, or taken over.")
        if current and not current.is_over and current.silence_s < _ABANDONED_S:
            raise TruelagError("The agent is busy with another measure or watch. End that one first.")
        plan = self._limits.admit(request["plan"])
        self._end_session()
        self._session = _Session(request["session"], plan, self._limits, waker)
        self.sessions += 1
        self._say(f"Measuring: {', '.join(plan['probes']) or 'answering the others'}.")
        return self._session

    def _end_session(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def _complain(self, message: str) -> None:
        """Count a refusal, and print its message unless another was printed within the last second."""
        self.refused += 1
        if time.monotonic() - self._complained > _COMPLAIN_EVERY_S:
            self._complained = time.monotonic()
            self._say(message)


class _Session:
    """Hold a station, and those of its messages that the coordinator has not acknowledged."""

    def __init__(self, name: str, plan: Plan, limits: Limits, waker: Waker) -> None:
        self.name, self.is_over = name, False
        self._station = Worker(run_station, plan=plan, limit_ns=limits.duration_ns, allow=limits.allow)
        self._buffer: deque[bytes] = deque()
        self._lock = threading.Lock()
        self._have = self._sent = self._buffered_bytes = 0
        self._peer, self._last_request = b"", time.monotonic()
        self._reader = threading.Thread(target=self._read_station, args=(waker,), daemon=True)
        self._reader.start()

    @property
    def silence_s(self) -> float:
        """Return the seconds since the coordinator's last request."""
        return time.monotonic() - self._last_request

    def handle(self, peer: bytes, request: Request) -> None:
        """Drop the messages that a request acknowledges, and pass its beat to the station."""
        self._last_request = time.monotonic()
        with self._lock:
            while self._buffer and self._have < request["have"]:
                self._buffered_bytes -= len(self._buffer.popleft())
                self._have += 1
        self._sent = max(self._sent, self._have) if peer == self._peer else self._have
        self._peer = peer
        if request.get("beat") and not self.is_over:
            self._station.tell(request["beat"])

    def send_pending(self, socket: zmq.Socket[bytes]) -> None:
        """Send the buffered messages that the current connection has not been sent, up to the window."""
        with self._lock:
            due = list(itertools.islice(self._buffer, self._sent - self._have, WINDOW))
        for message in due:
            socket.send_multipart([self._peer, PROTOCOL, b"%d" % self._sent, message])
            self._sent += 1

    def close(self) -> None:
        self._station.kill()
        self._reader.join()
        self._station.close()

    def _read_station(self, waker: Waker) -> None:
        """Buffer the station's messages until it ends, and then an `end` message."""
        why = None
        try:
            for message in self._station:
                self._enqueue(message, waker)
                if self._buffered_bytes > _MAX_BUFFERED_BYTES:
                    self._station.kill()
                    raise TruelagError("The agent's buffer filled up while it was cut off.")
        except TruelagError as error:
            why = str(error)
        self.is_over = True
        self._enqueue(pack("end", why=why), waker)

    def _enqueue(self, message: bytes, waker: Waker) -> None:
        with self._lock:
            self._buffer.append(message)
            self._buffered_bytes += len(message)
        waker.wake()
