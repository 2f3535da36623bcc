"""Declare the probes of Vicon's DataStream, Vicon's UDP object stream, and OptiTrack's NatNet."""

from __future__ import annotations

from truelag.core import table_schemas as tables
from truelag.core.table_schemas import TableSchema
from truelag.probes.spec import Endpoint, ProbeSpec
from truelag.wire import natnet, vicon

_DERIVATION = "truelag.derive.feeds:derive_mocap"
_VICON_TABLES = (
    TableSchema(tables.FRAMES, tables.FRAME_COLUMNS),
    TableSchema(f"{tables.STAGE}*", tables.STAGE_COLUMNS),
    TableSchema(f"{tables.OCCLUDED}*", tables.OCCLUDED_COLUMNS),
)

VICON = ProbeSpec(
    scheme="vicon://",
    usage="vicon://HOST",
    noun="Vicon's stream",
    target=Endpoint(vicon.PORT),
    recorder="truelag.probes.mocap.vicon:record",
    tables=_VICON_TABLES,
    feed_kind="vicon",
    derivation=_DERIVATION,
)
VICON_UDP = ProbeSpec(
    scheme="vicon-udp://",
    usage="vicon-udp://:PORT",
    noun="Vicon's stream",
    target=Endpoint(vicon.UDP_PORT, is_listening=True),
    recorder="truelag.probes.mocap.vicon_udp:record",
    tables=_VICON_TABLES,
    feed_kind="vicon",
    derivation=_DERIVATION,
)
NATNET = ProbeSpec(
    scheme="natnet://",
    usage="natnet://HOST",
    noun="Motive's stream",
    target=Endpoint(natnet.COMMAND_PORT),
    recorder="truelag.probes.mocap.natnet:record",
    tables=(TableSchema(tables.FRAMES, tables.NATNET_COLUMNS), TableSchema(tables.ECHOES, tables.ECHO_COLUMNS)),
    feed_kind="natnet",
    derivation=_DERIVATION,
)
SPECS = (VICON, VICON_UDP, NATNET)
