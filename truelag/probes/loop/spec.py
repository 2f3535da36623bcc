"""Declare the probe that attaches to a running control loop."""

from __future__ import annotations

from truelag.core.table_schemas import COLLECTION_COLUMNS, HOST_COLUMNS, MARK_COLUMNS, TableSchema
from truelag.probes.spec import ExpectedStreams, NamePattern, ProbeSpec, RecorderKind


def _expect_streams(loop: str, wanted: str) -> ExpectedStreams:
    """Accept the loop's two own streams, and any span: the names of spans are not known until they are recorded."""
    return ExpectedStreams((f"{loop}/period", f"{loop}/lateness"), (f"{loop}/{wanted.rpartition('/')[2]}",))


LOOP = ProbeSpec(
    scheme="loop:",
    usage="loop:NAME",
    noun="a loop",
    target=NamePattern(),
    recorder="truelag.probes.loop.recorder:record",
    recorder_kind=RecorderKind.COLLECTOR,
    tables=(  # the first part of each name is the loop's
        TableSchema("*:mark:*", MARK_COLUMNS),
        TableSchema("*:collections", COLLECTION_COLUMNS),
        TableSchema("*:host", HOST_COLUMNS),
    ),
    expect_streams=_expect_streams,
    can_be_emulated=False,
)
SPECS = (LOOP,)
