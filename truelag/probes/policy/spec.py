"""Declare the probe of a ZeroMQ policy server."""

from __future__ import annotations

import base64

from truelag.core.files import PathLike, read_bytes
from truelag.core.validation import TEXT, Number, in_range
from truelag.probes.options import MAX_PAYLOAD, POISSON, SIZE, Conflict, Option, rate_option
from truelag.probes.spec import Endpoint, ProbeSpec


def _read_request(path: PathLike) -> str:
    """Return the file's bytes in base 64."""
    return base64.b64encode(read_bytes(path, MAX_PAYLOAD)).decode()


REPLY_SIZE: Option[int | None] = Option(
    "reply_size",
    Number(0, MAX_PAYLOAD, whole=True),
    None,
    "Bytes that a ZeroMQ echo replies with.",
    "B",
    limit=in_range(0, MAX_PAYLOAD, "bytes", show=None),
    is_message_size=True,
)
REQUEST: Option[str | None] = Option(
    "request",
    TEXT,
    None,
    "Your own request, for your ZeroMQ server.",
    "FILE",
    conflict=Conflict((SIZE, REPLY_SIZE), "has its own size, and so has its reply"),
    read_file=_read_request,
    agent_refusal="an agent sends only requests of its own making. Probe from a host that is local or on ssh.",
)

ZMQ = ProbeSpec(
    scheme="zmq://",
    usage="zmq://HOST:PORT",
    noun="a ZeroMQ request",
    target=Endpoint(),
    recorder="truelag.probes.policy.client:record",
    options=(rate_option(10), SIZE, REPLY_SIZE, REQUEST, POISSON),
    responder="truelag.probes.policy.echo:open_echo",
)
SPECS = (ZMQ,)
