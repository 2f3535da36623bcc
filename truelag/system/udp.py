"""Provide sockets that report when each packet passed the kernel and the network card.

All Linux-specific socket code is here. On other systems the timestamps are 0.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import sys
from typing import Any, List, NamedTuple, Sequence, Tuple

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND
from truelag.system.address import Address

LINUX = sys.platform == "linux"

Ancillary = List[Tuple[int, int, bytes]]

# From linux/net_tstamp.h, linux/in.h and asm-generic/socket.h: Python lacks these names.
_SO_TIMESTAMPING = 37
_TX_HARDWARE, _TX_SOFTWARE, _RX_HARDWARE, _RX_SOFTWARE, _SOFTWARE, _RAW_HARDWARE = 1, 2, 4, 8, 16, 64
_OPT_ID, _OPT_TSONLY, _OPT_TX_SWHW = 1 << 7, 1 << 11, 1 << 14
_IP_PKTINFO, _IP_RECVTTL, _IP_RECVTOS = 8, 12, 13
_ICMPV6 = 58
_ICMPV6_ECHO_REQUEST = bytes((128, 0, 0, 0))  # type, code and checksum. The kernel fills in the checksum

_RECVERR = ((0, 11), (41, 25))  # level and type, for IPv4 and IPv6
_MSG_ERRQUEUE = 0x2000

_TIMESPECS = struct.Struct("@6l")  # software, unused, hardware
_EXTENDED_ERROR = struct.Struct("@4xB7xI")  # origin, number of the packet
_ORIGIN_TIMESTAMPING = 4
_INT = struct.Struct("@i")
_ANCILLARY_BYTES = 256
BUFFER_BYTES = 4 << 20
_MAX_TOKENS = 4096


class Datagram(NamedTuple):
    """Hold a received datagram with its timestamps and ancillary data."""

    data: bytes
    sender: Any
    kernel_ns: int  # on the wall clock; 0 if the kernel gave no timestamp
    card_ns: int  # on the network card's own clock; 0 if the card gave no timestamp
    ancillary: Ancillary


class StampedSocket:
    """Wrap a non-blocking UDP or ICMP socket that timestamps its packets.

    `timestamps` is the best source allowed: "hardware", "kernel" or "user". The system may offer less.
    An ICMP socket takes echo requests in their IPv4 form, whatever its family.

    Attributes:
        awaits_timestamps: whether a transmit timestamp of the last packet sent may still be unread.
    """

    def __init__(
        self, family: socket.AddressFamily, timestamps: str, *, stamp_sends: bool = True, icmp: bool = False
    ) -> None:
        self.socket = _icmp_socket(family) if icmp else socket.socket(family, socket.SOCK_DGRAM)
        self._icmpv6 = icmp and family == socket.AF_INET6
        self.socket.setblocking(False)
        for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            with contextlib.suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, buffer, BUFFER_BYTES)
        self._tokens: list[Any] = [None] * _MAX_TOKENS
        self._sends = 0
        self._flags = 0
        self.awaits_timestamps = False
        if LINUX and timestamps != "user":
            flags = _SOFTWARE | _RX_SOFTWARE
            flags |= _TX_SOFTWARE | _OPT_ID | _OPT_TSONLY if stamp_sends else 0
            flags |= _RX_HARDWARE | _RAW_HARDWARE if timestamps == "hardware" else 0
            self._set_timestamping(flags)

    @classmethod
    def listening(cls, address: Address, timestamps: str, *, stamp_sends: bool = True) -> StampedSocket:
        """Return a socket bound to the address. With no host, it listens on every IPv4 and IPv6 address."""
        if address.host:
            family, local = address.preferred()
        else:
            family, local = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET, ("", address.port)
        self = cls(family, timestamps, stamp_sends=stamp_sends)
        options = [(socket.IPPROTO_IP, option, 1) for option in (_IP_RECVTTL, _IP_RECVTOS) if LINUX]
        if family == socket.AF_INET6:
            options.append((socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0))
            if LINUX:
                wanted = (socket.IPV6_RECVHOPLIMIT, socket.IPV6_RECVTCLASS, socket.IPV6_RECVPKTINFO)
                options += [(socket.IPPROTO_IPV6, option, 1) for option in wanted]
        elif LINUX:
            options.append((socket.IPPROTO_IP, _IP_PKTINFO, 1))
        try:
            for option in options:
                self.socket.setsockopt(*option)
            self.socket.bind(local)
        except OSError as error:
            self.close()
            raise TruelagError(
                f"Cannot listen on {address}: {error.strerror}. Give --listen a free port on an address of this host."
            ) from error
        return self

    @property
    def address(self) -> Address:
        """Return the local address."""
        return Address(*self.socket.getsockname()[:2])

    def set_dscp(self, dscp: int) -> None:
        """Set the traffic class of outgoing packets."""
        if self.socket.family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, dscp << 2)
        else:
            self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)

    def receive(self, size: int) -> Datagram | None:
        """Return the next datagram, cut to `size` bytes, or None if none is waiting.

        An earlier packet's ICMP error is raised as OSError.
        """
        try:
            if not LINUX:
                data, sender = self.socket.recvfrom(65535)
                return Datagram(data[:size], sender, 0, 0, [])
            data, ancillary, _, sender = self.socket.recvmsg(size, _ANCILLARY_BYTES)
        except BlockingIOError:
            return None
        kernel_ns, card_ns, _ = read_stamps(ancillary)
        if card_ns and self._flags & (_TX_SOFTWARE | _TX_HARDWARE) == _TX_SOFTWARE:
            # Request hardware transmit timestamps only once the card is known to timestamp our packets. Otherwise
            # the request gains nothing, and takes them from ptp4l on cards that hold one at a time.
            self._set_timestamping(self._flags | _TX_HARDWARE | _OPT_TX_SWHW)
        return Datagram(data, sender, kernel_ns, card_ns, ancillary)

    def send(self, data: bytes, token: Any = None, to: Any = None, ancillary: Sequence[Any] = ()) -> None:
        """Send a packet. `transmit_timestamps` later returns `token` with its timestamps, unless it is None."""
        if self._icmpv6:
            data = _ICMPV6_ECHO_REQUEST + data[len(_ICMPV6_ECHO_REQUEST) :]
        try:
            if to is None:
                self.socket.send(data)
            elif ancillary:
                self.socket.sendmsg([data], ancillary, 0, to)
            else:
                self.socket.sendto(data, to)
        except OSError:
            if self._flags & _OPT_ID:  # the kernel may or may not have numbered this packet: restart both counters
                flags = self._flags
                self._set_timestamping(flags & ~_OPT_ID)
                self._set_timestamping(flags)
                self._sends, self._tokens = 0, [None] * _MAX_TOKENS
            raise
        self._tokens[self._sends % _MAX_TOKENS] = token
        self._sends = (self._sends + 1) & 0xFFFF_FFFF
        self.awaits_timestamps = True

    def transmit_timestamps(self) -> list[tuple[Any, int, int]]:
        """Return (token, kernel timestamp, card timestamp) for sent packets, in ns.

        A packet's two timestamps may come in separate entries, with 0 for the other. Call this after sending, and
        whenever the socket is readable but has no datagram, because unread timestamps keep it readable.
        """
        stamps = []
        while self._flags & _TX_SOFTWARE:
            try:
                ancillary = self.socket.recvmsg(0, _ANCILLARY_BYTES, _MSG_ERRQUEUE)[1]
            except OSError:
                break
            kernel_ns, card_ns, number = read_stamps(ancillary)
            if number is not None and (token := self._tokens[number % _MAX_TOKENS]) is not None:
                stamps.append((token, kernel_ns, card_ns))
            if number == self._sends - 1:
                self.awaits_timestamps = bool(self._flags & _TX_HARDWARE)  # a card's timestamp comes separately
                break
        return stamps

    def without_card_timestamp(self) -> Ancillary:
        """Return the ancillary data with which one packet is sent with no transmit timestamp from the card."""
        return [(socket.SOL_SOCKET, _SO_TIMESTAMPING, _INT.pack(_TX_SOFTWARE))] if self._flags & _TX_HARDWARE else []

    def close(self) -> None:
        self.socket.close()

    def _set_timestamping(self, flags: int) -> None:
        """Set the SO_TIMESTAMPING flags, and remember them if the kernel accepts them."""
        with contextlib.suppress(OSError):  # some sandboxes and emulated kernels refuse: timestamps then stay 0
            self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, flags)
            self._flags = flags


def stamp_arrivals(sock: socket.socket) -> None:
    """Enable the kernel's receive timestamps on a TCP socket."""
    with contextlib.suppress(OSError):
        if LINUX:
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, _SOFTWARE | _RX_SOFTWARE)


