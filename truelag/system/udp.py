"""Sockets that say when each packet passed the kernel and the card. All that is Linux's alone is here."""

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
_REMEMBERED_SENDS = 4096


class Datagram(NamedTuple):
    data: bytes
    sender: Any
    kernel_ns: int  # on the wall clock; 0 if there is no such stamp
    card_ns: int  # on the card's own clock; 0 likewise
    ancillary: Ancillary


class StampedSocket:
    """A non-blocking socket with the best `timestamps` allowed that the system offers."""

    def __init__(
        self, family: socket.AddressFamily, timestamps: str, *, stamp_sends: bool = True, icmp: bool = False
    ) -> None:
        self.socket = _icmp_socket(family) if icmp else socket.socket(family, socket.SOCK_DGRAM)
        self._icmpv6 = icmp and family == socket.AF_INET6
        self.socket.setblocking(False)
        for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            with contextlib.suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, buffer, BUFFER_BYTES)
        self._tokens: list[Any] = [None] * _REMEMBERED_SENDS
        self._sends = 0
        self._flags = 0
        if LINUX and timestamps != "user":
            flags = _SOFTWARE | _RX_SOFTWARE
            flags |= _TX_SOFTWARE | _OPT_ID | _OPT_TSONLY if stamp_sends else 0
            flags |= _RX_HARDWARE | _RAW_HARDWARE if timestamps == "hardware" else 0
            self._ask_for(flags)

    @classmethod
    def listening(cls, address: Address, timestamps: str, *, stamp_sends: bool = True) -> StampedSocket:
        """With no host, it listens on every address, IPv4 and IPv6 alike."""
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
        return Address(*self.socket.getsockname()[:2])

    def set_dscp(self, dscp: int) -> None:
        if self.socket.family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, dscp << 2)
        else:
            self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)

    def receive(self, size: int) -> Datagram | None:
        """The next datagram's first `size` bytes, or None. An earlier packet's ICMP error is raised as OSError."""
        try:
            if not LINUX:
                data, sender = self.socket.recvfrom(65535)
                return Datagram(data[:size], sender, 0, 0, [])
            data, ancillary, _, sender = self.socket.recvmsg(size, _ANCILLARY_BYTES)
        except BlockingIOError:
            return None
        kernel_ns, card_ns, _ = read_stamps(ancillary)
        if card_ns and self._flags & (_TX_SOFTWARE | _TX_HARDWARE) == _TX_SOFTWARE:
            # Only now do we know that the card stamps packets like ours. Asking blindly would take transmit stamps
            # from ptp4l, on cards that hold one at a time, and gain nothing.
            self._ask_for(self._flags | _TX_HARDWARE | _OPT_TX_SWHW)
        return Datagram(data, sender, kernel_ns, card_ns, ancillary)

    def send(self, data: bytes, token: Any = None, to: Any = None, ancillary: Sequence[Any] = ()) -> None:
        """Send, and remember `token` for when the packet's transmit stamps come."""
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
            if self._flags & _OPT_ID:  # the kernel may or may not have numbered this packet: start both counts anew
                flags = self._flags
                self._ask_for(flags & ~_OPT_ID)
                self._ask_for(flags)
                self._sends, self._tokens = 0, [None] * _REMEMBERED_SENDS
            raise
        self._tokens[self._sends % _REMEMBERED_SENDS] = token
        self._sends = (self._sends + 1) & 0xFFFF_FFFF

    def transmit_stamps(self) -> list[tuple[Any, int, int]]:
        """Token, kernel's stamp and card's stamp of packets that have left. Each of the two may come on its own.

        Call it after sending, and whenever the socket is readable but has no datagram: unread stamps keep it so.
        """
        stamps = []
        while self._flags & _TX_SOFTWARE:
            try:
                ancillary = self.socket.recvmsg(0, _ANCILLARY_BYTES, _MSG_ERRQUEUE)[1]
            except OSError:
                break
            kernel_ns, card_ns, number = read_stamps(ancillary)
            if number is not None and self._tokens[number % _REMEMBERED_SENDS] is not None:
                stamps.append((self._tokens[number % _REMEMBERED_SENDS], kernel_ns, card_ns))
            if number == self._sends - 1:
                break
        return stamps

    def close(self) -> None:
        self.socket.close()

    def _ask_for(self, flags: int) -> None:
        with contextlib.suppress(OSError):  # some sandboxes and emulated kernels refuse: stamps then stay 0
            self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, flags)
            self._flags = flags


def stamp_arrivals(stream: socket.socket) -> None:
    """For TCP. A read then has the stamp of the segment that brought its last byte."""
    with contextlib.suppress(OSError):
        if LINUX:
            stream.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, _SOFTWARE | _RX_SOFTWARE)


def receive_stamped(stream: socket.socket, size: int) -> tuple[bytes, int]:
    """The kernel's stamp is 0 if there is none."""
    if not LINUX:
        return stream.recv(size), 0
    data, ancillary, _, _ = stream.recvmsg(size, _ANCILLARY_BYTES)
    return data, read_stamps(ancillary)[0]


def _icmp_socket(family: socket.AddressFamily) -> socket.socket:
    """The kind that needs no privilege where the system offers it, and else a raw one."""
    protocol = _ICMPV6 if family == socket.AF_INET6 else socket.IPPROTO_ICMP
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        with contextlib.suppress(OSError):
            return socket.socket(family, kind, protocol)
    remedy = (
        "Allow it with `sudo sysctl net.ipv4.ping_group_range='0 2147483647'`." if LINUX else "Run as administrator."
    )
    raise TruelagError(f"This user may not send echo requests. {remedy}")


def read_stamps(ancillary: Ancillary) -> tuple[int, int, int | None]:
    """The kernel's stamp, the card's stamp and, for a packet that was sent, its number."""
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


def way_back(ancillary: Ancillary) -> tuple[int, Ancillary]:
    """A request's TTL (255 if unknown), and what makes its reply leave from the address asked, with the same DSCP."""
    ttl = 255
    reply: Ancillary = []
    for level, kind, data in ancillary:
        if level == socket.IPPROTO_IP:
            if kind == socket.IP_TTL:
                (ttl,) = _INT.unpack(data)
            elif kind == socket.IP_TOS:
                reply.append((level, kind, _INT.pack(data[0] & 0xFC)))
            elif kind == _IP_PKTINFO:
                reply.append((level, kind, bytes(4) + data[4:]))  # the address, but whichever interface routing picks
        elif level == socket.IPPROTO_IPV6:
            if kind == socket.IPV6_HOPLIMIT:
                (ttl,) = _INT.unpack(data)
            elif kind == socket.IPV6_TCLASS:
                reply.append((level, kind, _INT.pack(_INT.unpack(data)[0] & 0xFC)))
            elif kind == socket.IPV6_PKTINFO:
                reply.append((level, kind, data[:16] + bytes(4)))
    return ttl, reply
