"""Find the reflector and learn what it can do, before anything is measured."""

from __future__ import annotations

import contextlib
import itertools
import select
from typing import NamedTuple, Union

from truelag.core.errors import TruelagError
from truelag.core.units import MS, SECOND
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.probes.link.ntp_client import KISS_MESSAGES, NtpCodec
from truelag.probes.link.spec import ICMP, NTP, stamp_codec
from truelag.probes.options import DSCP, KEY, SIZE, TIMESTAMPS
from truelag.probes.settings import Settings
from truelag.system.udp import StampedSocket
from truelag.timesync.host_clock import HostClock
from truelag.wire.stamp import PORT, UNMEASURED, Codec

AnyCodec = Union[Codec, NtpCodec, IcmpCodec]

_TIMEOUT_NS = 3 * SECOND
_RETRY_NS, _NTP_RETRY_NS = 50 * MS, 2 * SECOND
_MIN_REPLIES = 3  # the kernel often gives a socket's first packet no timestamp


class Peer(NamedTuple):
    """Describe the far end of a link, as its first replies show it."""

    address: str
    counts: bool  # it numbers its own replies, which tells the two directions' losses apart
    is_truelag: bool  # it answered truelag's own STAMP extension
    hardware: bool  # a network card at either end timestamps packets
    resolution_ns: int = 0  # of its clock, or 0 if it does not say


def make_codec(settings: Settings) -> AnyCodec:
    """Return the codec of the link probe's protocol."""
    if settings.spec is NTP:
        return NtpCodec()
    return IcmpCodec() if settings.spec is ICMP else stamp_codec(settings[KEY], settings[TIMESTAMPS])


def connect(settings: Settings, session: int, clock: HostClock) -> tuple[StampedSocket, Peer]:
    """Return a socket that is connected to whichever of the target's addresses answers first, and the peer there."""
    links = []
    failure: OSError | None = None
    for family, address in settings.address.resolve():
        try:
            link = StampedSocket(family, settings[TIMESTAMPS], icmp=settings.spec is ICMP)
            if settings[DSCP]:
                link.set_dscp(settings[DSCP])
            link.socket.connect(address)
            links.append(link)
        except OSError as error:
            failure = error

    codec = make_codec(settings)
    tail = codec.request_tail(settings[SIZE])
    numbers = itertools.count(UNMEASURED)
    peer, replies = None, 0
    due = clock.now()
    deadline = due + _TIMEOUT_NS
    retry_ns, min_replies = (_NTP_RETRY_NS, 1) if settings.spec is NTP else (_RETRY_NS, _MIN_REPLIES)
    while links and replies < min_replies and (now := clock.now()) < deadline:
        sending = now >= due
        due = now + retry_ns if sending else due
        for link in links:
            try:
                if sending:
                    link.send(codec.encode_request(next(numbers), now, session, tail))
                link.transmit_timestamps()
                datagram = link.receive(codec.full_size)
            except OSError as error:
                failure = error
                continue
            reply = codec.decode_reply(datagram.data) if datagram else None
            if datagram and reply and reply.sender_seq & UNMEASURED and reply.session in (session, 0):
                if reply.kiss:
                    raise TruelagError(f"{settings.target}: {KISS_MESSAGES[reply.kiss]} Nothing more was sent.")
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
    """Return the error for a target that gave no reply. `failure` is the last socket error, if there was one."""
    host, port = settings.address
    command = "truelag reflect" + (f" --listen :{port}" if port != PORT else "") + (" --key FILE" * bool(settings[KEY]))
    if isinstance(failure, ConnectionError):
        reason, advice = "nothing listens on that port", ""
    elif failure is not None:
        reason, advice = failure.strerror or str(failure), " Check the address and the route to it first."
    else:
        reason = f"no reply in {_TIMEOUT_NS // SECOND} s"
        advice = (
            f" If it runs already, check that the firewall lets UDP port {port} in, that both ends have the same "
            "--key, and that this host's address is private or was given to its --allow."
        )
    if settings.spec is ICMP:
        return TruelagError(
            f"Cannot ping {host}: {reason}. Check the address, and that its firewall lets ICMP echoes in."
        )
    if settings.spec is NTP:
        return TruelagError(
            f"Cannot reach an NTP server at {settings.address}: {reason}. Let UDP port {port} in on {host}, and have "
            "its daemon serve this host: `allow` in chrony.conf, or w32time's NtpServer on Windows."
        )
    return TruelagError(
        f"Cannot reach a reflector at {settings.address}: {reason}. On {host}, start `{command}`.{advice}"
    )
