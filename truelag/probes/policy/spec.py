"""Declare the probes of policy servers."""

from __future__ import annotations

import base64
from dataclasses import replace

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, read_bytes
from truelag.core.limits import MB
from truelag.core.plugins import load_object
from truelag.core.validation import TEXT, Number, in_range
from truelag.probes.options import MAX_PAYLOAD, POISSON, SIZE, Conflict, Option, rate_option, read_key
from truelag.probes.spec import Endpoint, ProbeSpec

_CAUTION = "Probing holds up the server's other clients. Do not let a robot depend on it meanwhile."


def _read_request(path: PathLike) -> str:
    """Return the file's bytes in base 64."""
    return base64.b64encode(read_bytes(path, MAX_PAYLOAD)).decode()


def _read_observation(path: PathLike) -> str:
    """Return the bytes of an .npz file in base 64, after checking that they hold an observation."""
    data = read_bytes(path, MAX_PAYLOAD)
    load_object("truelag.probes.policy.observation:parse_npz")(data, str(path))
    return base64.b64encode(data).decode()


def _read_api_key(path: PathLike) -> str:
    """Return the key in a file. No error repeats the path, since the user may have given the key in its place."""
    try:
        key = read_key(path)
    except TruelagError:
        key = ""
    if not (key and key.isascii() and key.isprintable()):
        raise TruelagError("The API key's file is missing, or is not one line of ASCII. Save the key alone in a file.")
    return key


REPLY_SIZE: Option[int | None] = Option(
    "reply_size",
    Number(0, MAX_PAYLOAD, whole=True),
    None,
    "The size of a ZeroMQ echo's reply, in bytes.",
    "B",
    limit=in_range(0, MAX_PAYLOAD, "bytes", show=None),
    is_message_size=True,
)
REQUEST: Option[str | None] = Option(
    "request",
    TEXT,
    None,
    "For openpi and GR00T, an observation as .npz. For ZeroMQ, your request's bytes: repeat it for each frame.",
    "FILE",
    conflict=Conflict((SIZE, REPLY_SIZE), "has its own size, and so has its reply"),
    read_file=_read_request,
    agent_refusal="an agent sends only requests of its own making. Probe from a host that is local or on ssh.",
    is_repeatable=True,
)
API_KEY: Option[str | None] = Option(
    "api_key_file",
    TEXT,
    None,
    "A text file with openpi's API key, or GR00T's token.",
    "FILE",
    read_file=_read_api_key,
)

MODEL_RATE = replace(rate_option(5), is_adaptive=True)
"""Half of what a 100 ms model can answer, and enough for 150 samples in the default duration."""

_MODEL_OPTIONS = (
    MODEL_RATE,
    replace(SIZE, default=MB, is_fixed=True),  # what an agent's --max-load counts for a made-up observation
    replace(REQUEST, read_file=_read_observation, is_repeatable=False),
    API_KEY,
    POISSON,
)

ZMQ = ProbeSpec(
    scheme="zmq://",
    usage="zmq://HOST:PORT",
    noun="a ZeroMQ request",
    target=Endpoint(),
    recorder="truelag.probes.policy.client:record",
    options=(rate_option(10), SIZE, REPLY_SIZE, REQUEST, POISSON),
    responder="truelag.probes.policy.echo:open_echo",
    caution=_CAUTION,
)
OPENPI = ProbeSpec(
    scheme="openpi://",
    usage="openpi://HOST[:PORT]",
    noun="an openpi request",
    target=Endpoint(8000),
    recorder="truelag.probes.policy.openpi:record",
    options=_MODEL_OPTIONS,
    caution=_CAUTION,
)
GROOT = ProbeSpec(
    scheme="groot://",
    usage="groot://HOST[:PORT]",
    noun="a GR00T request",
    target=Endpoint(5555),
    recorder="truelag.probes.policy.groot:record",
    options=_MODEL_OPTIONS,
    caution=_CAUTION,
)
SPECS = (ZMQ, OPENPI, GROOT)
