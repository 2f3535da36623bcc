"""Finding the reflector, and what it can do, before anything is measured."""

from __future__ import annotations

import contextlib
import itertools
import select
from typing import NamedTuple, Union

from truelag.core.errors import TruelagError
from truelag.core.units import MS, SECOND
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.probes.link.ntp_client import KISSES, NtpCodec
from truelag.probes.settings import Settings
from truelag.system.udp import StampedSocket
from truelag.timesync.host_clock import HostClock
from truelag.wire.stamp import PORT, UNMEASURED, Codec

AnyCodec = Union[Codec, NtpCodec, IcmpCodec]

_PATIENCE_NS = 3 * SECOND
_RETRY_NS, _NTP_RETRY_NS = 50 * MS, 2 * SECOND
_ENOUGH_REPLIES = 3  # the kernel often leaves a socket's first packet unstamped


class Peer(NamedTuple):
    address: str
    counts: bool  # numbers its replies itself, which tells the two directions' losses apart
    is_truelag: bool  # answered truelag's own extension
    hardware: bool  # a card at either end stamps packets
    resolution_ns: int = 0  # of its clock, where it says


def greet(settings: Settings, session: int, clock: HostClock) -> tuple[StampedSocket, Peer]:
    """A socket connected to whichever of the target's addresses answers first."""
    links = []
    failure: OSError | None = None
    for family, address in settings.address.resolve():
        try:
            link = StampedSocket(family, settings.timestamps, icmp=settings.is_icmp)
            if settings.dscp:
                link.set_dscp(settings.dscp)
            link.socket.connect(address)
            links.append(link)
        except OSError as error:
            failure = error

    codec = settings.codec()
    tail = codec.request_tail(settings.size)
    numbers = itertools.count(UNMEASURED)
    peer, replies = None, 0
    due = clock.now()
    deadline = due + _PATIENCE_NS
    retry_ns, enough = (_NTP_RETRY_NS, 1) if settings.is_ntp else (_RETRY_NS, _ENOUGH_REPLIES)
    while links and replies < enough and (now := clock.now()) < deadline:
        sending = now >= due
        due = now + retry_ns if sending else due
        for link in links:
            try:
                if sending:
                    link.send(codec.encode_request(next(numbers), now, session, tail))
                link.transmit_stamps()
                datagram = link.receive(codec.full_size)
            except OSError as error:
                failure = error
                continue
            reply = codec.decode_reply(datagram.data) if datagram else None
            if datagram and reply and reply.sender_seq & UNMEASURED and reply.session in (session, 0):
                if reply.kiss:
                    raise TruelagError(f"{settings.target}: {KISSES[reply.kiss]} Nothing more was sent.")
                hardware = bool(datagram.card_ns or (reply.arrival and reply.arrival.card_ns))
                counts = reply.seq != reply.sender_seq
                peer = Peer(datagram.sender[0], counts, reply.arrival is not None, hardware, reply.resolution_ns)
                links, replies = [link], replies + 1
                break
        else:
            with contextlib.suppress(OSError):
                select.select(
                    [link.socket for link in links], (), (), max(min(due, deadline) - clock.now(), 0) / SECOND
                )
    if peer is None:
        raise _unreachable(settings, failure)
    return links[0], peer


def _unreachable(settings: Settings, failure: OSError | None) -> TruelagError:
    host, port = settings.address
    command = "truelag reflect" + (f" --listen :{port}" if port != PORT else "") + (" --key FILE" * bool(settings.key))
    if isinstance(failure, ConnectionError):
        why, then = "nothing listens on that port", ""
    elif failure is not None:
        why, then = failure.strerror or str(failure), " Check the address and the route to it first."
    else:
        why = f"no reply in {_PATIENCE_NS // SECOND} s"
        then = (
            f" If it runs already, check that the firewall lets UDP port {port} in, that both ends have the same "
            "--key, and that this host's address is private or was given to its --allow."
        )
    if settings.is_icmp:
        return TruelagError(f"Cannot ping {host}: {why}. Check the address, and that its firewall lets ICMP echoes in.")
    if settings.is_ntp:
        return TruelagError(
            f"Cannot reach an NTP server at {settings.address}: {why}. Let UDP port {port} in on {host}, and have its "
            "daemon serve this host: `allow` in chrony.conf, or w32time's NtpServer on Windows."
        )
    return TruelagError(f"Cannot reach a reflector at {settings.address}: {why}. On {host}, start `{command}`.{then}")