def receive_stamped(sock: socket.socket, size: int) -> tuple[bytes, int]:
    """Read up to `size` bytes from a TCP socket, and return them with their arrival time.

    The time is the kernel's timestamp, in wall-clock ns, of the segment that held the last byte, or 0 if unknown.
    """
    if not LINUX:
        return sock.recv(size), 0
    data, ancillary, _, _ = sock.recvmsg(size, _ANCILLARY_BYTES)
    return data, read_stamps(ancillary)[0]


def _icmp_socket(family: socket.AddressFamily) -> socket.socket:
    """Return an unprivileged ICMP socket where the system offers one, and otherwise a raw socket."""
    protocol = _ICMPV6 if family == socket.AF_INET6 else socket.IPPROTO_ICMP
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        with contextlib.suppress(OSError):
            return socket.socket(family, kind, protocol)
    remedy = (
        "Allow it with `sudo sysctl net.ipv4.ping_group_range='0 2147483647'`." if LINUX else "Run as administrator."
    )
    raise TruelagError(f"This user may not send echo requests. {remedy}")


def read_stamps(ancillary: Ancillary) -> tuple[int, int, int | None]:
    """Return the kernel's timestamp, the card's timestamp and, for a sent packet, its number.

    The timestamps are in ns, and 0 where absent.
    """
    kernel_ns = card_ns = 0
    number = None
    for level, kind, data in ancillary:
        if kind == _SO_TIMESTAMPING and level == socket.SOL_SOCKET:
            seconds, ns, _, _, card_seconds, card_fraction = _TIMESPECS.unpack(data)
            kernel_ns, card_ns = seconds * SECOND + ns, card_seconds * SECOND + card_fraction
        elif (level, kind) in _RECVERR:
            origin, identifier = _EXTENDED_ERROR.unpack_from(data)
            number = identifier if origin == _ORIGIN_TIMESTAMPING else None
    return kernel_ns, card_ns, number


def reply_route(ancillary: Ancillary) -> tuple[int, Ancillary]:
    """Return a request's TTL (255 if unknown), and the ancillary data for its reply.

    That data makes the reply leave from the address that the request was sent to, with the same DSCP.
    """
    ttl = 255
    reply: Ancillary = []
    for level, kind, data in ancillary:
        if level == socket.IPPROTO_IP:
            if kind == socket.IP_TTL:
                (ttl,) = _INT.unpack(data)
            elif kind == socket.IP_TOS:
                reply.append((level, kind, _INT.pack(data[0] & 0xFC)))
            elif kind == _IP_PKTINFO:
                reply.append((level, kind, bytes(4) + data[4:]))  # keep the address; routing picks the interface
        elif level == socket.IPPROTO_IPV6:
            if kind == socket.IPV6_HOPLIMIT:
                (ttl,) = _INT.unpack(data)
            elif kind == socket.IPV6_TCLASS:
                reply.append((level, kind, _INT.pack(_INT.unpack(data)[0] & 0xFC)))
            elif kind == socket.IPV6_PKTINFO:
                reply.append((level, kind, data[:16] + bytes(4)))
    return ttl, reply
