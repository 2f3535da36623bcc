"""The agent's end. It serves one coordinator at a time."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import zmq
import zmq.auth.thread

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND
from truelag.lab.agent.keys import Keys
from truelag.lab.agent.limits import Limits, read_request
from truelag.lab.agent.wire import PROTOCOL, WINDOW, Doorbell
from truelag.lab.protocol import MAX_PATIENCE_NS, Plan
from truelag.lab.station import run_station
from truelag.system.address import Address, Networks, ip_of
from truelag.system.recording_messages import pack
from truelag.system.worker import Worker

_LONGEST_REQUEST = 1 << 20
_MAX_BUFFERED = 256 << 20
_ABANDONED_S = 3  # a coordinator that is silent for so long makes way for another
_COMPLAIN_EVERY_S = 1
_POLL_MS = 200


class Agent:
    def __init__(self, listen: Address, keys: Keys | None, limits: Limits, say: Callable[[str], None]) -> None:
        self._keys, self._limits, self._say = keys, limits, say
        Networks(limits.allow)
        self._ip = listen.preferred()[1][0] if listen.host else ""
        if keys is None and not (self._ip and ip_of(self._ip).is_loopback):
            raise TruelagError(
                f"--listen {listen}: other hosts could reach that, so it needs --key agent.key. "
                "Make the keys with `truelag keys -o keys/`."
            )
        self._port = listen.port
        self._session: _Session | None = None
        self._complained = 0.0
        self.sessions = self.refused = 0

    def serve(self, stop: threading.Event) -> None:
        with self._listening() as socket, contextlib.closing(Doorbell()) as bell:
            poller = zmq.Poller()
            poller.register(socket, zmq.POLLIN)
            poller.register(bell, zmq.POLLIN)
            try:
                while not stop.is_set():
                    if socket in dict(poller.poll(_POLL_MS)):
                        self._take(socket, bell, *socket.recv_multipart())
                    bell.answer()
                    if self._session and self._session.silence_s > MAX_PATIENCE_NS / SECOND:
                        self._end_session()
                    elif self._session:
                        self._session.send_on(socket)
            finally:
                self._end_session()

    def callback(self, domain: str, key: bytes) -> bool:
        """Asked by ZeroMQ's authenticator, under this name, whether a client's public key will do."""
        if not (known := self._keys is not None and key == self._keys.peer):
            self._complain("Turned away a client with the wrong key.")
        return known

    @contextlib.contextmanager
    def _listening(self) -> Iterator[zmq.Socket[bytes]]:
        with contextlib.ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            if self._keys is not None:
                authenticator = zmq.auth.thread.ThreadAuthenticator(context)
                authenticator.start()
                stack.callback(authenticator.stop)
                authenticator.configure_curve_callback(credentials_provider=self)
            socket = stack.enter_context(context.socket(zmq.ROUTER))
            socket.linger, socket.maxmsgsize, socket.sndhwm, socket.rcvhwm = 0, _LONGEST_REQUEST, 2 * WINDOW, 64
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

    def _take(self, socket: zmq.Socket[bytes], bell: Doorbell, peer: bytes, *frames: bytes) -> None:
        try:
            if len(frames) != 2 or frames[0] != PROTOCOL:
                raise TruelagError(f"Not a request in {PROTOCOL.decode()}, which this agent speaks. Upgrade it.")
            request = read_request(frames[1])
            self._session_of(request, bell).take(peer, request)
        except ValueError as error:
            self._complain(f"Refused: {error}")
            socket.send_multipart([peer, PROTOCOL, b"", pack("end", why=str(error))])

    def _session_of(self, request: dict[str, Any], bell: Doorbell) -> _Session:
        current = self._session
        if current and current.name == request["session"]:
            return current
        if request["have"] or "plan" not in request:
            raise TruelagError("The agent knows nothing of this measurement. It has been restarted, or taken over.")
        if current and not current.is_over and current.silence_s < _ABANDONED_S:
            raise TruelagError("The agent is busy with another measure or watch. End that one first.")
        plan = self._limits.admit(request["plan"])
        self._end_session()
        self._session = _Session(request["session"], plan, self._limits, bell)
        self.sessions += 1
        self._say(f"Measuring: {', '.join(plan['probes']) or 'answering the others'}.")
        return self._session

    def _end_session(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def _complain(self, message: str) -> None:
        self.refused += 1
        if time.monotonic() - self._complained > _COMPLAIN_EVERY_S:
            self._complained = time.monotonic()
            self._say(message)


class _Session:
    """A station, and those of its messages that are not known to have arrived."""

    def __init__(self, name: str, plan: Plan, limits: Limits, bell: Doorbell) -> None:
        self.name, self.is_over = name, False
        self._station = Worker(run_station, plan=plan, limit_ns=limits.duration_ns, allow=limits.allow)
        self._kept: deque[bytes] = deque()
        self._lock = threading.Lock()
        self._have = self._sent = self._kept_bytes = 0
        self._peer, self._heard = b"", time.monotonic()
        self._reader = threading.Thread(target=self._read, args=(bell,), daemon=True)
        self._reader.start()

    @property
    def silence_s(self) -> float:
        return time.monotonic() - self._heard

    def take(self, peer: bytes, request: dict[str, Any]) -> None:
        self._heard = time.monotonic()
        with self._lock:
            while self._kept and self._have < request["have"]:
                self._kept_bytes -= len(self._kept.popleft())
                self._have += 1
        self._sent = max(self._sent, self._have) if peer == self._peer else self._have
        self._peer = peer
        if request.get("beat") and not self.is_over:
            self._station.tell(request["beat"])

    def send_on(self, socket: zmq.Socket[bytes]) -> None:
        with self._lock:
            due = list(itertools.islice(self._kept, self._sent - self._have, WINDOW))
        for message in due:
            socket.send_multipart([self._peer, PROTOCOL, b"%d" % self._sent, message])
            self._sent += 1

    def close(self) -> None:
        self._station.kill()
        self._reader.join()
        self._station.close()

    def _read(self, bell: Doorbell) -> None:
        why = None
        try:
            for message in self._station:
                self._keep(message, bell)
                if self._kept_bytes > _MAX_BUFFERED:
                    self._station.kill()
                    raise TruelagError("The agent's buffer filled up while it was cut off.")
        except TruelagError as error:
            why = str(error)
        self.is_over = True
        self._keep(pack("end", why=why), bell)

    def _keep(self, message: bytes, bell: Doorbell) -> None:
        with self._lock:
            self._kept.append(message)
            self._kept_bytes += len(message)
        bell.ring()
