"""Probe a server that runs no truelag, with NTP requests in place of STAMP."""

from __future__ import annotations

from truelag.system.address import parse_ip
from truelag.wire import ntp
from truelag.wire.stamp import Reply

MAX_RATE_HZ = 16.0
MAX_PUBLIC_RATE_HZ = 1 / 8  # what ntpd and chrony allow a client, where they limit it
KISS_MESSAGES = {
    "RATE": "the server asked for fewer requests (kiss-of-death RATE). Give a lower --rate, or lift its limit.",
    "DENY": "the server denies this host access (kiss-of-death DENY). Allow this host there, or probe another.",
    "RSTR": "the server restricts this host (kiss-of-death RSTR). Allow this host there, or probe another.",
}


def max_polite_rate(host: str) -> float:
    """Return the highest rate, in Hz, at which to send requests to a server at this IP address."""
    return MAX_PUBLIC_RATE_HZ if parse_ip(host).is_global else MAX_RATE_HZ


class NtpCodec:
    """Encode and decode NTP packets.

    A server echoes a request's transmit timestamp whatever it holds, so that field carries the session and the probe's
    number.
    """

    smallest = full_size = ntp.SIZE

    def request_tail(self, size: int, *, fetch: bool = False) -> bytes:
        """Return no padding: an NTP request has a fixed size."""
        return b""

    def encode_request(self, seq: int, sent_ns: int, session: int, tail: bytes) -> bytes:
        return ntp.encode(ntp.Packet(ntp.CLIENT, transmit=session << 32 | seq))

    def decode_reply(self, data: bytes) -> Reply | None:
        """Return the reply in a packet, or None if it does not answer one of truelag's requests."""
        packet = ntp.decode(data)
        if packet is None or packet.mode != ntp.SERVER or not packet.origin >> 32:
            return None
        if not (packet.kiss or (packet.receive and packet.transmit)):
            return None
        session, seq = divmod(packet.origin, 1 << 32)
        timestamps = ntp.from_ntp(packet.receive), ntp.from_ntp(packet.transmit)
        return Reply(
            seq, session, seq, 0, *timestamps, None, None, None, packet.error_ns, packet.resolution_ns, packet.kiss
        )
