"""A DataStream server that plays given frames, for tests and for emulated labs. Vicon's own client accepts it."""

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
    """`packets` are each a time on the monotonic clock, and what to push to every client then."""

    def __init__(self, listen: Address, packets: Iterable[tuple[int, bytes]]) -> None:
        self._listener, self._packets = socket.create_server(listen), packets
        self.address = Address(*self._listener.getsockname()[:2])
        self._unread: dict[socket.socket, bytes] = {}
        self._pushed_to: set[socket.socket] = set()

    def serve(self, stop: threading.Event) -> None:
        with self._listener:
            for due_ns, packet in self._packets:
                while not stop.is_set() and (left_ns := due_ns - time.monotonic_ns()) > 0:
                    for ready in select.select([self._listener, *self._unread], (), (), min(left_ns / SECOND, 0.1))[0]:
                        self._meet() if ready is self._listener else self._hear(ready)
                if stop.is_set():
                    break
                for client in self._pushed_to:
                    _send(client, packet)
            for client in self._unread:
                client.close()

    def _meet(self) -> None:
        client, _ = self._listener.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.settimeout(1)
        self._unread[client] = b""
        _send(client, vicon.offer(vicon.NEEDED))

    def _hear(self, client: socket.socket) -> None:
        try:
            if not (data := client.recv(65536)):
                raise ConnectionError
            data, size = self._unread[client] + data, vicon.HEAD.size
            while len(data) >= size and len(data) >= (end := size + vicon.payload_length(data[:size])):
                for kind, block in vicon.blocks(data[size:end]):
                    if kind == vicon.PING:
                        _send(client, vicon.packet([(kind, block)]))
                    elif (kind, block) == (vicon.REQUEST_FRAME, b"\x01"):
                        self._pushed_to.add(client)
                data = data[end:]
            self._unread[client] = data
        except (OSError, ValueError):
            del self._unread[client]
            self._pushed_to.discard(client)
            client.close()


def _send(client: socket.socket, data: bytes) -> None:
    with contextlib.suppress(OSError):  # reading will tell that it has gone
        client.sendall(data)
