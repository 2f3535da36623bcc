"""Capture UDP datagrams from a network interface on Linux, through a packet socket and its ring.

The socket is never written to, and no setting of the interface is changed, promiscuous mode included. The kernel
removes each link's header and VLAN tag, so Ethernet, Wi-Fi, bridges and tunnels all give bare IP packets.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import select
import socket
import struct
from itertools import takewhile
from typing import Iterator, NamedTuple, Tuple

from truelag.core.units import MS, SECOND
from truelag.system.barrier import order_accesses

ANY = "any"
"""The name that stands for all interfaces at once."""
LINK_TYPE = 101
"""The number that pcap gives to bare IP packets."""

# The kernel hands over a block when it is full or has been open for `_BLOCK_MS`. So the ring holds 32 MB or about 6 s
# of packets, whichever is less. Unlike a socket's buffer, it is not limited by net.core.rmem_max.
_BLOCK_BYTES, _BLOCKS, _BLOCK_MS = 128 << 10, 256, 25
MAX_HOLD_NS = 4 * _BLOCK_MS * MS
"""The longest that the kernel keeps a packet from a waiting reader: two periods of its timer, and slack."""

# From linux/if_packet.h, linux/if_ether.h, linux/if.h, linux/sockios.h and asm-generic/socket.h.
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _TPACKET_V3 = 263, 5, 6, 10, 2
_SO_ATTACH_FILTER, _SO_TIMESTAMPNS = 26, 35
_ETH_P_ALL = 3
_SIOCGIFFLAGS, _SIOCGIFADDR = 0x8913, 0x8915
_IFF_UP_AND_RUNNING = 0x41
_BLOCK_HEADER = struct.Struct("=8xIII")  # its status, its packets, the offset of the first
_STATUS_AT = 8
_IS_READY, _FOLLOWS_A_DROP = 1, 4  # TP_STATUS_USER and TP_STATUS_LOSING
# The offset of the next packet, seconds, ns, length, the offset of its IP header, the link's type, and the direction.
_PACKET_HEADER = struct.Struct("=IIII10xH28xHB")
_OUTGOING, _LOOPBACK = 4, 772

Packet = Tuple[int, bytes, bool]
"""The kernel's timestamp in ns on the wall clock, the bytes from the IP header on, and whether this host sent them."""


class Interface(NamedTuple):
    """Describe a network interface of this host."""

    name: str
    address: str | None  # its first IPv4 address
    is_up: bool


class Batch(NamedTuple):
    """Hold the packets of one read.

    Drops are not always last: once the ring is three quarters full, Linux may drop a packet as it closes a block.
    """

    packets: list[Packet]
    dropped: int  # for lack of room, since the last read
    before_drops: int  # how many of `packets` are known to be from before the first drop


def list_interfaces() -> list[Interface]:
    """Return this host's interfaces."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        names = [name for _, name in socket.if_nameindex()]
        return [Interface(name, _address(sock, name), _is_up(sock, name)) for name in names]


def may_capture() -> bool:
    """Return whether this process may open a packet socket. The trial receives nothing."""
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0).close()
    except OSError:
        return False
    return True


class PacketSocket:
    """Capture, in both directions, the UDP datagrams that begin with the first four bytes of `magic`.

    A fragment after the first does not show how its datagram begins, so those of all UDP are captured.
    Raise PermissionError without CAP_NET_RAW.
    """

    def __init__(self, interface: str, magic: bytes) -> None:
        self._interface, self._next_block = interface, 0
        self._bind = ctypes.CDLL(None, use_errno=True).bind  # Python's own cannot bind to all interfaces
        with contextlib.ExitStack() as stack:
            # With protocol 0 it receives nothing until it is bound, and by then it has its filter.
            self._socket = sock = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0))
            program = ctypes.create_string_buffer(code := _compile_filter(magic))
            sock.setsockopt(
                socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("@HP", len(code) // 8, ctypes.addressof(program))
            )
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)  # so that packets are timed before they are queued
            sock.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
            request = struct.pack("=7I", _BLOCK_BYTES, _BLOCKS, _BLOCK_BYTES, _BLOCKS, _BLOCK_MS, 0, 0)
            sock.setsockopt(_SOL_PACKET, _RX_RING, request)
            self._ring = stack.enter_context(mmap.mmap(sock.fileno(), _BLOCK_BYTES * _BLOCKS))
            self._attach()
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def follow_interface(self) -> bool:
        """Return whether the interface is up and has a link. Call it often.

        An adapter that is plugged in again is a new interface with the old name, and the socket moves to it.
        """
        if self._interface == ANY:
            return True
        self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # clears the error that going down leaves
        with contextlib.suppress(OSError):
            self._attach()
        return _is_up(self._socket, self._interface)

    def read(self, timeout_ns: int) -> Batch:
        """Wait until packets are ready or the time is over, and return all that are."""
        select.select([self._socket], (), (), timeout_ns / SECOND)
        packets, before_drops = self._take_packets()
        (dropped,) = struct.unpack("=4xI4x", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))
        return Batch(packets, dropped, before_drops)

    def _take_packets(self) -> tuple[list[Packet], int]:
        """Empty the ready blocks. Return their packets, and how many are in the blocks before the first drop."""
        blocks = list(self._ready_blocks())
        order_accesses()  # a block is read after its status, and returned after it is read
        packets = [packet for block in blocks for packet in self._packets_in(block)]
        headers = (_BLOCK_HEADER.unpack_from(self._ring, block) for block in blocks)
        before_drops = sum(count for _, count, _ in takewhile(lambda header: not header[0] & _FOLLOWS_A_DROP, headers))
        order_accesses()
        for block in blocks:
            self._ring[block + _STATUS_AT : block + _STATUS_AT + 4] = bytes(4)
        self._next_block = (self._next_block + len(blocks)) % _BLOCKS
        return packets, before_drops

    def _attach(self) -> None:
        """Bind the socket to the interface. That changes nothing if it is bound to it already."""
        index = 0 if self._interface == ANY else socket.if_nametoindex(self._interface)
        address = struct.pack("=HHi12x", socket.AF_PACKET, socket.htons(_ETH_P_ALL), index)
        if self._bind(self._socket.fileno(), address, len(address)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _ready_blocks(self) -> Iterator[int]:
        """Yield the offset of each block that the kernel has handed over, oldest first."""
        for count in range(_BLOCKS):
            block = (self._next_block + count) % _BLOCKS * _BLOCK_BYTES
            if not _BLOCK_HEADER.unpack_from(self._ring, block)[0] & _IS_READY:
                return
            yield block

    def _packets_in(self, block: int) -> Iterator[Packet]:
        ring = self._ring
        _, count, first = _BLOCK_HEADER.unpack_from(ring, block)
        at = block + first
        for _ in range(count):
            step, seconds, ns, length, start, link, direction = _PACKET_HEADER.unpack_from(ring, at)
            yield (
                seconds * SECOND + ns,
                ring[at + start : at + start + length],
                direction == _OUTGOING or link == _LOOPBACK,
            )
            at += step


def _ask(sock: socket.socket, name: str, request: int) -> bytes | None:
    """Return the kernel's answer to a question about an interface, or None if it has none."""
    import fcntl

    try:
        return fcntl.ioctl(sock, request, struct.pack("16s24x", os.fsencode(name)))[16:]
    except OSError:
        return None


