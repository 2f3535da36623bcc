"""Serve given frames over Vicon's DataStream protocol, for tests and emulated labs. Vicon's own client accepts it."""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import threading
import time
from collections import Counter, defaultdict
from typing import Iterable

from truelag.core.units import SECOND
from truelag.system.address import Address
from truelag.wire import vicon

_SENT_ON_CHANGE = (vicon.STREAM_INFO, vicon.SUBJECT_INFO, vicon.LATENCY)


class _Client:
    """Hold what one client has asked for, and what it was sent last."""

    def __init__(self) -> None:
        self.unread, self.is_subscribed = b"", False
        self.requests = vicon.Decoder()  # a client lists what it wants as a server lists what it offers
        self._last_sent: dict[int, list[bytes]] = {}

    def select(self, packet: bytes) -> bytes:
        """Return the packet with only the blocks that this client wants and lacks. Junk is returned as it is."""
        wanted, by_kind = self.requests.offered or frozenset(), defaultdict(list)
        try:
            vicon.payload_length(packet[: vicon.HEAD.size])
            for kind, block in vicon.blocks(packet[vicon.HEAD.size :]):
                if kind in wanted:
                    by_kind[kind].append(block)
        except (ValueError, struct.error):
            return packet
        unchanged = [kind for kind in _SENT_ON_CHANGE if kind in by_kind and by_kind[kind] == self._last_sent.get(kind)]
        self._last_sent = by_kind
        kept = [(kind, block) for kind, blocks in by_kind.items() if kind not in unchanged for block in blocks]
        contents = vicon.encode_contents(Counter(kind for kind, _ in kept), unchanged)
        return vicon.packet([(vicon.CONTENTS, contents), *kept] if vicon.CONTENTS in wanted else kept)


class ViconServer:
    """Push packets to every client. Each item of `packets` is (due time in monotonic ns, packet).

    A client gets only the kinds of block that it has asked for. An unchanged period, list of subjects or latency is
    left out, and only the block `Contents` says so.
    """

    def __init__(self, listen: Address, packets: Iterable[tuple[int, bytes]]) -> None:
        self._listener, self._packets = socket.create_server(listen), packets
        self.address = Address(*self._listener.getsockname()[:2])
        self._clients: dict[socket.socket, _Client] = {}

    def serve(self, stop: threading.Event) -> None:
        """Accept clients and push the packets, until there are no more or `stop` is set."""
        with self._listener:
            for due_ns, packet in self._packets:
                while not stop.is_set() and (remaining_ns := due_ns - time.monotonic_ns()) > 0:
                    for ready in select.select(
                        [self._listener, *self._clients], (), (), min(remaining_ns / SECOND, 0.1)
                    )[0]:
                        self._accept() if ready is self._listener else self._receive(ready)
                if stop.is_set():
                    break
                for client, state in self._clients.items():
                    if state.is_subscribed:
                        _send(client, state.select(packet))
            for client in self._clients:
                client.close()

    def _accept(self) -> None:
        """Accept a client, and offer it the kinds of block that timing needs."""
        client, _ = self._listener.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.settimeout(1)
        self._clients[client] = _Client()
        _send(client, vicon.offer(vicon.NEEDED))

    def _receive(self, client: socket.socket) -> None:
        """Handle a client's pings and requests. Drop a client that hangs up or sends invalid data."""
        state = self._clients[client]
        try:
            if not (data := client.recv(65536)):
                raise ConnectionError
            data, size = state.unread + data, vicon.HEAD.size
            while len(data) >= size and len(data) >= (end := size + vicon.payload_length(data[:size])):
                state.requests.take(data[size:end])
                for kind, block in vicon.blocks(data[size:end]):
                    if kind == vicon.PING:
                        _send(client, vicon.packet([(kind, block)]))
                    elif (kind, block) == (vicon.REQUEST_FRAME, b"\x01"):
                        state.is_subscribed = True
                data = data[end:]
            state.unread = data
        except (OSError, ValueError):
            del self._clients[client]
            client.close()


def _send(client: socket.socket, data: bytes) -> None:
    with contextlib.suppress(OSError):  # the next read detects a closed connection
        client.sendall(data)
