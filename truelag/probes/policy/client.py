"""The probe of a policy server. To the server it looks like a REQ socket, but it does not wait for replies."""

from __future__ import annotations

import base64
import contextlib
import select
from typing import Iterator

from truelag.core.errors import optional_import
from truelag.core.limits import MAX_MESSAGE_BYTES
from truelag.core.units import SECOND
from truelag.probes.base import GREETING_NS, Feed
from truelag.probes.requests import GREETING, Requests
from truelag.system.address import Address
from truelag.wire import policy

with optional_import("pyzmq", "zmq://"):
    import zmq

_FIRST_REPLY_NS = 30 * SECOND  # a model's first call may compile it
_MAX_QUEUED_BYTES = 256 << 20


def record(feed: Feed) -> None:
    settings = feed.settings
    reply_size = settings.size if settings.reply_size is None else settings.reply_size
    own = settings.request is not None
    request = base64.b64decode(settings.request or "") if own else policy.echo_request(settings.size, reply_size)
    address = Address(settings.address.preferred()[1][0], settings.address.port)
    sizes: list[int] = []

    def send(seq: int) -> bool:
        with contextlib.suppress(zmq.Again):
            server.send_multipart([policy.tag(seq), b"", request], zmq.NOBLOCK, copy=len(request) < 65536)
            return True
        return False

    def receive(longest_ns: int) -> Iterator[tuple[int, dict[str, int]]]:
        if not server.poll(0):
            select.select([server.fileno()], (), (), longest_ns / SECOND)  # ZeroMQ's own wait is in whole milliseconds
        while server.poll(0):
            first, *rest = server.recv_multipart(copy=False)
            if reply := policy.read_tag(first.bytes):
                sizes[:] = [sum(map(len, rest))]
                yield reply
            else:
                feed.troubles["junk"] += 1

    with zmq.Context() as context, context.socket(zmq.DEALER) as server:
        server.linger, server.ipv6, server.immediate = 0, ":" in address.host, True
        server.maxmsgsize = MAX_MESSAGE_BYTES
        server.sndhwm = min(max(_MAX_QUEUED_BYTES // max(len(request), 1), 2), 1000)
        server.connect(f"tcp://{address}")
        if not server.poll(GREETING_NS * 1000 // SECOND, zmq.POLLOUT) or not send(GREETING):
            start = f"`truelag reflect --listen zmq://:{address.port}`"
            raise feed.unreachable(f"no ZeroMQ server answers. Start yours there, or {start}.")
        give_up_ns = feed.clock.now() + (_FIRST_REPLY_NS if own else GREETING_NS + len(request) * 1000)
        while not (first := list(receive(SECOND // 10))):
            if feed.stop.is_set() or feed.clock.now() > give_up_ns:
                raise feed.unreachable(
                    "the server took a request, and gave no reply. It must be REP, or a ROUTER that sends the envelope "
                    "back. Your own server needs one of its own requests, with --request FILE."
                )
        Requests(feed, send, receive, len(request), first[0][1], reply_size_bytes=sizes[0]).run()
