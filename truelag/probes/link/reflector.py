"""The far end of a link probe."""

from __future__ import annotations

import contextlib
import select
import threading
from collections import OrderedDict
from typing import Any, Callable, Sequence

from truelag.system.address import Address, Networks
from truelag.system.udp import Datagram, StampedSocket, way_back
from truelag.timesync.host_clock import HostClock
from truelag.wire.stamp import Arrival, Codec, FollowUp

MAX_SESSIONS = 4096
_MAX_COMPLAINTS = 20
_POLL_S = 0.1


class _Session:
    __slots__ = ("count", "last")

    def __init__(self) -> None:
        self.count = 0
        self.last = FollowUp(0, 0, 0)


class Reflector:
    """Answers STAMP requests from local networks and those in `allow`. `complain` hears once of each sender refused."""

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
        self._unreadable = "not signed with this reflector's key" if key else "not a STAMP request"
        self._clock = clock or HostClock()
        self._sessions: OrderedDict[tuple[Any, int], _Session] = OrderedDict()
        self._complain = complain
        self._complaints: set[str] = set()
        self._socket = StampedSocket.listening(listen, timestamps)
        self.address = self._socket.address
        self.answered = self.refused = 0
        self._error_ns: int | None = None

    def claim(self, error_ns: int | None) -> None:
        """Have replies say how wrong this host's clock may be. None is for one that is not synchronised."""
        self._error_ns = error_ns

    def serve(self, stop: threading.Event) -> None:
        with contextlib.closing(self._socket) as link:
            readable = [link.socket]
            while not stop.is_set():
                if not select.select(readable, (), (), _POLL_S)[0]:
                    continue
                with contextlib.suppress(OSError):  # one client's unreachable address must not end the others' service
                    datagram = link.receive(65535)
                    if datagram is not None:
                        self._answer(datagram, self._clock.now())
                for (session, seq), kernel_ns, card_ns in link.transmit_stamps():
                    if seq == session.last.seq:
                        kernel_ns = self._clock.from_wall(kernel_ns)
                        session.last = FollowUp(
                            seq, kernel_ns or session.last.kernel_ns, card_ns or session.last.card_ns
                        )

    def _answer(self, datagram: Datagram, now_ns: int) -> None:
        """Stamps go out on the wall clock, as STAMP has it: each is that of the steady clock, plus one lead."""
        clock = self._clock
        kernel_ns, lead = clock.from_wall(datagram.kernel_ns), clock.lead_ns
        arrival = Arrival(now_ns + lead, kernel_ns and kernel_ns + lead, datagram.card_ns)
        request = self._codec.decode_request(datagram.data, arrival.program_ns)
        if request is None:
            self._refuse(f"Ignoring a packet from {datagram.sender[0]}: {self._unreadable}.")
            return
        session = self._session(datagram.sender, request.session)
        if session is None:
            self._refuse(f"Ignoring {datagram.sender[0]}, which is not a private address. Add it with --allow.")
            return
        followed, left_ns, card_ns = session.last
        follow_up = FollowUp(followed, left_ns and left_ns + lead, card_ns)
        tail = self._codec.reply_tail(request, arrival, follow_up, lead + clock.anchor_ns)
        ttl, route = way_back(datagram.ancillary)
        seq, token = session.count, None
        if not request.fetch:
            session.count = (seq + 1) & 0xFFFF_FFFF
            session.last = FollowUp(seq, 0, 0)
            token = (session, seq)
        received_ns = arrival.kernel_ns or arrival.program_ns
        reply = self._codec.encode_reply(request, seq, received_ns, clock.now() + lead, ttl, tail, self._error_ns)
        self._socket.send(reply, token, datagram.sender, route)
        self.answered += 1

    def _session(self, sender: Any, identifier: int) -> _Session | None:
        """None for a sender who is not allowed. The session that has been idle longest makes room for a new one."""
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
        self.refused += 1
        if message not in self._complaints and len(self._complaints) < _MAX_COMPLAINTS:
            self._complaints.add(message)
            self._complain(message)
