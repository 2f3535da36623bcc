"""Declare the three link probes: STAMP to a reflector, ICMP echoes, and NTP requests."""

from __future__ import annotations

from dataclasses import replace

from truelag.core.stream_info import BACK, FORWARD, RTT, SEND_LATENESS, Leg
from truelag.core.validation import Rule, in_range
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.probes.options import DSCP, KEY, POISSON, RATE, SIZE, OptionValues, rate_option
from truelag.probes.spec import Endpoint, ExpectedStreams, ProbeSpec, RecorderKind
from truelag.wire import ntp, stamp

_RECORDER = "truelag.probes.link.recorder:record"
_ROUND_TRIP = (RTT, Leg("", RTT, is_wire=True).name, SEND_LATENESS)
_ONE_WAY = tuple(Leg("", direction, is_wire).name for is_wire in (False, True) for direction in (FORWARD, BACK))


def stamp_codec(key: str | None, timestamps: str = "hardware") -> stamp.Codec:
    """Return the STAMP codec, which signs its packets if there is a key."""
    return stamp.Codec(key.encode() if key else None, timestamps)


def _stamp_size_limit(values: OptionValues) -> Rule:
    """Return the rule for --size. A signed packet needs more room than a plain one."""
    return in_range(stamp_codec(values.get(KEY.name)).smallest, stamp.MAX_PACKET_BYTES, "bytes")


REFLECTOR = ProbeSpec(
    scheme="",
    usage="A reflector's HOST[:PORT]",
    noun="a reflector",
    target=Endpoint(stamp.PORT),
    recorder=_RECORDER,
    recorder_kind=RecorderKind.SENDER,
    options=(rate_option(RATE.default, min_hz=1), replace(SIZE, limit=_stamp_size_limit), DSCP, POISSON, KEY),
    responder="truelag.probes.link.responder:open_reflector",
    expect_streams=lambda *_: ExpectedStreams((*_ROUND_TRIP, *_ONE_WAY)),
    needs_reflector=True,
    records_stages=False,
)
ICMP = ProbeSpec(
    scheme="icmp://",
    usage="icmp://HOST",
    noun="an echo request",
    target=Endpoint(has_port=False),
    recorder=_RECORDER,
    recorder_kind=RecorderKind.SENDER,
    options=(
        rate_option(10.0, min_hz=1),  # small devices answer slowly, and many limit their answers
        replace(SIZE, limit=in_range(IcmpCodec.smallest, stamp.MAX_PACKET_BYTES, "bytes")),
        DSCP,
        POISSON,
    ),
    expect_streams=lambda *_: ExpectedStreams(_ROUND_TRIP),
    records_stages=False,
)
NTP = ProbeSpec(
    scheme="ntp://",
    usage="ntp://HOST",
    noun="an NTP request",
    target=Endpoint(ntp.PORT),
    recorder=_RECORDER,
    recorder_kind=RecorderKind.SENDER,
    options=(rate_option(1.0), replace(SIZE, default=ntp.SIZE, is_fixed=True), DSCP, POISSON),
    expect_streams=lambda *_: ExpectedStreams((*_ROUND_TRIP, *_ONE_WAY)),
    records_stages=False,
)
SPECS = (REFLECTOR, ICMP, NTP)
