"""Answer a link probe's requests at the far end of the link."""

from __future__ import annotations

import contextlib
import select
import threading
from collections import OrderedDict
from typing import Any, Callable, Sequence

from truelag.system.address import Address, Networks
from truelag.system.udp import Datagram, StampedSocket, reply_route
from truelag.timesync.host_clock import HostClock
from truelag.wire.stamp import Arrival, Codec, FollowUp

MAX_SESSIONS = 4096
_MAX_WARNINGS = 20
_POLL_S = 0.1


class _Session:
    """Hold one client's reply count, and the transmit timestamps of its last reply."""

    __slots__ = ("count", "last")

    def __init__(self) -> None:
        self.count = 0
        self.last = FollowUp(0, 0, 0)


class Reflector:
    """Answer STAMP requests from local networks and from those in `allow`.

    `timestamps` is the best kind to take, and a request may ask for less. `complain` is called once with a message
    about each sender that is refused.
    """

    def __init__(
        self,
        listen: Address,
        *,
        key: str | None = None,
        allow: Sequence[str] = (),
        timestamps: str = "hardware",
        clock: HostClock | None = None,
        complain: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._networks = Networks(allow)
        self._codec = Codec(key.encode() if key else None)
        self._invalid_reason = "not signed with this reflector's key" if key else "not a STAMP request"
        self._clock = clock or HostClock()
        self._sessions: OrderedDict[tuple[Any, int], _Session] = OrderedDict()
        self._warn = complain
        self._warnings: set[str] = set()
        self._socket = StampedSocket.listening(listen, timestamps)
        self.address = self._socket.address
        self.answered = self.refused = 0
        self._error_ns: int | None = None

    def claim(self, error_ns: int | None) -> None:
        """Set the maximum clock error that replies state. None means that this host is not synchronised."""
        self._error_ns = error_ns

    def serve(self, stop: threading.Event) -> None:
        """Answer requests until `stop` is set, and then close the socket."""
        with contextlib.closing(self._socket) as link:
            readable = [link.socket]
            while not stop.is_set():
                if not select.select(readable, (), (), _POLL_S)[0]:
                    continue
                with contextlib.suppress(OSError):  # one client's unreachable address must not end the others' service
                    datagram = link.receive(65535)
                    if datagram is not None:
                        self._answer(datagram, self._clock.now())
                self._collect_send_timestamps()

    def _collect_send_timestamps(self) -> None:
        """Keep each waiting transmit timestamp that belongs to a session's last reply."""
        for (session, seq), kernel_ns, card_ns in self._socket.transmit_timestamps():
            if seq == session.last.seq:
                kernel_ns = self._clock.from_wall(kernel_ns)
                session.last = FollowUp(seq, kernel_ns or session.last.kernel_ns, card_ns or session.last.card_ns)

    def _answer(self, datagram: Datagram, now_ns: int) -> None:
        """Reply to a datagram that this program received at `now_ns`, or refuse it.

        STAMP's timestamps are on the wall clock. Each is a reading of the raw clock plus the same offset.
        """
        clock = self._clock
        kernel_ns, wall_offset_ns = clock.from_wall(datagram.kernel_ns), clock.lead_ns
        request = self._codec.decode_request(datagram.data, now_ns + wall_offset_ns)
        if request is None:
            self._refuse(f"Ignoring a packet from {datagram.sender[0]}: {self._invalid_reason}.")
            return
        session = self._session(datagram.sender, request.session)
        if session is None:
            self._refuse(f"Ignoring {datagram.sender[0]}, which is not a private address. Add it with --allow.")
            return
        kernel_ns = kernel_ns + wall_offset_ns if kernel_ns and request.wants_kernel else 0
        arrival = Arrival(now_ns + wall_offset_ns, kernel_ns, datagram.card_ns if request.wants_card else 0)
        if not session.last.kernel_ns:  # that of a reply that was queued may be waiting beside this request
            self._collect_send_timestamps()
        follow_up_seq, transmit_ns, card_ns = session.last
        follow_up = FollowUp(follow_up_seq, transmit_ns and transmit_ns + wall_offset_ns, card_ns)
        tail = self._codec.reply_tail(request, arrival, follow_up, wall_offset_ns + clock.anchor_ns)
        ttl, ancillary = reply_route(datagram.ancillary)
        seq, token = session.count, None
        if not request.fetch:
            session.count = (seq + 1) & 0xFFFF_FFFF
            session.last = FollowUp(seq, 0, 0)
            token = (session, seq) if request.wants_kernel else None
        if not request.wants_card:  # some cards hold one transmit timestamp at a time, which ptp4l may need
            ancillary += self._socket.without_card_timestamp()
        received_ns = arrival.kernel_ns or arrival.program_ns
        reply = self._codec.encode_reply(
            request, seq, received_ns, clock.now() + wall_offset_ns, ttl, tail, self._error_ns
        )
        self._socket.send(reply, token, datagram.sender, ancillary)
        self.answered += 1

    def _session(self, sender: Any, identifier: int) -> _Session | None:
        """Return the sender's session, or None if the sender is not allowed.

        When the table is full, a new session replaces the one that has been idle longest.
        """
        key = (sender, identifier)
        if key in self._sessions:
            self._sessions.move_to_end(key)
            return self._sessions[key]
        if sender[0] not in self._networks:
            return None
        if len(self._sessions) >= MAX_SESSIONS:
            self._sessions.popitem(last=False)
        self._sessions[key] = session = _Session()
        return session

    def _refuse(self, message: str) -> None:
        """Count a refused packet, and report each distinct message once, up to a limit."""
        self.refused += 1
        if message not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(message)
            self._warn(message)
