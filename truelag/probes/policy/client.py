"""Probe a policy server. The probe looks like a REQ socket to the server, but does not wait for each reply."""

from __future__ import annotations

import base64
import contextlib
import select
from typing import Iterator

from truelag.core.errors import optional_import
from truelag.core.limits import MAX_MESSAGE_BYTES
from truelag.core.units import SECOND
from truelag.probes.base import CONNECT_TIMEOUT_NS, Feed
from truelag.probes.options import SIZE
from truelag.probes.policy.spec import REPLY_SIZE, REQUEST
from truelag.probes.requests import HANDSHAKE_SEQ, Requests
from truelag.system.address import Address
from truelag.wire import policy

with optional_import("pyzmq", "zmq://"):
    import zmq

_FIRST_REPLY_NS = 30 * SECOND  # a model's first call may compile it
_MAX_QUEUED_BYTES = 256 << 20


def record(feed: Feed) -> None:
    """Wait for the server's first reply, and then time requests on the schedule."""
    settings = feed.settings
    size, reply_size, user_request = settings[SIZE], settings[REPLY_SIZE], settings[REQUEST]
    if user_request is None:
        request = policy.echo_request(size, size if reply_size is None else reply_size)
        first_reply_ns = CONNECT_TIMEOUT_NS + len(request) * 1000
    else:
        request, first_reply_ns = base64.b64decode(user_request), _FIRST_REPLY_NS
    address = Address(settings.address.preferred()[1][0], settings.address.port)
    reply_sizes: list[int] = []  # holds the size of the latest reply

    def send(seq: int) -> bool:
        with contextlib.suppress(zmq.Again):
            server.send_multipart([policy.tag(seq), b"", request], zmq.NOBLOCK, copy=len(request) < 65536)
            return True
        return False

    def receive(timeout_ns: int) -> Iterator[tuple[int, dict[str, int]]]:
        if not server.poll(0):
            select.select([server.fileno()], (), (), timeout_ns / SECOND)  # ZeroMQ's own wait is in whole milliseconds
        while server.poll(0):
            first, *rest = server.recv_multipart(copy=False)
            if reply := policy.read_tag(first.bytes):
                reply_sizes[:] = [sum(map(len, rest))]
                yield reply
            else:
                feed.invalid_packets += 1

    with zmq.Context() as context, context.socket(zmq.DEALER) as server:
        server.linger, server.ipv6, server.immediate = 0, ":" in address.host, True
        server.maxmsgsize = MAX_MESSAGE_BYTES
        server.sndhwm = min(max(_MAX_QUEUED_BYTES // max(len(request), 1), 2), 1000)
        server.connect(f"tcp://{address}")
        if not server.poll(CONNECT_TIMEOUT_NS * 1000 // SECOND, zmq.POLLOUT) or not send(HANDSHAKE_SEQ):
            start = f"`truelag reflect --listen zmq://:{address.port}`"
            raise feed.unreachable(f"no ZeroMQ server answers. Start yours there, or {start}.")
        deadline_ns = feed.clock.now() + first_reply_ns
        while not (first := list(receive(SECOND // 10))):
            if feed.stop.is_set() or feed.clock.now() > deadline_ns:
                raise feed.unreachable(
                    "the server took a request, and gave no reply. It must be REP, or a ROUTER that sends the envelope "
                    "back. Your own server needs one of its own requests, with --request FILE."
                )
        Requests(feed, send, receive, len(request), first[0][1], reply_size_bytes=reply_sizes[0]).run()
