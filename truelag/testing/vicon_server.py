"""Serve given frames over Vicon's DataStream protocol, for tests and emulated labs. Vicon's own client accepts it."""

from __future__ import annotations

import contextlib
import select
import socket
import threading
import time
from typing import Iterable

from truelag.core.units import SECOND
from truelag.system.address import Address
from truelag.wire import vicon


class ViconServer:
    """Push packets to every client. Each item of `packets` is (due time in monotonic ns, packet)."""

    def __init__(self, listen: Address, packets: Iterable[tuple[int, bytes]]) -> None:
        self._listener, self._packets = socket.create_server(listen), packets
        self.address = Address(*self._listener.getsockname()[:2])
        self._unread: dict[socket.socket, bytes] = {}
        self._subscribers: set[socket.socket] = set()

    def serve(self, stop: threading.Event) -> None:
        """Accept clients and push the packets, until there are no more or `stop` is set."""
        with self._listener:
            for due_ns, packet in self._packets:
                while not stop.is_set() and (remaining_ns := due_ns - time.monotonic_ns()) > 0:
                    for ready in select.select(
                        [self._listener, *self._unread], (), (), min(remaining_ns / SECOND, 0.1)
                    )[0]:
                        self._accept() if ready is self._listener else self._receive(ready)
                if stop.is_set():
                    break
                for client in self._subscribers:
                    _send(client, packet)
            for client in self._unread:
                client.close()

    def _accept(self) -> None:
        """Accept a client, and offer it the kinds of block that timing needs."""
        client, _ = self._listener.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.settimeout(1)
        self._unread[client] = b""
        _send(client, vicon.offer(vicon.NEEDED))

    def _receive(self, client: socket.socket) -> None:
        """Handle a client's pings and push requests. Drop a client that hangs up or sends invalid data."""
        try:
            if not (data := client.recv(65536)):
                raise ConnectionError
            data, size = self._unread[client] + data, vicon.HEAD.size
            while len(data) >= size and len(data) >= (end := size + vicon.payload_length(data[:size])):
                for kind, block in vicon.blocks(data[size:end]):
                    if kind == vicon.PING:
                        _send(client, vicon.packet([(kind, block)]))
                    elif (kind, block) == (vicon.REQUEST_FRAME, b"\x01"):
                        self._subscribers.add(client)
                data = data[end:]
            self._unread[client] = data
        except (OSError, ValueError):
            del self._unread[client]
            self._subscribers.discard(client)
            client.close()


def _send(client: socket.socket, data: bytes) -> None:
    with contextlib.suppress(OSError):  # the next read detects a closed connection
        client.sendall(data)