def _is_up(sock: socket.socket, name: str) -> bool:
    (flags,) = struct.unpack_from("=H", _ask(sock, name, _SIOCGIFFLAGS) or bytes(2))
    return bool(flags & _IFF_UP_AND_RUNNING == _IFF_UP_AND_RUNNING)


def _address(sock: socket.socket, name: str) -> str | None:
    answer = _ask(sock, name, _SIOCGIFADDR)
    return socket.inet_ntoa(answer[4:8]) if answer else None


# Classic BPF, from linux/filter.h. A load from a negative offset reads what the kernel knows about the packet.
_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE, _LOAD_WORD_AFTER_X, _X_IS_IPV4_HEADER = 0x20, 0x28, 0x30, 0x40, 0xB1
_AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x54, 0x15, 0x45, 0x06
_ETHERTYPE, _DIRECTION, _HARDWARE_TYPE = (0xFFFFF000 + offset for offset in (0, 4, 28))
_IPV6_FRAGMENT = 44


class _Instruction(NamedTuple):
    """Hold a BPF instruction. A jump names the labels to go to, and with "" it goes on to the next instruction."""

    code: int
    value: int
    if_true: str = ""
    if_false: str = ""
    label: str = ""


def _compile_filter(magic: bytes) -> bytes:
    """Return the program by which the kernel picks the packets to capture."""
    start, udp, op = int.from_bytes(magic[:4], "big"), socket.IPPROTO_UDP, _Instruction
    program = (
        # Loopback shows each packet twice, as sent and as received.
        op(_LOAD_WORD, _HARDWARE_TYPE),
        op(_IF_EQUAL, _LOOPBACK, if_false="ethertype"),
        op(_LOAD_WORD, _DIRECTION),
        op(_IF_EQUAL, _OUTGOING, "reject"),
        # A packet that is sent with a VLAN tag has the tag's type, but it too begins at its IP header.
        op(_LOAD_WORD, _ETHERTYPE, label="ethertype"),
        op(_IF_EQUAL, 0x0800, "version"),
        op(_IF_EQUAL, 0x86DD, "version"),
        op(_IF_EQUAL, 0x8100, "version"),
        op(_IF_EQUAL, 0x88A8, "version", "reject"),
        op(_LOAD_BYTE, 0, label="version"),
        op(_AND, 0xF0),
        op(_IF_EQUAL, 0x60, "ipv6"),
        op(_IF_EQUAL, 0x40, if_false="reject"),
        op(_LOAD_BYTE, 9),
        op(_IF_EQUAL, udp, if_false="reject"),
        op(_LOAD_HALF, 6),
        op(_IF_ANY_BIT, 0x1FFF, "accept"),  # the fragment's offset
        op(_X_IS_IPV4_HEADER, 0),
        op(_LOAD_WORD_AFTER_X, 8),
        op(_IF_EQUAL, start, "accept", "reject"),
        op(_LOAD_BYTE, 6, label="ipv6"),
        op(_IF_EQUAL, _IPV6_FRAGMENT, "ipv6 fragment"),
        op(_IF_EQUAL, udp, if_false="reject"),
        op(_LOAD_WORD, 48),
        op(_IF_EQUAL, start, "accept", "reject"),
        op(_LOAD_BYTE, 40, label="ipv6 fragment"),
        op(_IF_EQUAL, udp, if_false="reject"),
        op(_LOAD_HALF, 42),
        op(_IF_ANY_BIT, 0xFFF8, "accept"),  # the fragment's offset
        op(_LOAD_WORD, 56),
        op(_IF_EQUAL, start, "accept", "reject"),
        op(_RETURN, _BLOCK_BYTES, label="accept"),  # the most bytes to keep
        op(_RETURN, 0, label="reject"),
    )
    places = {one.label: at for at, one in enumerate(program)}
    code = b""
    for at, one in enumerate(program):
        jumps = (places[label] - at - 1 if label else 0 for label in (one.if_true, one.if_false))
        code += struct.pack("=HBBI", one.code, *jumps, one.value)
    return code
